"""JSON in which money stays an exact decimal number."""

from decimal import Decimal
from typing import Any

import msgspec

_ENCODER = msgspec.json.Encoder(decimal_format="number")


def compact_json(value: object) -> bytes:
    """Encode a value on one line, as UTF-8."""
    return _ENCODER.encode(value)


def pretty_json(value: object) -> bytes:
    """Encode a document for people and programs alike."""
    return msgspec.json.format(compact_json(value)) + b"\n"


def as_json(value: object) -> Any:
    """Return a value as it reads back from a run's files, with each fraction a `Decimal`."""
    return msgspec.json.Decoder(float_hook=Decimal).decode(compact_json(value))
