"""Split CSV, JSON, Parquet and Arrow into rows of named cells."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import InputError

_SEPARATORS = ",;\t|"
MOST_TITLE_ROWS, _MOST_HEADER_LINES = 50, 12
_NAMED_SEPARATOR = re.compile(r'"?sep=(.)')  # Excel's own first line
# What may stand between JSON rows: space, a code fence or a remark.
_FILLER = r"(?:\s+|(?:```|//|#).*)*+"
_NEXT_SYMBOL = re.compile(rf"{_FILLER}(.)")
_JSON_START = re.compile(_FILLER + r"(?:\{|\[\s*[\[\]{])")
_QUOTE_IT = "Put quotes around values that hold the separator."
_ARROW_READERS = {b"PAR1": "read_parquet", b"ARROW1": "read_ipc", b"\xff" * 4: "read_ipc_stream"}


class Row(NamedTuple):
    """One row's cells by column, and its place for messages."""

    place: str
    cells: dict[str, Any]


class Line(NamedTuple):
    """One row's cells as they were written, and its place."""

    place: str
    cells: list[str]


class Header(NamedTuple):
    """A line of CSV that may name the columns."""

    line: int  # from 1; rows start below it
    separator: str
    names: list[str]
    height: int = 1  # the lines that it takes, up to `line`


