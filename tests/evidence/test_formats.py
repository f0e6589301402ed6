"""Runs outlive the release that made them, and its defaults."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from support.lifecycle import contents, reseal
from support.made_up import arm, made_up_run

import abreast
from abreast.evidence.stored import StoredRun
from abreast.recipe import defaults, model
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import parse_recipe

INTERRUPTED = Path(__file__).parents[1] / "stored_runs/format-1-interrupted"
SERVICE = {"command": ["serve", "{port}"]}


@pytest.fixture
def change_default(monkeypatch):
    """Return a function that gives a setting another default, as a later release might."""
    return lambda table, name, new: monkeypatch.setitem(defaults._todays_defaults(table), name, new)


def receipt_of(folder):
    return json.loads((folder / "receipt.json").read_text())


def test_a_run_of_the_first_release_resumes_and_reproduces_under_other_defaults(
    tmp_path, change_default
):
    change_default(model.Recipe, "seed", 7)
    change_default(model.WorkloadSettings, "max_output_tokens", 2048)  # which a replay may not set
    old = Path(shutil.copytree(INTERRUPTED, tmp_path / "old"))
    assert abreast.summarise(old).reasons == ["incomplete"]

    assert abreast.run(old, resume=True, trust=True).summary.verdict == "pass"
    for name in ("recipe.toml", "receipt.json"):
        assert (old / name).read_bytes() == (INTERRUPTED / name).read_bytes()
    assert (receipt_of(old)["format"], abreast.verify(old).standing) == (1, "confirmed")

    again = abreast.reproduce(old, out=tmp_path / "new", trust=True)
    receipt = receipt_of(tmp_path / "new")
    assert (receipt["format"], receipt["recipe"]["seed"], receipt["recipe"]["workers"]) == (
        2,
        42,
        2,
    )
    assert receipt["recipe_digest"] == receipt_of(old)["recipe_digest"]
    assert "workers" not in tomllib.loads((tmp_path / "new/recipe.toml").read_text())["load"]
    assert abreast.verify(tmp_path / "new").standing == "confirmed"
    assert "error_rate" in {figure.metric for figure in again.diff.figures}


def test_the_receipt_holds_every_default_and_no_secret(tmp_path):
    keyed = arm("direct", headers={"x-api-key": "hunter2-hunter2"})
    made_up_run(
        tmp_path, arms=[keyed], models=[{"name": "m", "arms": {"direct": {"service": SERVICE}}}]
    )
    recipe = receipt_of(tmp_path)["recipe"]
    assert (recipe["seed"], recipe["load"]["grace_s"], recipe["budget"]) == (42, 30, None)
    assert recipe["models"][0]["arms"]["direct"]["service"]["ready_timeout_s"] == 120
    assert recipe["arms"][0]["headers"] == {"x-api-key": "${ABREAST_SECRET_1}"}
    assert not [name for name, data in contents(tmp_path).items() if b"hunter2" in data]


@pytest.mark.parametrize(
    ("table", "name", "new"),
    [
        (model.Load, "max_error_rate", 0.5),
        (model.WorkloadSettings, "idle_cap_s", 60.0),
        (model.Arm, "timeout_s", 60.0),
        (model.Service, "ready_timeout_s", 5.0),
    ],
)
def test_a_changed_default_breaks_no_run_and_gives_another_digest(
    tmp_path, change_default, table, name, new
):
    models = [{"name": "m", "arms": {"proxy": {"service": SERVICE}}}]
    before = made_up_run(tmp_path / "before", models=models)
    change_default(table, name, new)
    after = made_up_run(tmp_path / "after", models=models)
    assert abreast.summarise(tmp_path / "before") == before
    assert before.recipe_digest != after.recipe_digest
    assert f"{name} = {json.dumps(new)}" in (tmp_path / "after/recipe.toml").read_text()
    change_default(table, name, type(new)(9))
    assert [abreast.verify(tmp_path / n).standing for n in ("before", "after")] == ["confirmed"] * 2


def test_a_stored_recipe_may_state_a_default_of_its_day_that_had_no_effect():
    text = """
        workload = { traces = "t", max_output_tokens = 2048 }
        load.sessions = 1
        agentx.version = "1.1.0"
        arms = [{ name = "a", url = "host", owned = true, cache_markers = "off" }]
        models = [{ name = "m" }]
    """
    assert parse_recipe(text, name="", folder=Path(), stored=True).recipe.agentx.version == "1.1.0"
    with pytest.raises(abreast.InputError, match="for `tasks` only"):
        parse_recipe(text, name="", folder=Path())


def test_a_changed_preset_changes_no_stored_recipe(monkeypatch):
    text = """
        engine = "agentx"
        agentx.preset = "fast"
        workload.traces = "t"
        arms = [{ name = "a", url = "host", owned = true }]
        models = [{ name = "m" }]
    """

    def parsed(text, stored=False):
        return parse_recipe(text, name="", folder=Path(), stored=stored)

    before = parsed(text, stored=True).recipe
    fast = defaults.PRESETS["fast"]
    monkeypatch.setitem(defaults.PRESETS, "fast", fast | {"load": fast["load"] | {"grace_s": 5}})
    after = parsed(text)
    assert (before.load.grace_s, after.recipe.load.grace_s) == (30, 5)
    assert parsed(text, stored=True).recipe == before
    assert parsed(after.portable_text, stored=True).recipe == after.recipe
    assert recipe_digest(before, "", None) != recipe_digest(after.recipe, "", None)


TABLES = [kind for kind in model.Settings.__subclasses__() if kind.__module__ == model.__name__]


@pytest.mark.parametrize("table", TABLES, ids=lambda kind: kind.__name__)
def test_every_default_has_its_first_value_on_record(table):
    today, first = defaults._todays_defaults(table), defaults.FIRST_DEFAULTS.get(table, {})
    plain = {name for name, value in today.items() if not isinstance(value, model.Settings | None)}
    assert plain <= set(first), "add the new setting to FIRST_DEFAULTS in recipe/defaults.py"
    unset = {name for name, value in first.items() if value is not None and today[name] is None}
    assert not unset, "a default cannot become None, since a stored recipe.toml could not say so"


def test_a_setting_that_the_receipt_predates_has_its_first_default(tmp_path, change_default):
    made_up_run(tmp_path)
    receipt = receipt_of(tmp_path)
    del receipt["recipe"]["load"]["grace_s"]
    (tmp_path / "receipt.json").write_text(json.dumps(receipt))
    change_default(model.Load, "grace_s", 1.0)
    assert StoredRun(tmp_path).recipe.load.grace_s == 30


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda recipe: recipe.update(ray="elsewhere:1"), "`ray` is not as in the receipt"),
        (lambda recipe: recipe["services"].append(SERVICE), r"`services\[0\]` is not as in"),
        (lambda recipe: recipe["load"].update(grace_s=1), "`load.grace_s` is not as in"),
        (lambda recipe: recipe.update(arms=3), "receipt.json: cannot be read"),
        (dict.clear, "receipt.json: cannot be read"),
    ],
)
def test_a_receipt_cannot_hold_another_recipe_than_people_read(tmp_path, change, words):
    made_up_run(tmp_path)
    receipt = receipt_of(tmp_path)
    change(receipt["recipe"])
    (tmp_path / "receipt.json").write_text(json.dumps(receipt))
    reseal(tmp_path)
    assert not abreast.verify(tmp_path).intact
    with pytest.raises(abreast.EvidenceError, match=words):
        abreast.reproduce(tmp_path, out=tmp_path / "again", trust=True)
