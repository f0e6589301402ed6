"""Read a usage export, in CSV or JSONL, as people and programs save one."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from abreast.errors import InputError, suggest
from abreast.files import READ_ERRORS, open_bytes

MAX_EXPORT_BYTES = 512 << 20

# In order of preference, without case, spaces or punctuation.
_USUAL_COLUMNS = {
    "request_id": ("requestid", "responseid", "generationid", "id"),
    "input_tokens": ("inputtokens", "prompttokens", "tokensprompt"),
    "fresh_input_tokens": ("freshinputtokens",),
    "cached_tokens": ("cachedtokens", "cachereadinputtokens", "tokenscached"),
    "output_tokens": ("outputtokens", "completiontokens", "tokenscompletion"),
    "cost_usd": ("costusd", "cost", "spend", "totalcost", "costtotal"),
}
_MOST_TITLE_ROWS = 20
_REMARK = re.compile(r"^(?:```|//|# ).*", re.MULTILINE)
_UNKNOWN_CELLS = ("", "null", "none", "n/a", "na", "nan", "-")
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]00?)?|(\d{1,3}(?:[,.'\s]\d{3})+)")
_DECIMAL = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?")

Row = tuple[str, dict[str, Decimal | None]]


def read_export(path: Path, named: Mapping[str, str]) -> Iterator[Row]:
    """Yield each row's request id and figures. `named` overrides the usual column names."""
    text = _text_of(path)
    if not text.strip():
        raise InputError("the file is empty", place=str(path), fix="Export it again.")
    is_json = text.lstrip().startswith(("{", "["))
    found: set[str] = set()
    for line, cells in _json_rows(text, path) if is_json else _csv_rows(text, path, named):
        columns, place = _columns_among(list(cells), named), f"{path}:{line}"
        id_column = columns.pop("request_id", None)
        if id_column is None:
            raise _no_id_column(place, named, list(cells))
        found.update(columns)
        figures = {
            name: _number(cells[key], name, f"{place}: {key}") for name, key in columns.items()
        }
        yield str(cells[id_column]).strip(), figures
    if absent := [name for figure, name in named.items() if figure not in {"request_id", *found}]:
        problem = f"no row has a column `{absent[0]}`"
        raise InputError(problem, place=str(path), fix="Check its name in the ledger.")
    if not found:
        fix = 'Name the columns in the ledger, as in input_tokens = "...".'
        raise InputError("no row has a column of tokens or cost", place=str(path), fix=fix)


def _text_of(path: Path) -> str:
    try:
        with open_bytes(path) as file:
            data = file.read(MAX_EXPORT_BYTES + 1)
    except READ_ERRORS as error:
        problem = f"cannot be read ({getattr(error, 'strerror', None) or error})"
        raise InputError(problem, place=str(path), fix="Check the path.") from None
    if len(data) > MAX_EXPORT_BYTES:
        problem = f"an export may be at most {MAX_EXPORT_BYTES >> 20} MiB"
        raise InputError(problem, place=str(path), fix="Export only the run's hours.")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Ids and numbers are ASCII, so the encoding of other columns does not matter.
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    return _REMARK.sub("", re.sub(r"\r\n?", "\n", text))


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _columns_among(keys: list[str], named: Mapping[str, str]) -> dict[str, str]:
    by_name = {_plain(key.rpartition(".")[2]): key for key in reversed(keys)}
    by_name |= {_plain(key): key for key in reversed(keys)}
    columns = {}
    for figure, usual in _USUAL_COLUMNS.items():
        wanted = (_plain(named[figure]),) if figure in named else usual
        if key := next(filter(None, map(by_name.get, wanted)), None):
            columns[figure] = key
    return columns


def _no_id_column(place: str, named: Mapping[str, str], keys: list[str]) -> InputError:
    wanted = named.get("request_id", "request_id")
    fix = f'Name it in the ledger, as in request_id = "...". {suggest(wanted, keys[:20])}'
    return InputError(f"there is no column `{wanted}`", place=place, fix=fix)


def _csv_rows(
    text: str, path: Path, named: Mapping[str, str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = io.StringIO(text, newline="").readlines()
    try:
        start, delimiter, header = _find_header(lines, path, named)
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            line = start + 1 + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                fix = "Put quotes around values that hold the separator."
                raise InputError("more cells than columns", place=f"{path}:{line}", fix=fix)
            if any(cell.strip() for cell in cells) and cells != header:
                padded = cells + [""] * (len(header) - len(cells))
                yield line, dict(zip(header, padded, strict=False))
    except csv.Error as error:
        raise InputError(f"not CSV ({error})", place=str(path), fix="Export it again.") from None


def _find_header(
    lines: list[str], path: Path, named: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    widest: list[str] = []
    for index, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        splits = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in ",;\t|"
        }
        delimiter, cells = max(splits.items(), key=lambda split: len(split[1]))
        if len(cells) > 1 and "request_id" in (columns := _columns_among(cells, named)):
            if absent := [name for figure, name in named.items() if figure not in columns]:
                place, fix = f"{path}:{index + 1}", suggest(absent[0], cells)
                raise InputError(f"there is no column `{absent[0]}`", place=place, fix=fix)
            return index, delimiter, cells
        widest = max(widest, cells, key=len)
    raise _no_id_column(str(path), named, widest)


def _json_rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = msgspec.json.Decoder(float_hook=Decimal)
    is_array = text.lstrip().startswith("[")
    for line, part in enumerate([text] if is_array else text.split("\n"), 1):
        if not part.strip():
            continue
        try:
            value = decoder.decode(part)
            yield from ((line, _flat(row)) for row in (value if is_array else [value]))
        except (msgspec.DecodeError, AttributeError, RecursionError) as error:
            fix = "Give one JSON object to a line."
            raise InputError(f"not a row ({error})", place=f"{path}:{line}", fix=fix) from None


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in row.items():
        cells |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return cells


def _number(cell: Any, figure: str, place: str) -> Decimal | None:
    text = str(cell).strip()
    if text.lower() in _UNKNOWN_CELLS:
        return None
    if figure != "cost_usd":
        # 21.000 may be twenty-one or twenty-one thousand.
        if (match := _WHOLE_NUMBER.fullmatch(text)) and not re.fullmatch(r"\d+\.000", text):
            return Decimal(re.sub(r"\D", "", match[1] or match[2]))
        raise InputError(
            f"`{text[:30]}` is not plainly a count", place=place, fix="Write it like 1234."
        )
    amount = re.sub(r"(?i)\$|usd|\s", "", text)
    # 1,234 may be a thousand or a little over one. Any other comma is a decimal point.
    if not re.fullmatch(r"[1-9]\d{0,2},\d{3}", amount):
        amount = amount.replace(",", ".")
    if not _DECIMAL.fullmatch(amount):
        problem = f"`{text[:30]}` is not plainly an amount of dollars"
        raise InputError(problem, place=place, fix="Write it like 0.001234.")
    return Decimal(amount)
