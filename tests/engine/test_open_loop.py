"""Sessions and rollouts that start at a `rate`, over real sockets."""

import threading
import time

import pytest
from support.command import Run, small_trace, write_recipe
from support.lifecycle import resumed_before_last_round, run_here
from support.provider import Answer, providing

import abreast

LOAD = {"sessions": None, "rate": 10, "duration_s": 0.8}


@pytest.fixture(scope="module")
def provider():
    def answer(request):
        time.sleep(0.15 * ("slow" in request.path and not request.is_probe))
        return Answer()

    with providing(answer) as served:
        yield served


def recipe_for(folder, provider, **settings):
    urls = {name: provider.url(name) for name in ("fast", "slow")}
    return write_recipe(folder, urls, traces=[small_trace(pause_s=5)], load=LOAD, **settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory, provider):
    return run_here(recipe_for(tmp_path_factory.mktemp("open"), provider))


def schedule(run, arm):
    records = run.records(arm=arm, phase="measure")
    return sorted((r["round"], r["session"], r["turn"], round(r["due_s"], 4)) for r in records)


def test_every_arm_gets_the_same_starts_and_sessions_under_way_are_primed(run):
    starts = schedule(run, "fast")
    assert starts == schedule(run, "slow")
    assert [sum(start[2] == turn for start in starts) for turn in range(3)] == [8, 8, 8]
    assert all(r["sent_s"] >= r["due_s"] for r in run.records(phase="measure"))
    primed = [r for r in run.records(arm="slow", phase="warmup") if r["stream"] != "probe"]
    assert len(primed) == 16
    assert (run.comparison("slow")["pairs"], run.point("slow")["rate"]) == (24, 10)
    assert run.point("slow")["open_loop"]["played_rate"] == 10
    assert abreast.verify(run.folder).standing == "confirmed"


def test_the_plan_counts_the_same(run):
    plan = abreast.plan(run.folder.parent / "recipe.toml")
    assert (plan.requests, plan.priming.requests) == ((80, 80), (32, 32))
    assert plan.points[0].rate == 10


def test_workers_keep_the_same_schedule(run, provider, tmp_path):
    spread = run_here(recipe_for(tmp_path, provider, workers=2))
    assert schedule(spread, "slow") == schedule(run, "slow")


def test_a_resumed_run_keeps_the_same_schedule(run, tmp_path):
    folder = resumed_before_last_round(run, tmp_path / "run")
    assert list(folder.glob("discarded/*"))
    assert schedule(Run(folder), "slow") == schedule(run, "slow")


def limited(folder, provider, **load):
    arm = {"url": provider.url("slow"), "consent": {"max_in_flight": 1, "note": "a test"}}
    load = LOAD | {"rate": 50, "duration_s": 0.1, "rounds": 1} | load
    return run_here(write_recipe(folder, {"a": arm}, traces=[small_trace(turns=1)], load=load))


def test_what_a_limit_holds_back_is_sent_after_the_round_and_its_wait_counts(tmp_path, provider):
    run = limited(tmp_path, provider)
    point = run.point("a")
    assert (point["requests"], point["failed"], point["open_loop"]["unsent"]) == (5, 0, 0)
    assert point["ttft_ms"]["max"] >= 5 * 150 - 100
    assert "its limit of 1 request" in run.finding("held_back", "a")["message"]


def test_what_never_left_is_counted(tmp_path, provider):
    point = limited(tmp_path, provider, rate=500, grace_s=0.4).point("a")
    assert point["requests"] + point["open_loop"]["unsent"] == 50
    assert point["open_loop"]["unsent"] >= 46


def test_rollouts_start_without_waiting_for_any_reply(tmp_path):
    all_in = threading.Barrier(6, timeout=30)

    def answer(request):
        if not request.is_probe:
            all_in.wait()
        return Answer()

    workload = {"traces": None, "tasks": "builtin:routing", "limit": 3, "repeats": 2}
    load = {"sessions": None, "rounds": 1, "rate": 30}
    with providing(answer) as provider:
        urls = {name: provider.url(name) for name in "ab"}
        run = run_here(write_recipe(tmp_path, urls, workload=workload, load=load))
    assert len(run.records(arm="b", stream="task", ok=True)) == 6
    assert schedule(run, "a") == schedule(run, "b")
    assert 0 < max(start[3] for start in schedule(run, "a")) < 0.2
