"""`exact`: the key in the reply's last box, however either is spelled. Nothing is evaluated."""

import re
import unicodedata
from decimal import Decimal

from abreast.workload.tasks.graders.boxed import last_box
from abreast.workload.tasks.graders.seam import Attempt, Grader
from abreast.workload.tasks.model import Grade, Task

_NUMBER = re.compile(
    # A signed exponent is how spreadsheets and Python write very large and very small numbers.
    r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:e[-+]\d{1,3})?",
    re.ASCII,
)
_RATIO = re.compile(r"(-?)(?:(\d+)/(\d+)|\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d)))", re.ASCII)
_LABEL = re.compile(r"[(\[]?([a-z])(?:[)\]:.] ?(.*))?")
_FONTS = "text(?:bf|it|rm|tt|sf|normal)?|math(?:rm|bf|it|sf|tt)|mbox|boldsymbol|operatorname"
_SYMBOLS = {
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "π": r"\pi ",
    "∞": r"\infty ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "±": r"\pm ",
    "×": r"\times ",
    "·": r"\cdot ",
}
# Each gives one spelling to what looks the same, or nearly, once it is typeset.
_RESPELLINGS = [
    (re.compile(pattern), spelling)
    for pattern, spelling in (
        (r"\\\\(?:\[\w{1,6}\])?", "\0"),  # a matrix's line break, which escapes nothing
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle)(?![a-zA-Z])|\\[,!()\[\]]", ""),
        (r"\\[ ;:]|\\q?quad(?![a-zA-Z])", " "),
        (r"\{,\}", ","),
        (r"\\([$%&#_])", r"\1"),
        *[(rf"\\(?:{_FONTS}) ?\{{([^{{}}]*)\}}", r"\1")] * 2,  # one may hold another
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\frac ?(\d) (\d)", r"\\frac\1\2"),
        (r"\\([lgn]e)q(?:slant)?(?![a-zA-Z])", r"\\\1"),
        (r"\^ ?(?:\\circ|\{\\circ\})|\\degree", "°"),
    )
]
# A space counts only between two letters of words, or between two digits.
_SPACE = re.compile(r"(\\[a-z]+) |((?<=[^\W\d]) (?=[^\W\d])|(?<=\d) (?=\d))| ")
_LONE_IN_BRACES = re.compile(r"\{([^{}\\]|\\[a-z]+)\}")


def grade(task: Task, attempt: Attempt) -> Grade:
    """Reward an answer that differs from a key only in spelling."""
    if not (answer := last_box(attempt.text)):
        return Grade(None, 0.0)
    keys = {_comparable(key, task.question) for key in (task.answer, *task.other_answers)}
    return Grade(answer, float(_comparable(answer, task.question) in keys))


def _comparable(answer: str, question: str) -> str | Decimal:
    text = _plain(answer)
    if _NUMBER.fullmatch(text):
        return Decimal(text.replace(",", ""))
    # `(B)`, or `B) Plum` where the question lists that option itself.
    if (label := _LABEL.fullmatch(text)) and _is_listed(label[1], label[2], question):
        return label[1]
    text = _SPACE.sub(lambda space: space[1] or space[2] or "", text)
    if ratio := _RATIO.fullmatch(text):
        above, below = filter(None, ratio.groups()[1:])
        return f"{ratio[1]}{above}/{below}".removeprefix("--")
    return _LONE_IN_BRACES.sub(r"\1", text) or answer.strip()


def _plain(answer: str) -> str:
    text = unicodedata.normalize("NFC", answer).translate(str.maketrans(_SYMBOLS))
    for pattern, spelling in _RESPELLINGS:
        text = pattern.sub(spelling, text)
    return " ".join(text.split()).removesuffix(".").strip("$ ").removesuffix(".").casefold()


def _is_listed(letter: str, words: str | None, question: str) -> bool:
    if not words:
        return True
    listing = _plain(question)
    return any(f"{letter}{end} {words}" in listing for end in ")]:.")


GRADER = Grader(at_once=grade, reads_box=True)
