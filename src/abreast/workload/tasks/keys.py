"""Work out which option each key of a file names, or say that it cannot be known.

`2` may be the third option, the second, or the one that reads "2". One row seldom tells, so a
reading must fit every row of its file, and all readings that fit must agree.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from abreast.errors import InputError
from abreast.workload.tasks.model import LETTERS

Reading = Literal[0, 1, "letter", "text"]

_WORDS: dict[Reading, str] = {
    0: "counted from 0",
    1: "counted from 1",
    "letter": "read as a letter",
    "text": "read as text",
}
_INDEX = re.compile(r"(\d{1,2})(?:[.,]0+)?(?:[eE]\+?0+)?")
_LETTER = re.compile(r"(?:(?:option|choice) )?\(?([a-z])(?:[).:]\s*(.*))?", re.I | re.A | re.S)


class Key(NamedTuple):
    """An answer as it is written, and the options that it chooses among."""

    place: str
    written: str
    options: tuple[str, ...]


def is_label(written: str) -> bool:
    """Return whether an answer is a bare letter or digit, as a key to options is."""
    return bool(re.fullmatch(r"[A-Ja-j0-9]", written))


def resolve(keys: Sequence[Key], setting: Reading | None, usual: Sequence[Reading]) -> list[int]:
    """Return the index of each key's option. `usual` readings settle ties, for a known format."""
    readings = [_readings(key, setting) for key in keys]
    for key, found in zip(keys, readings, strict=True):
        if not found:
            how = "" if setting is None else f", {_WORDS[setting]}"
            problem = f"the answer `{key.written[:40]}` is none of the {len(key.options)} options"
            fix = "Give one option's letter, number or exact text."
            raise InputError(problem + how, place=key.place, fix=fix)
    # A file may mix letters, numbers and text. Then each kind is judged apart.
    kinds: dict[tuple[bool, bool], list[int]] = {}
    is_mixed = not _fitting(readings)
    for row, key in enumerate(keys):
        kind = bool(_INDEX.fullmatch(key.written)), "letter" in readings[row]
        kinds.setdefault(kind if is_mixed else (False, False), []).append(row)
    chosen: dict[int, int] = {}
    for rows in kinds.values():
        reading = _one_reading([keys[row] for row in rows], [readings[row] for row in rows], usual)
        chosen |= {row: readings[row][reading] for row in rows}
    return [chosen[row] for row in range(len(keys))]


def _readings(key: Key, setting: Reading | None) -> dict[Reading, int]:
    found: dict[Reading, int] = {}
    if number := _INDEX.fullmatch(key.written):
        found = {0: int(number[1]), 1: int(number[1]) - 1}
    if letter := _LETTER.fullmatch(key.written):
        index = LETTERS.index(letter[1].upper())
        if not letter[2] or index in _matching(letter[2], key.options):
            found["letter"] = index
    if len(matches := _matching(key.written, key.options)) == 1:
        found["text"] = matches[0]
    # A base speaks of numbers only, so the other files of a folder may still use letters.
    is_bound = setting is not None and (isinstance(setting, str) or number)
    return {
        reading: index
        for reading, index in found.items()
        if 0 <= index < len(key.options) and (reading == setting or not is_bound)
    }


def _matching(written: str, options: tuple[str, ...]) -> list[int]:
    exact = [index for index, option in enumerate(options) if option == written]
    words = written.casefold().split()
    return exact or [
        index for index, text in enumerate(options) if text.casefold().split() == words
    ]


def _fitting(readings: Sequence[dict[Reading, int]]) -> list[Reading]:
    return [reading for reading in _WORDS if all(reading in found for found in readings)]


def _one_reading(
    keys: Sequence[Key], readings: Sequence[dict[Reading, int]], usual: Sequence[Reading]
) -> Reading:
    fitting = _fitting(readings)
    if not fitting:
        raise _contradiction(keys, readings)
    fitting = [reading for reading in fitting if reading in usual] or fitting
    for key, found in zip(keys, readings, strict=True):
        if len({found[reading] for reading in fitting}) > 1:
            meanings = " or ".join(f"{LETTERS[found[r]]} ({_WORDS[r]})" for r in fitting)
            settings = " or ".join(f"answer_base = {r!r}".replace("'", '"') for r in fitting)
            problem = f"the answer `{key.written}` may mean {meanings}, and no row tells which"
            raise InputError(problem, place=key.place, fix=f"Set {settings}.")
    return fitting[0]


def _contradiction(keys: Sequence[Key], readings: Sequence[dict[Reading, int]]) -> InputError:
    likeliest = max(_WORDS, key=lambda reading: sum(reading in found for found in readings))
    odd = next(key for key, found in zip(keys, readings, strict=True) if likeliest not in found)
    problem = f"other answers are {_WORDS[likeliest]}, but `{odd.written[:40]}` cannot be"
    return InputError(problem, place=odd.place, fix="Write every answer in the file the same way.")
