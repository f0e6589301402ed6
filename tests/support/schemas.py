"""The run folder's JSON Schemas. To write them anew: uv run python tests/support/schemas.py"""

import json
from pathlib import Path

import msgspec

from abreast.analysis.summary import Summary
from abreast.evidence.journal import Event
from abreast.evidence.ledgers import Export
from abreast.evidence.receipt import Published, Receipt
from abreast.records import Record, TapCall

FOLDER = Path(__file__).parents[2] / "docs/schemas"
TYPES = {
    "receipt": Receipt,
    "record": Record,
    "call": TapCall,
    "journal": Event,
    "summary": Summary,
    "publication": Published,
    "ledgers": list[Export],
}


def schema_of(kind):
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return head | _with_money_as_numbers(json.loads(msgspec.json.encode(msgspec.json.schema(kind))))


def _with_money_as_numbers(node):
    if isinstance(node, list):
        return [_with_money_as_numbers(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("format") == "decimal":
        return {"type": "number", "description": "An exact decimal."}
    return {key: _with_money_as_numbers(value) for key, value in node.items()}


if __name__ == "__main__":
    for name, kind in TYPES.items():
        text = json.dumps(schema_of(kind), indent=1)
        (FOLDER / f"{name}.schema.json").write_text(f"{text}\n")
