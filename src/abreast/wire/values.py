"""Take values out of a server's JSON, which may hold anything anywhere."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

MAX_NESTING = 64


def text_under(keys: bytes) -> re.Pattern[bytes]:
    """Return a pattern for a line's first text under one of these keys: gateways may repeat it."""
    return re.compile(rb'"(?:%s)": ?"((?:[^"\\]++|\\.)++)"[^\r\n]*' % keys)


def decode_json(data: bytes) -> Any:
    """Return the JSON value in `data`, or None if there is none or it nests too deeply."""
    value = _decode_leniently(data)
    could_be_deep = data.count(b"{") + data.count(b"[") > MAX_NESTING
    return None if could_be_deep and _nests_too_deeply(value) else value


def _nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    return any(isinstance(item, dict | list) for item in level)


def _decode_leniently(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    # Servers do cut characters in half between chunks, and do write NaN.
    try:
        value = json.loads(data.decode(errors="replace"))
        # Half a surrogate pair could not be written to a record.
        clean = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        return json.loads(clean, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def table_in(value: Any, key: str) -> dict[str, Any]:
    """Return the object under a key, or an empty one if anything else is there."""
    found = value.get(key)
    return found if isinstance(found, dict) else {}


def text_in(value: dict[str, Any], key: str) -> str | None:
    """Return the text under a key, unless it is empty or not text."""
    found = value.get(key)
    return found if found and isinstance(found, str) else None


def text_of(value: Any, *keys: str) -> str:
    """Return text that is given plainly, or as a list of parts with the text under some keys."""
    if isinstance(value, list):
        parts = (part for part in value if isinstance(part, dict))
        return "".join(text_in(part, key) or "" for part in parts for key in keys)
    return value if isinstance(value, str) else ""


def count_in(value: dict[str, Any], key: str) -> int | None:
    """Return the token count under a key, unless it is not a possible count."""
    found = quantity_in(value, key)
    return int(found) if found is not None and found % 1 == 0 else None


def quantity_in(value: dict[str, Any], key: str) -> float | None:
    """Return the number under a key, unless it is negative, absurdly large or no number."""
    found = value.get(key)
    if type(found) in (int, float) and found is not None and 0 <= found < 2**40:
        return float(found)
    return None


def as_amount(value: object) -> Decimal | None:
    """Return a number or its text as dollars, unless it is not a possible amount."""
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    possible = amount.is_finite() and 0 <= amount < 10**9 and amount.adjusted() > -30
    return amount if possible else None


def error_words(value: Any) -> str:
    """Return the server's own words from an error object of any common shape."""
    while isinstance(value, dict) and (
        inner := value.get("error") or value.get("message") or value.get("detail")
    ):
        message = value.get("message")
        # OpenRouter's own words say only that its provider failed.
        if raw := text_in(table_in(value, "metadata"), "raw"):
            return f"{text_of(message)}: {raw}"
        value = message if isinstance(inner, str) and message else inner
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
