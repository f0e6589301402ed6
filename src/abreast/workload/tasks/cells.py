"""Read one cell as text, or as the list or object that some program printed into it."""

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from decimal import Decimal
from typing import Any

import msgspec

from abreast.errors import InputError
from abreast.files.text import with_line_feeds

_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+.\d][-+.\deE]*|True|False""", re.S)
_NUMPY_ITEM = re.compile(rf"np\.\w+\(({_ITEM.pattern})\)|({_ITEM.pattern})", re.S)
_BRACKETS = re.compile(r"(?:array\()?\[(.*)\](?:,\s*dtype=[^)]*\)|\))?|\((.*)\)", re.S)
_JSON = json.JSONDecoder(parse_float=Decimal, strict=False)
_JSON_AS_WRITTEN = json.JSONDecoder(parse_float=str, strict=False)
_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def is_empty(cell: Any) -> bool:
    """Tell whether a cell holds nothing, in any of the ways in which programs say so."""
    if cell is None or isinstance(cell, str):
        return not (cell and cell.strip())
    return cell in ([], {}) or (isinstance(cell, float) and math.isnan(cell))


def text_of(cell: Any, place: str) -> str:
    """Return a cell as trimmed text, which is empty if the cell is."""
    if isinstance(cell, str) and cell.isascii() and "\r" not in cell:  # most cells
        return cell.strip()
    if is_empty(cell):
        return ""
    if not isinstance(cell, str | int | float | Decimal):
        fix = "Give one value, or name another column with `columns`."
        raise InputError(f"{str(cell)[:40]} is not text or a number", place=place, fix=fix)
    return whole(with_line_feeds(str(cell)), place).strip()


def whole(text: str, place: str) -> str:
    """Return a text with its accents composed, unless it cannot be encoded."""
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError("the text holds half a character", place=place, fix="Mend the \\u escape.")
    return unicodedata.normalize("NFC", text)


def json_of(value: Any, place: str) -> str:
    """Return a value as JSON, with its keys in their own order."""
    try:
        pieces = re.split(r"(\\u....|\\.)", _ENCODER.encode(value).decode())
        return "".join(whole(piece, place) for piece in pieces)  # no accent joins an escape
    except (TypeError, ValueError, RecursionError) as error:
        fix = "Mend the value."
        raise InputError(f"a value is not JSON ({error})", place=place, fix=fix) from None


def any_text_of(cell: Any, place: str) -> str:
    """Return a cell as text, and a list or an object as JSON."""
    is_nested = isinstance(cell, list | dict) and cell
    return json_of(cell, place) if is_nested else text_of(cell, place)


def structure_of(cell: Any, *, as_written: bool = False) -> list[Any] | dict[Any, Any] | None:
    """Return the list or object that a cell is, or holds as JSON, Python or numpy wrote it.

    `as_written` gives fractions as text.
    """
    if isinstance(cell, list | dict):
        return cell
    if not (isinstance(cell, str) and (text := cell.strip()).startswith(("[", "{", "(", "array("))):
        return None
    decoder = _JSON_AS_WRITTEN if as_written else _JSON
    for parse in (decoder.decode, _as_printed_list, _as_python):
        with contextlib.suppress(
            ValueError, SyntaxError, TypeError, ArithmeticError, RecursionError, MemoryError
        ):
            if isinstance(value := parse(text), list | dict):
                return value
    return None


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
