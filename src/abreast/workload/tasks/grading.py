"""Find the answer in a reply, and compare it with the key.

For multiple choice this is NeMo Gym's rule `strict_single_letter_boxed`, quirks included, so that
both engines give one reward for one reply.
"""

import re
import string
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from abreast.workload.tasks.model import LETTERS, Task

_BOX, _TEXT = "\\boxed{", "\\text{"
_LABEL_ENDS = (":", ")", ".", "-")
_NUMBER = re.compile(
    # A signed exponent is how spreadsheets and Python write very large and very small numbers.
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:e[-+]\d{1,3})?",
    re.ASCII,
)
# A box is LaTeX, where these characters need a backslash.
_ESCAPED = re.compile(r"\\([$%&#_ ])")


class Grade(NamedTuple):
    """What a reply answered, if anything, and its reward."""

    answer: str | None
    reward: float


def grade(task: Task, reply: str) -> Grade:
    """Return the grade of a reply's text."""
    if task.options:
        letter = chosen_letter(reply, len(task.options))
        return Grade(letter, float(letter == task.answer))
    answer = boxed(reply) or None
    return Grade(answer, float(answer is not None and same_answer(answer, task.answer)))


def boxed(reply: str) -> str | None:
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


def chosen_letter(reply: str, option_count: int) -> str | None:
    """Return the option that a reply chose: a capital alone in the box, or one that labels it."""
    content = boxed(reply) or ""
    letters = [character for character in content if character in string.ascii_letters]
    if len(letters) == 1:
        letter = letters[0]
    elif content[1:].lstrip().startswith(_LABEL_ENDS):
        letter = content[0]
    else:
        return None
    return letter if letter in LETTERS[:option_count] else None


def same_answer(given: str, key: str) -> bool:
    """Return whether two exact answers differ at most in case, spacing or a number's spelling."""
    return _comparable(given) == _comparable(key)


def _comparable(answer: str) -> str | Decimal:
    text = " ".join(_ESCAPED.sub(r"\1", unicodedata.normalize("NFC", answer)).split())
    text = _unwrapped(text.removesuffix(".").strip("$"))
    text = text.removesuffix(".").replace("\N{MINUS SIGN}", "-").replace("{,}", ",").casefold()
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else text or answer.strip()
