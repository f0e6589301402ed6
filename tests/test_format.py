"""The run folder is a published format: it matches its schemas, and old runs keep opening."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
from support.command import read_lines, write_recipe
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
def test_a_run_of_each_released_format_still_verifies(stored, tmp_path):
    """Never write these runs again to make this pass: migrate, or keep the old method for them."""
    verification = abreast.verify(shutil.copytree(stored, tmp_path / "copy"))
    assert verification.problems == []
    assert abreast.diff(stored, stored).agreement != "differ"
