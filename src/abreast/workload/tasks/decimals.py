"""Read the commas in a file's numeric answers as decimal marks, where the file shows them to be.

`1,125` may be a little over one or over a thousand, and `2,3` a number or two. Other rows tell.
"""

import re
from collections.abc import Sequence

from abreast.errors import InputError
from abreast.workload.tasks.model import Question

# Digits with their marks, and perhaps a sign, a currency or a unit.
_NUMBER = re.compile(
    r"([-+\u2212]?[$€£]? ?)(\d(?:[\d.,]|[\s'\u2019](?=\d{3}\b))*+)([^\d,()\[\]{}]{0,12})"
)
_GROUPED = r"[1-9]\d{0,2}(?:[.\s'\u2019]\d{3})+"
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WITH_COMMA = re.compile(rf"(?:\d+|{_GROUPED}),\d+|[1-9]\d{{0,2}}(?:\.\d{{3}}){{2,}}")
_WITH_POINT = re.compile(r"[\d,]+\.\d+|[1-9]\d{0,2}(?:,\d{3}){2,}")
_LIST = re.compile(r"\d,\s+-?\d|\d,-\d|\d,\d+,\d|[(\[{]-?\d+,\d")


def with_decimal_points(
    rows: Sequence[tuple[str, Question]], *, has_semicolons: bool
) -> list[Question]:
    """Rewrite the answers that have a decimal comma. A row comes with its place.

    Spreadsheets separate with semicolons where the decimal mark is a comma.
    """
    numbers = [(place, _NUMBER.fullmatch(question.answer)) for place, question in rows]
    either = [(at, n) for at, n in numbers if n and _EITHER.fullmatch(n[2])]
    plain = [n[2] for _, n in numbers if n and not _EITHER.fullmatch(n[2])]
    commas, points = (any(map(form.fullmatch, plain)) for form in (_WITH_COMMA, _WITH_POINT))
    # In other files, such as MATH's, `2,3` is two roots.
    if not has_semicolons and (points or any(_LIST.search(q.answer) for _, q in rows)):
        commas = False
    for place, number in either:
        if "," in number[2]:
            is_unclear = commas == points and (commas or has_semicolons)
        else:
            is_unclear = commas and not points
        if is_unclear:
            large, small = re.sub("[.,]", "", number[2]), number[2].replace(",", ".")
            problem = f"the mark in `{number[0]}` may be a decimal mark or a thousands separator"
            fix = f"Write {large}, or {small}0 if it is a decimal mark."
            raise InputError(problem, place=place, fix=fix)
    pairs = zip(rows, numbers, strict=True)
    return [_rewritten(q, number) if commas and number else q for (_, q), (_, number) in pairs]


def _rewritten(question: Question, number: re.Match[str]) -> Question:
    before, digits, after = number.groups()
    if not _WITH_COMMA.fullmatch(digits):
        return question
    answer = before + re.sub(r"[^\d,]", "", digits).replace(",", ".") + after
    # A reply may write it as the file does, unless that would be read as another number.
    as_written = () if _EITHER.fullmatch(digits) else (question.answer,)
    return question._replace(answer=answer, other_answers=question.other_answers + as_written)
