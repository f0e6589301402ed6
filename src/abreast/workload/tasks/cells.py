"""Read one cell as text or as a list of options, whichever program wrote it."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from abreast.errors import InputError
from abreast.files.text import with_line_feeds
from abreast.workload.tasks.model import LETTERS

_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+.\d][-+.\deE]*|True|False""", re.S)
_NUMPY_ITEM = re.compile(rf"np\.\w+\(({_ITEM.pattern})\)|({_ITEM.pattern})", re.S)
_BRACKETS = re.compile(r"(?:array\()?\[(.*)\](?:,\s*dtype=[^)]*\)|\))?|\((.*)\)", re.S)
_AS_A_LIST = 'Write them as ["first", "second"], or in columns named A, B and so on.'


def text_of(cell: Any, place: str) -> str:
    """Return a cell as trimmed text, which is empty if the cell is."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if not isinstance(cell, str | int | float | Decimal):
        fix = "Give one value, or name another column with `columns`."
        raise InputError(f"{str(cell)[:40]} is not text or a number", place=place, fix=fix)
    text = unicodedata.normalize("NFC", with_line_feeds(str(cell))).strip()
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError("the text holds half a character", place=place, fix="Mend the \\u escape.")
    return text


def options_in_cells(cells: Sequence[Any], place: str) -> tuple[str, ...]:
    """Return options that have a cell each. A question may leave the last ones empty."""
    options = [text_of(cell, place) for cell in cells]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        problem = f"option {LETTERS[options.index('')]} is empty, but a later one is not"
        raise InputError(problem, place=place, fix="Fill it in.")
    return _counted(options, place)


def options_in_list(cell: Any, place: str) -> tuple[str, ...]:
    """Return the options in one cell: a list, a mapping from labels, or either written as text."""
    if not isinstance(cell, list | dict):
        text = text_of(cell, place)
        cell = _parsed(text, place) if text else []
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        cell = _merged(cell, place)
    if isinstance(cell, dict):
        return _labelled(cell, place)
    return _counted([text_of(item, place) for item in cell], place)


def _merged(items: list[dict[Any, Any]], place: str) -> dict[Any, Any]:
    """Join NeMo Gym's one-key objects. Parquet pads each with nulls for the other keys."""
    pairs: list[tuple[Any, Any]] = []
    for item in items:
        if {"label", "text"} <= set(item):
            pairs.append((str(item["label"]), item["text"]))
        else:
            pairs.extend(pair for pair in item.items() if pair[1] is not None)
    if len(dict(pairs)) < len(pairs):
        raise InputError("two options have the same label", place=place, fix=_AS_A_LIST)
    return dict(pairs)


def _labelled(cell: dict[Any, Any], place: str) -> tuple[str, ...]:
    if isinstance(cell.get("label"), list) and isinstance(cell.get("text"), list):
        cell = dict(zip(map(str, cell["label"]), cell["text"], strict=False))
    found = {str(label).strip().upper(): text for label, text in cell.items()}
    count = len(found)
    for labels in (LETTERS[:count], range(count), range(1, count + 1)):
        if set(map(str, labels)) == set(found):
            return options_in_cells([found[str(label)] for label in labels], place)
    problem = f"the options are labelled {', '.join(found)[:60]}, not A, B, C and so on"
    raise InputError(problem, place=place, fix=_AS_A_LIST)


def _counted(options: list[str], place: str) -> tuple[str, ...]:
    if len(options) == 1 or len(options) > len(LETTERS):
        problem = f"a question needs 2 to {len(LETTERS)} options, and this has {len(options)}"
        raise InputError(problem, place=place, fix=_AS_A_LIST)
    return tuple(options)


def _parsed(text: str, place: str) -> list[Any] | dict[Any, Any]:
    for parse in (_as_json, _as_printed_list, _as_python):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict):
            return value
    raise InputError(f"the options {text[:50]!r} are not a list", place=place, fix=_AS_A_LIST)


def _as_json(text: str) -> Any:
    return json.loads(text, parse_float=str, strict=False)


def _as_printed_list(text: str) -> list[Any] | None:
    """Read Python's or numpy's print of a list. Python itself would join numpy's `['a' 'b']`."""
    if not (brackets := _BRACKETS.fullmatch(text)):
        return None
    inside = (brackets[1] or brackets[2] or "").strip().removesuffix(",")
    gaps = [gap.strip() for gap in _NUMPY_ITEM.split(inside)[::3]]
    items = [wrapped or bare for wrapped, bare in _NUMPY_ITEM.findall(inside)]
    if gaps[0] or gaps[-1] or set(gaps[1:-1]) not in ({","}, {""}, set()) or "..." in items:
        return None
    return [_literal(item.replace("\n", "\\n")) if item[0] in "'\"" else item for item in items]


def _as_python(text: str) -> Any:
    return _literal(text) if re.match(r"\[?\s*\{", text) else None


def _literal(source: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about a backslash that escapes nothing
        return ast.literal_eval(source)
