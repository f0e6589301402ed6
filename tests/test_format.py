"""The run folder is a published format: it matches its schemas, and old runs keep opening."""

import gzip
import json
import shutil
from collections import Counter
from pathlib import Path

import jsonschema
import pytest
from support.command import read_lines, write_recipe
from support.lifecycle import reseal
from support.schemas import FOLDER, TYPES, schema_of

import abreast

STORED_RUNS = sorted((Path(__file__).parent / "stored_runs").glob("format-*"))


def published(name):
    return json.loads((FOLDER / f"{name}.schema.json").read_text())


@pytest.mark.parametrize("name", TYPES)
def test_the_published_schemas_are_current(name):
    assert published(name) == schema_of(TYPES[name]), "run: uv run python tests/support/schemas.py"


def test_a_real_run_matches_the_schemas(tmp_path, yardstick):
    ledger = {"file": str(yardstick.log_path)}
    arms = {"direct": yardstick.url(), "proxy": {"url": yardstick.url("fail=3"), "ledger": ledger}}
    models = [{"name": "m", "price": {"input": 0.15, "output": 0.5}}]
    recipe = write_recipe(tmp_path, arms, models=models, budget={"usd": 1})
    folder = abreast.run(recipe, out=tmp_path / "run").folder
    for name in ("receipt", "summary", "ledgers"):
        jsonschema.validate(json.loads((folder / f"{name}.json").read_text()), published(name))
    for name, file in (("record", "records.jsonl"), ("journal", "journal.jsonl")):
        validator = jsonschema.Draft202012Validator(published(name))
        lines = read_lines(folder / file)
        assert all(map(validator.is_valid, lines))
        assert not validator.is_valid({key: [] for key in lines[0]})


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda path: path.name)
def test_a_run_of_each_released_format_still_verifies_and_reports(stored):
    """Never write these runs again to make this pass: migrate them, or add to `METHODS`."""
    assert abreast.verify(stored).problems == []
    summary = abreast.summarise(stored)
    for format in ("markdown", "html", "junit", "csv"):
        assert summary.points[0].model in abreast.render(summary, format)


def outcomes(first, second):
    found = abreast.diff(first, second)
    return found.agreement, Counter(figure.agreement for figure in found.figures)


def test_a_run_of_the_first_format_agrees_with_itself_and_differs_from_a_slower_one(tmp_path):
    stored = STORED_RUNS[0]
    assert outcomes(stored, stored) == ("agree", {"agree": 60})
    slower = Path(shutil.copytree(stored, tmp_path / "slower"))
    for path in list(slower.glob("*.gz")):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    records = read_lines(slower / "records.jsonl")
    for record in records:
        if record["arm"] == "buffering" and record["ttft_ms"] is not None:
            record["ttft_ms"] += 500
    lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    (slower / "records.jsonl").write_text("".join(lines))
    reseal(slower)
    found = abreast.diff(stored, slower)
    differing = {(f.arm, f.metric) for f in found.figures if f.agreement == "differ"}
    assert found.agreement == "differ"
    assert differing == {
        ("buffering", f"ttft_ms.{n}") for n in ("p50", "p90", "delta", "mean_delta")
    }
