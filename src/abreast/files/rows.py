"""Split CSV, JSON, Parquet and Arrow into rows of named cells."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import InputError

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS, _MOST_HEADER_LINES = 50, 12
_NAMED_SEPARATOR = re.compile(r'"?sep=(.)')  # Excel's own first line
# What may stand between JSON rows: space, a code fence or a remark.
_FILLER = r"(?:\s+|(?:```|//|#).*)*+"
_NEXT_SYMBOL = re.compile(rf"{_FILLER}(.)")
_JSON_START = re.compile(_FILLER + r"(?:\{|\[\s*[\[\]{])")
_ARROW_READERS = {b"PAR1": "read_parquet", b"ARROW1": "read_ipc", b"\xff" * 4: "read_ipc_stream"}


class Row(NamedTuple):
    """One row's cells by column, and its place for messages."""

    place: str
    cells: dict[str, Any]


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
    lines = text.split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS]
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


def rows_above(text: str, header: Header) -> Iterator[dict[str, str]]:
    """Yield the lines above a header as if they were rows."""
    for line in text.split("\n", header.line)[: max(0, header.line - header.height)]:
        yield dict(zip(header.names, _cells(line, header.separator), strict=False))


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except (csv.Error, ValueError):
        return []


def csv_rows(text: str, header: Header, path: Path, *, strict: bool) -> Iterator[Row]:
    """Yield the rows below a header, but no empty ones. `strict` refuses stray quotes."""
    body = "".join(text.split("\n", header.line)[header.line :])
    # Spaces after a closing quote are padding, not a stray quote.
    edge = re.escape(header.separator)
    body = re.sub(rf'(?m)(?:^|(?<={edge})) *("(?:[^"]++|"")*+") *(?={edge}|$)', r"\1", body)
    csv.field_size_limit(max(csv.field_size_limit(), len(body)))
    reader = csv.reader(
        io.StringIO(body), delimiter=header.separator, skipinitialspace=True, strict=strict
    )
    width, place = len(header.names), f"{path}:{header.line + 1}"
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (width - len(row))
            if any(cells[width:]):
                fix = "Put quotes around values that hold the separator."
                raise InputError("more cells than columns", place=place, fix=fix)
            if any(cells) and not _repeats(header, cells[:width], place):
                yield Row(place, dict(zip(header.names, cells, strict=False)))
            place = f"{path}:{header.line + reader.line_num + 1}"
    except csv.Error as error:
        fix = "Put quotes around a value that holds quotes, and double the inner ones."
        raise InputError(f"not CSV ({error})", place=place, fix=fix) from None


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
        columns = [column.to_pylist() for column in table.columns]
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
