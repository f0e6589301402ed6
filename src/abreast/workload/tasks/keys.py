"""Work out which option each key of a file names, or say that it cannot be known.

`2` may be the third option, the second, or the one that reads "2". One row seldom tells, so a
reading must fit every row of its file, and all readings that fit must agree.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from abreast.errors import InputError
from abreast.workload.tasks.model import LETTERS, Question

Reading = Literal[0, 1, "letter", "text"]

_WORDS: dict[Reading, str] = {
    0: "counted from 0",
    1: "counted from 1",
    "letter": "read as a letter",
    "text": "read as text",
}
_LABEL = re.compile(r"[A-Ja-j0-9]")
_INDEX = re.compile(r"(\d{1,2})(?:[.,]0+)?(?:[eE]\+?0+)?")
_LETTER = re.compile(r"(?:(?:option|choice) )?\(?([a-z])(?:[).:]\s*(.*))?", re.I | re.A | re.S)


class _Key(NamedTuple):
    place: str
    written: str
    readings: dict[Reading, int]  # the index of the option, under each reading that names one

    @property
    def kind(self) -> tuple[bool, bool]:
        return bool(_INDEX.fullmatch(self.written)), "letter" in self.readings


def with_letters(
    rows: Sequence[tuple[str, Question]], setting: Reading | None, usual: Sequence[Reading]
) -> list[Question]:
    """Turn the key of each question with options into a letter. A row comes with its place.

    `usual` readings settle ties, for a known format.
    """
    keys = [_key(place, question, setting) for place, question in rows if question.options]
    # A file may mix letters, numbers and text. Then each kind is judged apart.
    is_mixed = not _fitting(keys)
    kinds = [is_mixed and key.kind for key in keys]
    reading_of = {
        kind: _one_reading([key for key in keys if not is_mixed or key.kind == kind], usual)
        for kind in dict.fromkeys(kinds)
    }
    indices = (key.readings[reading_of[kind]] for key, kind in zip(keys, kinds, strict=True))
    return [q._replace(answer=LETTERS[next(indices)]) if q.options else q for _, q in rows]


def _key(place: str, question: Question, setting: Reading | None) -> _Key:
    written, options = question.answer, question.options
    found: dict[Reading, int] = {}
    if number := _INDEX.fullmatch(written):
        found = {0: int(number[1]), 1: int(number[1]) - 1}
    if letter := _LETTER.fullmatch(written):
        index = LETTERS.index(letter[1].upper())
        if not letter[2] or index in _matching(letter[2], options):
            found["letter"] = index
    if len(matches := _matching(written, options)) == 1:
        found["text"] = matches[0]
    # A base speaks of numbers only, so the other files of a folder may still use letters.
    if setting is not None and (isinstance(setting, str) or number):
        found = {setting: found[setting]} if setting in found else {}
    if readings := {how: index for how, index in found.items() if 0 <= index < len(options)}:
        return _Key(place, written, readings)
    problem = f"the answer `{written[:40]}` is none of the {len(options)} options"
    problem += "" if setting is None else f", {_WORDS[setting]}"
    raise InputError(problem, place=place, fix="Give one option's letter, number or exact text.")


def _matching(written: str, options: tuple[str, ...]) -> list[int]:
    words = written.casefold().split()
    alike = [index for index, text in enumerate(options) if text.casefold().split() == words]
    return [index for index in alike if options[index] == written] or alike


def _fitting(keys: list[_Key]) -> list[Reading]:
    return [reading for reading in _WORDS if all(reading in key.readings for key in keys)]


def _one_reading(keys: list[_Key], usual: Sequence[Reading]) -> Reading:
    if not (fitting := _fitting(keys)):
        likeliest = max(_WORDS, key=lambda reading: sum(reading in key.readings for key in keys))
        place, written, _ = next(key for key in keys if likeliest not in key.readings)
        problem = f"other answers are {_WORDS[likeliest]}, but `{written[:40]}` cannot be"
        raise InputError(problem, place=place, fix="Write every answer in the file the same way.")
    fitting = [reading for reading in fitting if reading in usual] or fitting
    for place, written, readings in keys:
        if len({readings[reading] for reading in fitting}) > 1:
            meanings = " or ".join(f"{LETTERS[readings[r]]} ({_WORDS[r]})" for r in fitting)
            settings = " or ".join(f"answer_base = {r!r}".replace("'", '"') for r in fitting)
            problem = f"the answer `{written}` may mean {meanings}, and no row tells which"
            raise InputError(problem, place=place, fix=f"Set {settings}.")
    return fitting[0]


def refuse_stray_keys(rows: Sequence[tuple[str, Question]], *, may_hold_options: bool) -> None:
    """Catch keys to options that were not found, which would be graded as exact answers."""
    keyed = [(place, q) for place, q in rows if _LABEL.fullmatch(q.answer)]
    # A question may list its options in its own text.
    strays = [(at, q.answer) for at, q in keyed if not (q.options or f"{q.answer})" in q.text)]
    if len(strays) == len(rows):
        letters, digits = True, may_hold_options  # else single digits may well be arithmetic
    else:
        labels = [q.answer for _, q in keyed if q.options]
        letters, digits = any(map(str.isalpha, labels)), any(map(str.isdigit, labels))
    for place, answer in strays:
        if digits if answer.isdigit() else letters:
            raise InputError(
                f"the answer `{answer}` seems to name an option, but the row has none",
                place=place,
                fix='Add them, or name their column with columns = { options = "..." }. '
                'If all answers are exact ones, set columns = { options = "" }.',
            )
