"""Rounds of so many `requests`."""

import itertools
import threading
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace
from support.agent_sessions import agent_session
from support.command import Run, small_trace, with_subagents, write_recipe
from support.imagined import growing_traces, imagined_run
from support.lifecycle import PRICED, resumed_before_last_round, run_here
from support.made_traces import write
from support.provider import Answer, providing
from support.recipes import edited
from support.simulated import running_simulator

import abreast
from abreast.recipe.load import parse_recipe
from abreast.recipe.variants import lowered
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.entries import schedule_of
from abreast.workload.traces.forecast import Speed, imagine
from abreast.workload.traces.player import Player, opening_of

pytestmark = pytest.mark.slow

LOAD = {"sessions": None, "requests": 7, "concurrency": [1, 3]}
TRACES = [with_subagents(3, out=2), small_trace("long", turns=5, out=2)]


def recipe_of(folder, requests, *edits):
    text = edited("duration_s = 300", f"requests = {requests}", *edits)
    return parse_recipe(text, name="", folder=folder).recipe


@pytest.fixture(scope="module")
def simulator():
    with running_simulator() as url:
        yield url


def recipe_for(folder, simulator, **settings):
    urls = {"direct": f"{simulator}/v1", "slower": f"{simulator}/streaming/v1"}
    models = [PRICED[0] | {"name": "sim-agent"}]
    return write_recipe(folder, urls, traces=TRACES, load=dict(LOAD), models=models, **settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory, simulator):
    return run_here(recipe_for(tmp_path_factory.mktemp("counted"), simulator))


def sent(run, arm):
    fields = "concurrency", "round", "lane", "session", "stream", "turn"
    return sorted(tuple(map(r.get, fields)) for r in run.records(arm=arm, phase="measure"))


def test_every_arm_gets_the_same_requests_and_exactly_so_many(run):
    requests = sent(run, "direct")
    assert requests == sent(run, "slower")
    assert Counter(r[:2] for r in requests) == {(1, 0): 7, (1, 1): 7, (3, 0): 7, (3, 1): 7}
    assert any("::sa:" in r[4] for r in requests)
    assert run.point("slower", concurrency=3)["usd_per_session"] > 0


def test_the_plan_is_exact(run):
    records = [r for r in run.records() if r["stream"] != "probe"]
    plan = abreast.plan(run.folder.parent / "recipe.toml")
    assert plan.requests == (len(records),) * 2
    assert plan.priming.requests == (len(records) - 2 * 4 * 7,) * 2


def test_workers_send_the_same(run, simulator, tmp_path):
    assert sent(run_here(recipe_for(tmp_path, simulator, workers=2)), "slower") == sent(
        run, "slower"
    )


def test_a_resumed_run_sends_the_same(run, tmp_path):
    folder = resumed_before_last_round(run, tmp_path / "run")
    assert list(folder.glob("discarded/*"))
    assert sent(Run(folder), "slower") == sent(run, "slower")


def test_a_lane_ends_its_round_at_a_timeout_and_counts_what_it_did_not_send(tmp_path):
    over = threading.Event()

    def answer(request):
        if not request.is_probe and request.body["max_completion_tokens"] > 1:
            over.wait()
        return Answer()

    with providing(answer) as provider:
        arms = {"hangs": {"url": provider.url(), "timeout_s": 0.5}}
        load = LOAD | {"requests": 500, "concurrency": [2], "rounds": 1}
        try:
            point = run_here(write_recipe(tmp_path, arms, load=load)).point("hangs")
        finally:
            over.set()
    assert (point["requests"], point["failed"], point["abandoned_turns"]) == (2, 2, 498)


@pytest.mark.parametrize("warmup_requests", [0, 2])
def test_any_stretch_of_a_session_with_subagents_can_be_played(tmp_path, warmup_requests):
    with open_corpus(write(tmp_path, agent_session(1))) as corpus:
        session = corpus.session(0)
    for entry in range(len(session.turns) - warmup_requests - 3):
        opening = opening_of(session, 0, warmup_requests, entry, requests=3)
        played, _ = imagine(session, Player(session, opening.past, 0, None), Speed(1, 50), 1e9)
        assert sorted(played) == [entry + warmup_requests + n for n in range(3)]
        streams = {session.turns[index].stream for index in range(entry, max(played) + 1)}
        assert {session.turns[index].stream for index in opening.warmup} <= streams


def test_a_lane_with_short_replies_gets_more_requests_so_that_it_does_not_end_early(tmp_path):
    traces = small_trace("short", 200, out=50), small_trace("long", 200, out=950, blocks=500)
    with open_corpus(write(tmp_path, *traces)) as corpus:
        schedule = schedule_of(recipe_of(tmp_path, 22), corpus)
    lanes = ([*schedule.draws(2, round_, lane)] for round_ in range(6) for lane in range(2))
    shares = {(draws[0].trace, draws[0].requests) for draws in lanes if len(draws) == 1}
    assert {(0, 20), (1, 2)} <= shares


@pytest.mark.parametrize("lanes", [1, 8])
def test_the_sample_stands_for_whole_sessions(tmp_path, lanes):
    with open_corpus(write(tmp_path, *growing_traces())) as corpus:
        load = {"concurrency": [lanes], "requests": 16, "rounds": 16}
        sample = imagined_run(tmp_path / "run", corpus, load=load).points[0].sample
    assert sample.prompt_tokens.count == 16 * 16
    assert sample.prompt_tokens.mean == pytest.approx(sample.corpus_prompt_tokens.mean, rel=0.1)


@pytest.mark.parametrize(("lanes", "requests"), [(2, 10), (16, 16)])
def test_a_lower_class_sends_fewer_but_still_fills_the_lanes(tmp_path, lanes, requests):
    edits = "[1, 2]", f"[{lanes}]", 'name = "small"', 'class = "fast"'
    assert lowered(recipe_of(tmp_path, 100, *edits), "smoke").load.requests == requests


@pytest.mark.parametrize(
    ("requests", "edits", "words"),
    [
        (1, (), "1 requests cannot fill a concurrency of 2"),
        ("4\nsessions = 4", (), "exactly one of"),
        ("4\nstart_ratio = [0, 0.5]", (), 'lanes enter "anywhere"'),
        (4, ('name = "small"', 'engine = "agentx"'), "`agentx` cannot send every arm the same"),
    ],
)
def test_mistakes_are_refused(tmp_path, requests, edits, words):
    with pytest.raises(abreast.InputError, match=words):
        recipe_of(tmp_path, requests, *edits)


@pytest.mark.real_data
def test_over_many_seeds_the_sample_of_real_traces_is_fair(shared, tmp_path):
    with open_corpus(shared / "data/weka/corpus.jsonl.xz") as corpus:
        turns, recipe = corpus.turns(), recipe_of(tmp_path, 16, "[1, 2]", "[1, 8]")
        schedules = [schedule_of(replace(recipe, seed=seed), corpus) for seed in range(100)]
    firsts = np.flatnonzero(turns["turn"] == 0)
    for lanes in (1, 8):
        places = itertools.product(schedules, range(recipe.load.rounds), range(lanes))
        draws = (draw for schedule, *place in places for draw in schedule.draws(lanes, *place))
        sample = np.concatenate([turns[firsts[d.trace] + d.entry :][: d.requests] for d in draws])
        for name, tolerance in (("input_tokens", 0.04), ("output_tokens", 0.08)):
            assert sample[name].mean() == pytest.approx(turns[name].mean(), rel=tolerance)
