"""Open one file of tasks as rows, by its content and not its name."""

import codecs
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from abreast.errors import InputError
from abreast.files.rows import (
    Header,
    Row,
    arrow_rows,
    csv_rows,
    is_json,
    json_rows,
    possible_headers,
    rows_above,
)
from abreast.files.text import decode, read_bytes, with_line_feeds
from abreast.workload.tasks.columns import find_columns, require

MAX_FILE_BYTES = 256 << 20

_LOOKALIKES = {
    b"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to fetch the file."),
    b"PK\x03\x04": ("a workbook or a zip archive", "Save the sheet as CSV, or unpack the archive."),
    b"\xd0\xcf\x11\xe0": ("a workbook", "Save the sheet as CSV."),
    b"<!doctype": ("a web page", "Download the raw file instead."),
    b"<html": ("a web page", "Download the raw file instead."),
}
_NAME_THE_ENCODING = 'Save it as UTF-8, or name its encoding, as in encoding = "cp1251".'
_MMLU_COLUMNS = ["question", "A", "B", "C", "D", "answer"]


class Table(NamedTuple):
    """A file's rows, and what reading it had to decide."""

    rows: list[Row]
    inferred_encoding: str | None = None
    above_header: int = 0  # lines that were taken for titles, but could be tasks


def check_encoding(encoding: str | None) -> None:
    """Refuse an `encoding` setting that names no encoding."""
    try:
        codecs.lookup(encoding or "utf-8")
    except (LookupError, ValueError):
        problem = f"there is no encoding `{encoding}`"
        raise InputError(problem, place="workload.encoding", fix=_NAME_THE_ENCODING) from None


def read_table(path: Path, encoding: str | None, named: Mapping[str, str]) -> Table:
    """Return a file's rows."""
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110, as `exists` may raise
        raise InputError("this is not a regular file", place=str(path), fix="Save it to one.")
    data = read_bytes(path, MAX_FILE_BYTES, if_larger="Split it into a folder of smaller files.")
    for magic, (kind, fix) in _LOOKALIKES.items():
        if data[:100].lstrip().lower().startswith(magic.lower()):
            raise InputError(f"this is {kind}, not a table of tasks", place=str(path), fix=fix)
    if (rows := arrow_rows(data, path)) is not None:
        return Table(_filled(rows))
    decoded = decode(data, path, encoding, fix=_NAME_THE_ENCODING)
    text = with_line_feeds(decoded.text)
    inferred = None if decoded.is_unicode or encoding else decoded.encoding
    if not text.strip():
        raise InputError("the file is empty", place=str(path), fix="Save it again, or remove it.")
    if is_json(text):
        return Table(_filled(_unwrapped(list(json_rows(text, path)), named)), inferred)
    header = _header(text, named, path)
    rows = list(csv_rows(text, header, path, strict=True))
    columns = find_columns(header.names, named, str(path))
    # Sorting a sheet moves its header down among the rows.
    above = sum(
        all(cells.get(name or "") for name in (columns.question, columns.answer))
        for cells in rows_above(text, header)
    )
    return Table(rows, inferred, above)


def _filled(rows: list[Row]) -> list[Row]:
    return [row for row in rows if any(cell not in (None, "") for cell in row.cells.values())]


def _unwrapped(rows: list[Row], named: Mapping[str, str]) -> list[Row]:
    """Look inside a lone document: pandas's columns, or {"name": ..., "questions": [...]}."""
    if len(rows) != 1:
        return rows
    place, document = rows[0]
    if all(isinstance(column, dict) for column in document.values()):
        labels = dict.fromkeys(label for column in document.values() for label in column)
        inner = [{name: cells.get(label) for name, cells in document.items()} for label in labels]
    else:
        lists = [value for value in document.values() if _is_list_of_objects(value)]
        if len(lists) != 1 or find_columns(list(document), named, place).are_enough:
            return rows
        inner = lists[0]
    return [Row(f"{place}, row {number}", cells) for number, cells in enumerate(inner, 1)]


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _header(text: str, named: Mapping[str, str], path: Path) -> Header:
    candidates = []
    for header in possible_headers(text):
        columns = find_columns(header.names, named, f"{path}:{header.line}")
        if columns.are_enough:
            require(columns, header.names, named, f"{path}:{header.line}")
            return header
        candidates.append((header, columns))
    if _is_original_mmlu(text, path):
        return Header(0, ",", _MMLU_COLUMNS)
    header, columns = max(candidates, key=lambda pair: (any(pair[1][:2]), len(pair[0].names)))
    require(columns, header.names, named, f"{path}:{header.line}")
    return header


def _is_original_mmlu(text: str, path: Path) -> bool:
    """MMLU's own files have no header: a question, four options and a letter."""
    try:
        rows = csv_rows(text, Header(0, ",", _MMLU_COLUMNS), path, strict=True)
        return {row.cells["answer"] for row in rows} <= set("ABCD")
    except InputError:
        return False
