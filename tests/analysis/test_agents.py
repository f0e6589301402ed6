"""A load in real agents, on a corpus whose pauses are known."""

import json

import msgspec
import pytest
from support import made_up
from support.made_up import fail, made_up_summary, on

from abreast.recipe.load import parse_recipe
from abreast.report.sections.sample import sample_line
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.replay import Replay

RECIPE = """
workload = { traces = "t.jsonl", scale = %d }
load = { sessions = 1 }
arms = [{ name = "a", url = "http://127.0.0.1:1/v1", owned = true }]
models = [{ name = "m" }]
"""


def dataset(folder, pause_s, scale=1, block_size=64):
    """One trace of four calls of a second each."""
    call = {"type": "n", "model": "m", "in": 128, "out": 8, "api_time": 1}
    calls = [call | {"t": n * (1 + pause_s)} for n in range(4)]
    path = folder / "t.jsonl"
    path.write_text(json.dumps({"id": "t", "block_size": block_size, "requests": calls}))
    recipe = parse_recipe(RECIPE % scale, name="r", folder=folder).recipe
    with open_corpus(path, scale=scale) as corpus:
        return Replay(corpus, path, "t.jsonl", recipe, None).describe()


@pytest.fixture
def summary_on(tmp_path, monkeypatch):
    """Two sessions a round, each of four requests of 0.5 s without a pause."""
    plain = made_up.made_up_receipt

    def summary(data, *change):
        with_data = lambda *args: msgspec.structs.replace(plain(*args), dataset=data)  # noqa: E731
        monkeypatch.setattr(made_up, "made_up_receipt", with_data)
        load = {"rounds": 2, "sessions": 2, "concurrency": [2]}
        return made_up_summary(tmp_path / "run", *change, load=load)

    return summary


def test_sessions_without_their_pauses_stand_for_more_agents(tmp_path, summary_on):
    # A real session takes 2 s of replies and 18 s of pauses, ten times as long.
    one_fails = on("proxy", lambda record: fail(record) if record.session[5] == "1" else None)
    summary = summary_on(dataset(tmp_path, 6), one_fails)
    assert [point.agents for point in summary.points] == [20, 10]
    assert "The load is that of 10.0 to 20.0 agents" in sample_line(summary)


def test_a_night_counts_as_ten_minutes_at_work(tmp_path):
    assert dataset(tmp_path, 12 * 3600).totals["m"].idle_s == 3 * 600


def test_requests_of_one_session_at_once_are_one_agent(tmp_path, summary_on):
    summary = summary_on(dataset(tmp_path, 6), made_up.setting(sent_s=0.0))
    assert summary.points[0].agents == 2 * (0.5 + 18) / 0.5


@pytest.mark.parametrize("settings", [(0,), (6, 2), (6, 1, 8)], ids=["none", "scaled", "distilled"])
def test_agents_are_unknown_without_real_pauses_and_sizes(tmp_path, summary_on, settings):
    summary = summary_on(dataset(tmp_path, *settings))
    assert summary.points[0].agents is None
    assert "agents" not in sample_line(summary)
