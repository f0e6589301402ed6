"""Look into JSON whose shape a gateway decides."""

import json
from collections.abc import Iterator
from typing import Any


def at(value: Any, path: str) -> Any:
    """Return what lies at a dotted path, or None."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, path: str) -> str:
    """Return the text at a path, which is empty if something else is there."""
    found = at(value, path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, path: str) -> list[Any]:
    """Return the list at a path, which is empty if something else is there."""
    found = at(value, path)
    return found if isinstance(found, list) else []


def nested(path: str, value: Any) -> dict[str, Any]:
    """Return an object with this value at the path."""
    first, _, rest = path.partition(".")
    return {first: nested(rest, value) if rest else value}


def walk(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a value and all that is in it, each with its path."""
    yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from walk(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from walk(item, f"{path}[{index}]")


def parsed(text: str | bytes) -> Any:
    """Return the value of some JSON, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def compact(value: Any) -> str:
    """Write JSON on one line, with its keys in their order."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
