"""Read a file whole, and turn its bytes into text."""

import json
import re
from pathlib import Path

from abreast.errors import InputError
from abreast.files.compression import READ_ERRORS, open_bytes

_NAME_IT = 'Save it as UTF-8, or name its encoding, as in encoding = "cp1252" or "mac_roman".'
_SPREADSHEET_ENCODINGS = ("cp1252", "mac_roman")
_UTF8_SEQUENCE = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")

# Windows and Mac spreadsheets give the same bytes different meanings, and general detectors
# confuse them when few bytes differ ("sisterÕs"). So each reading is judged by whether its
# characters stand where a writer would put them.
_SMALL, _CAPITAL = "àáâãäåæçèéêëíîïñóôõöøùúûüßœ", "ÀÁÂÄÅÆÇÈÉÊÍÎÑÓÔÖØÚÜŒ"
_TYPICAL = re.compile(
    r"""
      (?<=\w) \u2019 (?= (?:s|t|d|m|ll|re|ve) \b ) | (?<=[a-z]{2}s) \u2019
    | (?<!\w) [“\u2018] (?=\w) | (?<=[\w.,?!]) ” (?!\w)
    | (?<=[\d ]) [\u2013—×÷] (?=[\d ]) | (?<=\d) [°€] | [£€¥] (?=\d)
    | (?<=\w) — (?=[aehouwyA-Z]) | (?<![a-z]) ß (?=-)
    | (?<=[a-z]) é | é (?=[a-z]) | (?<=i) ó (?=n\b)
    """,
    re.VERBOSE,
)
_POSSIBLE = re.compile(
    rf"""
      (?<=[A-Za-z{_SMALL}{_CAPITAL}]) [{_SMALL}ìò] (?![A-Z]) | [{_SMALL}] (?=[a-z])
    | (?<=[ ]) [àéè] (?=[ ])
    | (?<![a-z]) [{_CAPITAL}] (?=[A-Za-z]) | (?<=[A-Z]) [{_CAPITAL}]
    | (?<=\S) [\u2019”] | (?<!\w) [“\u2018„¿¡√] (?=\S) | (?<=\w) [²³™®] (?![A-Za-z])
    | (?<![A-Za-z]) [°±×÷·•§©€£¢¼½¾≤≥≠≈¬πΩ∆«»] | [\u2013—…µ\xa0] | ∞ (?![A-Za-z])
    """,
    re.VERBOSE,
)
_LEAST_PLAUSIBLE_SHARE = 0.9


def read_bytes(path: Path, most: int, *, if_larger: str) -> bytes:
    """Return a file's content, decompressed. `if_larger` is the next step for one over `most`."""
    try:
        with open_bytes(path) as file:
            data = file.read(most + 1)
    except READ_ERRORS as error:
        problem = f"cannot be read ({getattr(error, 'strerror', None) or error})"
        raise InputError(problem, place=str(path), fix="Check the path.") from None
    if len(data) > most:
        problem = f"the file is larger than the limit of {most >> 20} MiB"
        raise InputError(problem, place=str(path), fix=if_larger)
    return data


def unicode_encoding(data: bytes) -> str:
    """Return UTF-8, UTF-16 or UTF-32, by a byte-order mark or by where the zero bytes are."""
    return json.detect_encoding(data)


def with_line_feeds(text: str) -> str:
    """Return `text` with every line break as a line feed, and no byte-order marks."""
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, encoding: str | None, path: Path) -> tuple[str, str | None]:
    """Return the text, and its encoding if that was neither named nor marked but worked out."""
    # Valid Unicode outranks the setting, which may be meant for another file of the folder.
    marked = unicode_encoding(data) != "utf-8"
    try:
        return with_line_feeds(data.decode(unicode_encoding(data))), None
    except UnicodeDecodeError as error:
        place = _place(path, error)
        if marked:
            fix = "Copy or save it again."
            raise InputError(
                f"the {error.encoding} text is damaged", place=place, fix=fix
            ) from None
    if encoding is None:
        inferred = _spreadsheet_encoding(data, place)
        return with_line_feeds(data.decode(inferred)), inferred
    try:
        return with_line_feeds(data.decode(encoding)), None
    except LookupError:
        raise InputError(f"there is no encoding `{encoding}`", fix=_NAME_IT) from None
    except UnicodeDecodeError as error:
        fix = "Correct `encoding`, or save the file as UTF-8."
        raise InputError(f"this is not {encoding}", place=_place(path, error), fix=fix) from None


def _place(path: Path, error: UnicodeDecodeError) -> str:
    before = error.object[: error.start].decode(error.encoding, errors="replace")
    line = with_line_feeds(before).count("\n") + 1
    return f"{path}:{line}"


def _spreadsheet_encoding(data: bytes, place: str) -> str:
    readings = {name: data.decode(name, errors="replace") for name in _SPREADSHEET_ENCODINGS}
    scores = {name: score for name, text in readings.items() if (score := _plausibility(text))}
    if not scores or _UTF8_SEQUENCE.search(data):  # the latter: two encodings in one file
        raise InputError(
            "the text is not UTF-8, and its encoding is unclear", place=place, fix=_NAME_IT
        )
    best = max(scores, key=scores.__getitem__)
    if len({readings[name] for name in scores if scores[name] == scores[best]}) > 1:
        at = next(at for at, (a, b) in enumerate(zip(*readings.values(), strict=True)) if a != b)
        either = " or ".join(
            f"{text[max(0, at - 10) : at + 10]!r} ({name})" for name, text in readings.items()
        )
        raise InputError(f"the text is not UTF-8, and may be {either}", place=place, fix=_NAME_IT)
    return best


def _plausibility(text: str) -> int:
    """Score a reading by its characters outside ASCII: 0 if too many are out of place."""
    places = [match.start() for match in re.finditer(r"[^\x00-\x7f]", text)]
    points = [
        2 if _TYPICAL.match(text, at) else int(bool(_POSSIBLE.match(text, at))) for at in places
    ]
    is_plausible = sum(map(bool, points)) >= _LEAST_PLAUSIBLE_SHARE * len(points)
    return sum(points) if is_plausible and "\ufffd" not in text else 0
