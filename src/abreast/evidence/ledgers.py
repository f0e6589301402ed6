"""Read a usage export, in CSV or JSONL as people save one, and keep the rows that are a run's."""

import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from abreast.errors import InputError, suggest
from abreast.evidence import layout
from abreast.evidence.exact_json import pretty_json
from abreast.evidence.stored import StoredRun, read_json
from abreast.files.compression import locate
from abreast.files.rows import Header, csv_rows, is_json, json_rows, plain, possible_headers
from abreast.files.text import decode, read_bytes, with_line_feeds
from abreast.recipe.ledgers import named_figures
from abreast.recipe.load import RecipeFile
from abreast.recipe.routes import Route, routes_of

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
_DEEPEST_COLUMN = 50
_REMARK = re.compile(r"^(?:```|//|# ).*", re.MULTILINE)
_UNKNOWN_CELLS = ("", "null", "none", "n/a", "na", "nan", "-")
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]00?)?")
# One mark throughout, since a second one is a decimal mark. 21.000 may be twenty-one.
_IN_THOUSANDS = re.compile(r"(?!\d+\.000$)[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*")
_DECIMAL = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?")

Row = tuple[str, dict[str, Decimal | None]]


class Export(msgspec.Struct, frozen=True, kw_only=True):
    """An export's rows for one route, under our own request ids. Other rows are only counted."""

    model: str
    arm: str
    rows: dict[str, list[dict[str, Decimal | None]]] = {}
    other_rows: int | None = None
    problem: str | None = None


def join_export(run: StoredRun, route: Route, path: Path) -> Export:
    """Match an export's rows to a route's requests, by our id, the reply's or the gateway's."""
    ours: dict[str, str | None] = {}
    for record in run.records():
        measured = record.phase == "measure" and (record.model, record.arm) == route.key
        for known_as in (record.request_id, record.response_id, record.gateway_request_id):
            if known_as and (measured or known_as not in ours):
                ours[known_as] = record.request_id if measured else None
    ledger = route.arm.ledger
    named = named_figures(ledger) if ledger and ledger.file else {}
    if ledger and ledger.request_id:
        named["request_id"] = ledger.request_id
    rows: dict[str, list[dict[str, Decimal | None]]] = {}
    other_rows = 0
    for their_id, figures in read_export(path, named):
        if request_id := ours.get(their_id):
            rows.setdefault(request_id, []).append(figures)
        other_rows += their_id not in ours
    return Export(model=route.key[0], arm=route.key[1], rows=rows, other_rows=other_rows)


def join_exports(run: StoredRun, arm: str, path: Path) -> list[Export]:
    """Match an export that was made after the run to every route of an arm."""
    routes = [route for route in routes_of(run.recipe) if route.arm.name == arm]
    if not routes:
        fix = suggest(arm, (arm.name for arm in run.recipe.arms))
        raise InputError(f"the run has no arm `{arm}`", place="--ledger", fix=fix)
    return [join_export(run, route, path) for route in routes]


def save_exports(run: StoredRun, source: RecipeFile, clean: Callable[[str], str]) -> None:
    """Copy the recipe's file ledgers into the evidence. One that cannot be read costs no run."""
    exports = []
    for route in routes_of(run.recipe):
        if route.arm.ledger and (file := route.arm.ledger.file):
            try:
                exports.append(join_export(run, route, source.path(file, route.keys_of("ledger"))))
            except InputError as error:
                model, arm = route.key
                exports.append(Export(model=model, arm=arm, problem=clean(str(error))))
    if exports:
        layout.write_atomically(run.folder / layout.LEDGERS, pretty_json(exports))


def stored_exports(run: StoredRun) -> list[Export]:
    """Return the exports that a run's evidence holds."""
    has_any = locate(run.folder, layout.LEDGERS)
    return read_json(run.folder, layout.LEDGERS, list[Export]) if has_any else []


def read_export(path: Path, named: Mapping[str, str]) -> Iterator[Row]:
    """Yield each row's request id and figures. `named` overrides the usual column names."""
    text = _text_of(path)
    if not text.strip():
        raise InputError("the file is empty", place=str(path), fix="Export it again.")
    if is_json(text):
        rows = json_rows(text, path)
    else:
        rows = csv_rows(text, _find_header(text, path, named), path, strict=False)
    found: set[str] = set()
    for place, nested in rows:
        cells = _flat(nested)
        columns = _columns_among(list(cells), named)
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
    data = read_bytes(path, MAX_EXPORT_BYTES, if_larger="Export only the run's hours.")
    # Ids and numbers are ASCII, so the encoding of other columns does not matter.
    text = decode(data, path).text
    return _REMARK.sub("", with_line_feeds(text))


def _columns_among(keys: list[str], named: Mapping[str, str]) -> dict[str, str]:
    by_name = {plain(key.rpartition(".")[2]): key for key in reversed(keys)}
    by_name |= {plain(key): key for key in reversed(keys)}
    columns = {}
    for figure, usual in _USUAL_COLUMNS.items():
        wanted = (plain(named[figure]),) if figure in named else usual
        if key := next(filter(None, map(by_name.get, wanted)), None):
            columns[figure] = key
    return columns


def _no_id_column(place: str, named: Mapping[str, str], keys: list[str]) -> InputError:
    wanted = named.get("request_id", "request_id")
    fix = f'Name it in the ledger, as in request_id = "...". {suggest(wanted, keys[:20])}'
    return InputError(f"there is no column `{wanted}`", place=place, fix=fix)


def _find_header(text: str, path: Path, named: Mapping[str, str]) -> Header:
    widest: list[str] = []
    for header in possible_headers(text):
        names = header.names
        if len(names) > 1 and "request_id" in (columns := _columns_among(names, named)):
            if absent := [name for figure, name in named.items() if figure not in columns]:
                place, fix = f"{path}:{header.line}", suggest(absent[0], names)
                raise InputError(f"there is no column `{absent[0]}`", place=place, fix=fix)
            return header
        widest = max(widest, names, key=len)
    raise _no_id_column(str(path), named, widest)


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in row.items():
        is_nested = isinstance(value, dict) and prefix.count(".") < _DEEPEST_COLUMN
        cells |= _flat(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return cells


def _number(cell: Any, figure: str, place: str) -> Decimal | None:
    text = str(cell).strip()
    if text.lower() in _UNKNOWN_CELLS:
        return None
    if figure != "cost_usd":
        if match := _WHOLE_NUMBER.fullmatch(text):
            return Decimal(match[1])
        if isinstance(cell, str) and _IN_THOUSANDS.fullmatch(text):  # a JSON number has no marks
            return Decimal(re.sub(r"\D", "", text))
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
