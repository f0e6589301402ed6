"""Put a question into words. Only the named blanks are filled, so all other braces stay text."""

import re
from collections.abc import Sequence

from abreast.errors import InputError
from abreast.workload.tasks.model import LETTERS

CHOICE_PROMPT = (
    "Answer the question below. "
    "End your reply with the letter of the right option inside \\boxed{}.\n\n{problem}"
)
EXACT_PROMPT = (
    "Answer the question below. "
    "End your reply with just the final answer inside \\boxed{}.\n\n{problem}"
)

_BLANK = re.compile(r"(?<!\\boxed)\{(problem|question|options|subject)\}")


def listing(options: Sequence[str]) -> str:
    """Return the options one to a line, as in `A) text`."""
    return "\n".join(f"{LETTERS[index]}) {text}" for index, text in enumerate(options))


def render(template: str | None, question: str, options: Sequence[str], subject: str) -> str:
    """Return the message that asks a question. Without a template, the default for its kind."""
    blanks = {
        "problem": f"{question}\n\n{listing(options)}" if options else question,
        "question": question,
        "options": listing(options),
        "subject": subject.replace("_", " "),
    }
    template = template or (CHOICE_PROMPT if options else EXACT_PROMPT)
    return _BLANK.sub(lambda blank: blanks[blank[1]], template)


def check_template(template: str, *, has_options: bool) -> None:
    """Refuse a template with which no model could score."""
    place, blanks = "workload.prompt", set(_BLANK.findall(template))
    if "\boxed" in template:
        problem = "in double quotes, TOML reads the \\b of \\boxed as a backspace"
        raise InputError(problem, place=place, fix="Use single quotes, or write \\\\boxed.")
    for needed in ("question", "options") if has_options else ("question",):
        if not blanks & {needed, "problem"}:
            fix = f"Add {{{needed}}}, or {{problem}} for the question with its options."
            raise InputError(f"there is no blank for the {needed}", place=place, fix=fix)