def plain(name: str) -> str:
    """Return a name without case, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def possible_headers(text: str) -> Iterator[Header]:
    """Yield the first lines, since titles may stand above the header, split in each usual way."""
    named = _NAMED_SEPARATOR.match(text)
    lines = text.split("\n", MOST_TITLE_ROWS)[:MOST_TITLE_ROWS]
    separators = named[1] if named else _SEPARATORS
    for first, line in enumerate(lines):
        if line.count('"') % 2:  # a name may be wrapped inside its quotes
            for end in range(first + 2, min(first + _MOST_HEADER_LINES, len(lines)) + 1):
                if (joined := "\n".join(lines[first:end])).count('"') % 2 == 0:
                    yield from _splits(joined, end, separators)
                    break
        yield from _splits(line, first + 1, separators)


def _splits(text: str, last_line: int, separators: str) -> list[Header]:
    height = text.count("\n") + 1
    splits = [
        Header(last_line, separator, [name.strip() for name in _cells(text, separator)], height)
        for separator in separators
    ]
    return sorted(splits, key=lambda header: -len(header.names))


def lines_above(text: str, header: Header) -> list[list[str]]:
    """Return the cells of the lines above a header."""
    lines = text.split("\n", header.line)[: max(0, header.line - header.height)]
    return [_cells(line, header.separator) for line in lines]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except (csv.Error, ValueError):
        return []


def csv_rows(text: str, header: Header, path: Path, *, strict: bool) -> Iterator[Row]:
    """Yield the rows below a header. `strict` refuses stray quotes and stray separators."""
    lines = _csv_lines(text, header, path, strict=strict)
    if not strict:
        return named_rows(header, lines)
    listed = list(lines)
    rows = list(named_rows(header, listed))
    _refuse_split_values(header, listed)
    return iter(rows)


def _csv_lines(text: str, header: Header, path: Path, *, strict: bool) -> Iterator[Line]:
    body = "".join(text.split("\n", header.line)[header.line :])
    # Spaces around a quoted value are padding, not a stray quote.
    edge = re.escape(header.separator)
    body = re.sub(rf'(?m)(?:^|(?<={edge})) *("(?:[^"]++|"")*+") *(?={edge}|$)', r"\1", body)
    csv.field_size_limit(max(csv.field_size_limit(), len(body)))
    reader = csv.reader(io.StringIO(body), delimiter=header.separator, strict=strict)
    place = f"{path}:{header.line + 1}"
    try:
        for cells in reader:
            yield Line(place, cells)
            place = f"{path}:{header.line + reader.line_num + 1}"
    except csv.Error as error:
        fix = "Put quotes around a value that holds quotes, and double the inner ones."
        raise InputError(f"not CSV ({error})", place=place, fix=fix) from None


def named_rows(header: Header, lines: Iterable[Line]) -> Iterator[Row]:
    """Yield lines as rows under a header, but no empty ones."""
    width = len(header.names)
    for place, written in lines:
        cells = [cell.strip() for cell in written] + [""] * (width - len(written))
        if any(cells[width:]):
            raise InputError("more cells than columns", place=place, fix=_QUOTE_IT)
        is_blank = "".join(cells) in ("", "```")  # a table pasted from a chat ends in a fence
        if not is_blank and not _repeats(header, cells[:width], place):
            yield Row(place, dict(zip(header.names, cells, strict=False)))


def _refuse_split_values(header: Header, lines: list[Line]) -> None:
    """Catch an unquoted separator whose extra cell went into a column that may be left empty."""
    parts: list[list[Line]] = [[]]  # joined files may differ in their padding
    for line in lines:
        cells = [cell.strip() for cell in line.cells[: len(header.names)]]
        if _repeats(header, cells, line.place):
            parts.append([])
        elif sum(map(bool, cells)) > 1:
            parts[-1].append(line)
    for part in filter(None, parts):
        reaches = [_reach(cells) for _, cells in part]
        least_reach, narrowest = min(reaches), min(len(cells) for _, cells in part)
        numbers = Counter(n for _, cells in part for n, cell in enumerate(cells) if cell.isdigit())
        for (place, cells), reach in zip(part, reaches, strict=True):
            is_wider = len(cells) > max(narrowest, len(header.names))
            if not (is_wider or reach > least_reach):
                continue
            splits_number = (
                header.separator == ","
                and narrowest < len(cells)
                and numbers[reach - 1] == 1
                and re.fullmatch(r"\W?\d{1,3},\d+", ",".join(cells[reach - 2 : reach]))
            )
            # It takes two signs: a wider row alone may only end in a needless separator.
            if splits_number or _splits_sentence(cells) or (is_wider and reach > least_reach):
                problem = f"a `{header.separator}` inside a value seems to have split it in two"
                fix = f"{_QUOTE_IT} If none does, write this row's separators like the others'."
                raise InputError(problem, place=place, fix=fix)


def _reach(cells: list[str]) -> int:
    """Return the number of cells up to the last that is filled."""
    return next(number for number in range(len(cells), 0, -1) if cells[number - 1].strip())


def _splits_sentence(cells: list[str]) -> bool:
    """Tell whether a cell goes on from the last, after a space that the next one is without."""
    return any(
        before[-1:].isalnum()
        and cell.startswith(" ")
        and (cell.endswith("?") or (cell[1:2].islower() and " " in cell.strip()))
        and after[:1].strip()
        for before, cell, after in zip(cells, cells[1:], cells[2:], strict=False)
    )


def _repeats(header: Header, cells: list[str], place: str) -> bool:
    """Tell whether a row is the header again, as in joined files."""
    if sum(map(len, cells)) > 2 * sum(map(len, header.names)):  # most rows, so spare them the rest
        return False
    names, found = list(map(plain, header.names)), list(map(plain, cells))
    if found != names and sorted(found) == sorted(names):
        fix = "Give every part the same order, or save the parts as files of their own."
        raise InputError("the header is repeated in another order", place=place, fix=fix)
    return found == names


def is_json(text: str) -> bool:
    """Return whether the text starts as JSON rows do."""
    return bool(_JSON_START.match(text))


def json_rows(text: str, path: Path) -> Iterator[Row]:
    """Yield objects that follow each other or form an array. Fractions keep their digits."""
    decoder = json.JSONDecoder(parse_float=Decimal, strict=False)
    fix = "Give one JSON object to a line, or an array of them."
    at, line, counted, in_array = 0, 1, 0, False
    while symbol := _NEXT_SYMBOL.match(text, at):
        at = symbol.start(1)
        if text[at] in (",]" if in_array else ",["):
            in_array ^= text[at] != ","
            at += 1
            continue
        line, counted = line + text.count("\n", counted, at), at
        try:
            cells, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError, ArithmeticError) as error:
            raise InputError(f"not a row ({error})", place=f"{path}:{line}", fix=fix) from None
        if not isinstance(cells, dict):
            raise InputError("not a row (no JSON object)", place=f"{path}:{line}", fix=fix)
        yield Row(f"{path}:{line}", cells)
    if in_array:
        raise InputError("the file ends inside a JSON array", place=str(path), fix="Copy it again.")


def arrow_rows(data: bytes, path: Path) -> list[Row] | None:
    """Return the rows of Parquet or Arrow, or None if the data is neither."""
    reader = next((name for magic, name in _ARROW_READERS.items() if data.startswith(magic)), None)
    if reader is None:
        return None
    import arro3.io  # large, and seldom needed

    try:
        table = getattr(arro3.io, reader)(io.BytesIO(data)).read_all()
        columns = [_unpadded(column.to_pylist()) for column in table.columns]
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in the library's Rust is not an Exception
        problem = f"cannot be read as Parquet or Arrow ({str(error)[:200]})"
        fix = "Copy it again, or export it as JSONL."
        raise InputError(problem, place=str(path), fix=fix) from None
    return [
        Row(f"{path}, row {number}", dict(zip(table.column_names, cells, strict=True)))
        for number, cells in enumerate(zip(*columns, strict=True), 1)
    ]


def _unpadded(value: Any) -> Any:
    """Arrow gives each object the keys of all the others in its column, as nulls."""
    if isinstance(value, dict):
        return {key: _unpadded(item) for key, item in value.items() if item is not None}
    return list(map(_unpadded, value)) if isinstance(value, list) else value
