"""How the service spells and checks JSON values."""

import json
from datetime import UTC, datetime
from typing import Any, TypeGuard

Json = dict[str, Any]


def compact(value: object) -> str:
    """Encode JSON as the service does, which is also how it measures sizes."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def timestamp(seconds: float | None = None) -> str:
    """Spell a Unix time, by default the present, in ISO 8601 UTC."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def is_integer(value: object) -> TypeGuard[int]:
    """Tell a JSON integer from a float or a boolean."""
    return type(value) is int


def is_text(value: object, max_bytes: int) -> TypeGuard[str]:
    """Tell whether this is a non-blank string within a byte limit."""
    return isinstance(value, str) and bool(value.strip()) and len(value.encode()) <= max_bytes


def objects(value: object) -> list[Json]:
    """Return the objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
