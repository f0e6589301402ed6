"""The graders that read the last box of a reply: an option's letter, or an exact answer.

For multiple choice this is NeMo Gym's rule `strict_single_letter_boxed`, quirks included, so that
both engines give one reward for one reply.
"""

import re
import string
import unicodedata
from decimal import Decimal

from abreast.workload.tasks.model import LETTERS, Grade, Task

_BOX, _TEXT = "\\boxed{", "\\text{"
_LABEL_ENDS = (":", ")", ".", "-")
_NUMBER = re.compile(
    # A signed exponent is how spreadsheets and Python write very large and very small numbers.
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:e[-+]\d{1,3})?",
    re.ASCII,
)
# A box is LaTeX, where these characters need a backslash.
_ESCAPED = re.compile(r"\\([$%&#_ ])")


def grade_choice(task: Task, reply: str) -> Grade:
    """Reward the key's letter: a capital alone in the box, or one that labels what follows."""
    content = last_box(reply) or ""
    letters = [character for character in content if character in string.ascii_letters]
    is_labelled = content[1:].lstrip().startswith(_LABEL_ENDS)
    letter = letters[0] if len(letters) == 1 else content[0] if is_labelled else None
    if letter is None or letter not in LETTERS[: len(task.options)]:
        return Grade(None, 0.0)
    return Grade(letter, float(letter == task.answer))


def grade_exact(task: Task, reply: str) -> Grade:
    """Reward an answer that differs from the key at most in case, spacing or number format."""
    if not (answer := last_box(reply)):
        return Grade(None, 0.0)
    return Grade(answer, float(_comparable(answer) == _comparable(task.answer)))


def last_box(reply: str) -> str | None:
    """Return what the last box holds, without text wrappers. A box left open holds nothing."""
    _, box, rest = reply.rpartition(_BOX)
    if not box:
        return None
    depth = 1
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return _unwrapped(rest[: brace.start()])
    return None


def _unwrapped(text: str) -> str:
    text = text.strip()
    while text.startswith(_TEXT) and text.endswith("}"):
        text = text[len(_TEXT) : -1].strip()
    return text


def _comparable(answer: str) -> str | Decimal:
    text = " ".join(_ESCAPED.sub(r"\1", unicodedata.normalize("NFC", answer)).split())
    text = _unwrapped(text.removesuffix(".").strip("$"))
    text = text.removesuffix(".").replace("\N{MINUS SIGN}", "-").replace("{,}", ",").casefold()
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else text or answer.strip()
