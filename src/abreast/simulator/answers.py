"""What the simulated models say: filler, or an answer or a verdict on an arithmetic question.

Every slip follows from a hash of the question, so the same question always gets the same reply.
"""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from abreast.serving.neutral import Request, Stop

FILLER = ("This ", "reply ", "is ", "simulated. ")
DEFAULT_OUTPUT_TOKENS = 64
VERDICT_SCHEMA = "CapabilityClassifierDecision"  # how Switchyard asks its judge for a verdict
MOST_EASY_OPERATORS = 2
# How often each model is wrong on an easy question, and on a hard one.
ERROR_RATES = {"sim-small": (0.04, 0.7), "sim-large": (0.0, 0.1)}
MISJUDGED_SHARE = 0.08
CUT_VERDICT_SHARE = 0.06

_QUESTION = re.compile(r"^What is ([0-9]{1,9}(?: [-+*] [0-9]{1,9}){0,99})\?$", re.MULTILINE)
_OPTION = re.compile(r"^([A-Z])\) (-?[0-9]{1,18})$", re.MULTILINE)


class Question(NamedTuple):
    """A sum of products, and the letter that stands for each option."""

    expression: str
    letters: dict[int, str]

    @property
    def is_hard(self) -> bool:
        """Whether the small model mostly gets it wrong."""
        return len(self.expression.split()) // 2 > MOST_EASY_OPERATORS

    @property
    def result(self) -> int:
        """The right answer."""
        terms = self.expression.replace("- ", "+ -").split(" + ")
        return sum(math.prod(map(int, term.split(" * "))) for term in terms)

    def draw(self, purpose: str) -> float:
        """Return a number from 0 to 1 that is fixed for this question and purpose."""
        digest = hashlib.sha256(f"{purpose}: {self.expression}".encode()).digest()
        return int.from_bytes(digest[:4]) / 2**32


def reply_to(request: Request) -> tuple[Sequence[str], int, Stop]:
    """Return a reply's words, to be repeated as often as it takes, its length, and how it ends."""
    question, limit = find_question(request.messages[-1].text), request.limit
    if request.schema_name == VERDICT_SCHEMA:
        text = verdict(question)
    elif question:
        text = answer(question, request.model)
    else:
        return FILLER, limit or DEFAULT_OUTPUT_TOKENS, "limit" if limit else "end"
    words = re.findall(r"\S+\s*", text)
    return (words, limit, "limit") if limit and limit < len(words) else (words, len(words), "end")


def find_question(text: str) -> Question | None:
    """Return the question in a message, if it has one that an option answers."""
    # The plain search first: it is far quicker over a replay's long prompts.
    if "What is " not in text or (asked := _QUESTION.search(text)) is None:
        return None
    options = _OPTION.findall(text, asked.end())
    question = Question(asked[1], {int(value): letter for letter, value in options})
    return question if question.result in question.letters else None


def answer(question: Question, model: str) -> str:
    """Return a model's reply, which ends in a boxed letter."""
    result = question.result
    wrong = [value for value in question.letters if value != result]
    error_rates = ERROR_RATES.get(model, ERROR_RATES["sim-small"])
    if wrong and question.draw(model) < error_rates[question.is_hard]:
        result = wrong[int(question.draw("choice") * len(wrong))]
    return (
        f"I work out that {question.expression} = {result}. \\boxed{{{question.letters[result]}}}"
    )


def verdict(question: Question | None) -> str:
    """Return a judge's forecast for the small model, in the JSON that Switchyard asks for."""
    if question is None:
        return _forecast("no sum", "none", "unmatched", 0.0)
    if question.is_hard != (question.draw("judge") < MISJUDGED_SHARE):
        text = _forecast("a long sum", "LIM-1", "unsupported", 0.2)
    else:
        text = _forecast("a short sum", "SUP-1", "supported", 0.9)
    return text[: len(text) // 2] if question.draw("cut") < CUT_VERDICT_SHARE else text


def _forecast(crux: str, rule: str, boundary: str, p_solve: float) -> str:
    fields = {"crux": crux, "primary_rule": rule, "capability_boundary": boundary}
    return json.dumps(fields | {"p_solve": p_solve})
