"""`precision_ms` ends a rung early, and such a run is complete."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.command import small_trace, write_recipe
from support.lifecycle import PRICED, Remarks, events, reseal, run_here
from support.made_up import made_up_summary
from support.provider import providing
from support.recipes import edited

import abreast
from abreast.analysis.precision import is_precise, looks_of
from abreast.evidence.journal import History, PrecisionReached, Resumed, RoundFinished
from abreast.recipe.load import parse_recipe
from abreast.recipe.variants import lowered


@pytest.fixture(scope="module")
def provider():
    with providing() as started:
        yield started


def recipe_for(folder, provider, **load):
    arms, traces = dict.fromkeys("ab", provider.url()), [small_trace(turns=1)]
    return write_recipe(folder, arms, traces=traces, load={"rounds": None} | load, models=PRICED)


@pytest.fixture(scope="module")
def early(tmp_path_factory, provider):
    """Two rungs, which any look at all would end."""
    load = {"precision_ms": 10_000, "concurrency": [1, 2], "sessions": 2}
    return run_here(recipe_for(tmp_path_factory.mktemp("early"), provider, **load))


def cut_journal(early, tmp_path, keep):
    folder = Path(shutil.copytree(early.folder, tmp_path / "run"))
    lines = (folder / "journal.jsonl").read_text().splitlines(keepends=True)
    (folder / "journal.jsonl").write_text("".join(n for n in lines if keep(json.loads(n))))
    reseal(folder)
    return folder


def test_each_rung_ends_at_the_first_look_that_has_the_precision_and_is_complete(early, provider):
    assert [point["rounds"] for point in early.summary["points"]] == [12] * 4
    assert (early.summary["verdict"], early.summary["receipt"]["rounds"]) == ("pass", 48)
    assert not [note for note in early.summary["notes"] if "precision_ms" in note]
    assert abreast.verify(early.folder).standing == "confirmed"
    assert abreast.diff(early.folder, early.folder).figures
    sent, remarks = len(provider.requests), Remarks()
    abreast.run(early.folder, resume=True, trust=True, listener=remarks)
    assert "complete already" in remarks[-1]
    assert len(provider.requests) == sent


def test_compare_takes_a_precision_in_place_of_its_usual_rounds(early, provider, tmp_path):
    urls, traces = [provider.url()] * 2, early.folder.with_name("traces.jsonl")
    usual = {"model": "m", "traces": traces, "prices": {"m": PRICED[0]["price"]}, "out": tmp_path}
    with pytest.raises(abreast.InputError, match=r"^--rounds: --precision-ms needs 12 rounds"):
        abreast.compare(urls, precision_ms=10_000, rounds=4, **usual)
    assert abreast.compare(urls, precision_ms=10_000, **usual).summary.points[1].rounds == 12


def test_a_run_that_broke_off_at_a_look_is_incomplete_until_resuming_has_looked(early, tmp_path):
    folder = cut_journal(early, tmp_path, lambda event: event["event"] != "precision_reached")
    assert abreast.summarise(folder).reasons == ["incomplete"]
    summary = abreast.run(folder, resume=True, trust=True).summary
    assert (summary.verdict, [point.rounds for point in summary.points]) == ("pass", [12] * 4)


def test_a_run_that_lost_a_round_does_not_pass_for_one_that_ended_early(early, tmp_path):
    folder = cut_journal(early, tmp_path, lambda event: event.get("round") != 5)
    assert abreast.summarise(folder).reasons == ["incomplete"]


def test_rounds_that_are_set_aside_take_the_choice_to_end_with_them():
    history, place = History(), {"model": "m", "concurrency": 1, "round": 11}
    history.add(RoundFinished(**place, arms=[], records_bytes=100))
    history.add(PrecisionReached(**place))
    for kept_bytes, ended in ((100, {("m", 1, 11)}), (99, set())):
        history.add(Resumed(abreast="", at=None, command=[], salt="", records_bytes=kept_bytes))
        assert history.precise_after == ended


def test_the_most_rounds_are_played_for_a_precision_out_of_reach_and_the_report_says_so(
    tmp_path, provider
):
    run = run_here(recipe_for(tmp_path, provider, precision_ms=1e-9, rounds=13))
    assert (run.point("b")["rounds"], run.summary["verdict"]) == (13, "pass")
    assert events(run.folder, "precision_reached") == []
    assert "was not reached in 13 rounds" in run.summary["notes"][0]


def test_a_run_that_broke_off_is_not_said_to_have_missed_its_precision(tmp_path):
    def change(record):
        record.ttft_ms += record.round * (record.arm == "proxy")

    load = {"sessions": 1, "rounds": 12, "precision_ms": 0.1}
    assert "not reached" in made_up_summary(tmp_path / "whole", change, load=load).notes[0]
    assert made_up_summary(tmp_path / "cut", change, load=load, unfinished=[11]).notes == []


def test_every_arms_width_counts_and_its_place_does_not():
    rounds = np.repeat(np.arange(12.0), 10)
    noise, unknown = np.random.default_rng(0).normal(size=120), np.full(120, np.nan)
    assert is_precise([(noise, rounds), (noise + 500, rounds)], 1)
    assert not is_precise([(noise, rounds), (noise * 50, rounds)], 1)
    assert not is_precise([(noise, rounds), (unknown, rounds)], 1)


def test_looks_come_every_four_rounds_and_never_too_soon_to_publish(tmp_path):
    def recipe(*edits):
        text = edited("rounds = 6", "precision_ms = 1", *edits)
        return parse_recipe(text, name="", folder=tmp_path).recipe

    assert looks_of(recipe()) == [12, 16, 20, 24, 28, 32, 36, 40, 44]
    canonical = recipe('name = "small"', 'class = "canonical"', "300", "1200")
    assert looks_of(canonical) == [36, 40, 44]
    assert lowered(canonical, "fast").load.precision_ms is None


def test_the_plan_runs_from_the_fewest_rounds_to_the_most(tmp_path, provider):
    planned = abreast.plan(recipe_for(tmp_path, provider, precision_ms=1))
    assert planned.requests == (2 * 12, 2 * 48)
    assert "12 to 48 rounds" in planned.notes[-1]


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (("rounds = 6", "rounds = 11\nprecision_ms = 1"), "load.rounds: .* needs 12 rounds"),
        (("rounds = 6", "precision_ms = 0"), "load.precision_ms: .*milliseconds above 0"),
        (("rounds = 6", "precision_ms = 1", "traces =", "tasks ="), "would leave some unasked"),
        (("rounds = 6", "precision_ms = 1", '[[arms]]\nname = "proxy"', "[provider]"), "one arm"),
    ],
)
def test_it_is_refused_where_it_has_no_meaning(tmp_path, edits, words):
    with pytest.raises(abreast.InputError, match=words):
        parse_recipe(edited(*edits), name="recipe.toml", folder=tmp_path)
