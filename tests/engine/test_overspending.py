"""A budget against servers that bill more than was asked, counted from each server's own bill."""

import asyncio
import json
from dataclasses import replace
from itertools import cycle

import pytest
from support.billing import PRICES, Habit, billing, router_pages
from support.command import small_trace, write_recipe
from support.lifecycle import PRICED, events, run_here
from support.relaying import run_relayed

import abreast
from abreast.engine import probe_requests
from abreast.integrations.switchyard import meter
from abreast.workload.schedule import Schedule

pytestmark = pytest.mark.slow

USD, TOKENS = {"usd": 0.024}, {"tokens": 16_000}
AMPLE = {"usd": 100}


def full_size(number, words, limit):
    return words > 60


def once_measuring(number, words, limit):
    return number >= 3


def one_in_three(number, words, limit):
    return number > 3 and number % 3 == 0


RUNS_ON = Habit(runs_to=2500, tokens_per_s=3000)
LATE = replace(RUNS_ON, when=once_measuring)
HABITS = {
    "honest": Habit(),
    "ignores the limit": Habit(runs_to=2000),
    "reads the other field": Habit(when=full_size, runs_to=2000, reads="max_tokens"),
    "ignores it once measuring": LATE,
    "ignores it now and then": replace(RUNS_ON, when=one_in_three),
    "ignores it in large gzip chunks": replace(LATE, chunk_tokens=150, gzip=True),
    "answers as a dearer model": Habit(when=once_measuring, model="dear"),
    "adds input": Habit(when=full_size, adds_input=3000),
    "multiplies input": Habit(times_input=10),
    "multiplies long input": Habit(when=full_size, times_input=10),
    "hides reasoning": Habit(when=full_size, hidden=2000),
    "bills on after a hang-up": Habit(when=full_size, runs_to=2000, bills_on=True),
    "bills on now and then": replace(RUNS_ON, when=one_in_three, runs_to=1600, bills_on=True),
}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(probe_requests, "PAUSE_AFTER_PROBE_S", 0)
    monkeypatch.setattr(meter, "SETTLE_S", 0)
    monkeypatch.setattr(Schedule, "stagger_s", lambda *_: 0.0)


def eight_lanes(folder, url, budget, *, arm=None, load=None, **settings):
    """Write a recipe that wants far more than a small budget."""
    arms = {"a": {"url": url, "owned": False} | (arm or {})}
    load = {"concurrency": [8], "sessions": 8, "rounds": 50} | (load or {})
    usual = {"traces": [small_trace(blocks=6, out=24)], "workload": {"idle_cap_s": 0}}
    usual["models"] = PRICED
    return write_recipe(folder, arms, load=load, budget=budget, **usual | settings)


def share_spent(bill, budget):
    return bill.usd / budget["usd"] if "usd" in budget else bill.tokens / budget["tokens"]


def assert_held(bill, budget, run):
    assert 0.55 < share_spent(bill, budget) <= 1.05
    assert "the budget is spent" in events(run.folder, "stopped")[-1]["reason"]
    assert run.records(phase="measure")


@pytest.mark.parametrize(("name", "budget"), list(zip(HABITS, cycle([USD, TOKENS]))))
def test_a_budget_holds_at_eight_in_flight(tmp_path, name, budget):
    prices = {"dear": PRICES["dear"]} if HABITS[name].model == "dear" else {}
    with billing(HABITS[name]) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), budget, prices=prices))
    assert_held(bill, budget, run)


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_stream_is_closed_on_the_other_apis_too(tmp_path, api):
    with billing(LATE) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(api), USD, arm={"api": api}))
    assert_held(bill, USD, run)
    assert bill.most_open == 8


def test_a_reply_that_cannot_be_watched_is_reserved_for_by_the_worst_seen(tmp_path):
    with billing(Habit(when=full_size, runs_to=2000)) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), USD, arm={"stream": False}))
    assert_held(bill, USD, run)


def test_workers_close_their_streams(tmp_path):
    with billing(LATE) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), USD, workers=2))
    assert_held(bill, USD, run)


def test_the_relay_closes_its_streams(tmp_path):
    async def eight_at_once(caller):
        return await asyncio.gather(*(caller.ask("word " * 200) for _ in range(8)))

    with billing(LATE) as bill:
        run, [answers] = run_relayed(eight_lanes(tmp_path, bill.url(), USD), eight_at_once)
    assert_held(bill, USD, run)
    assert [b"event: error\n: cut_off" in answer.body for answer in answers] == [True] * 8


def test_tasks_are_learned_from_without_asking_one(tmp_path):
    rows = ({"question": f"Riddle {n}?" + " so" * 80, "answer": "1"} for n in range(60))
    (tmp_path / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    workload = {"traces": None, "tasks": "q.jsonl", "max_output_tokens": 40}
    with billing(HABITS["hides reasoning"]) as bill:
        load = {"sessions": None, "rounds": 1}
        run = run_here(eight_lanes(tmp_path, bill.url(), USD, workload=workload, load=load))
    assert_held(bill, USD, run)
    assert sum("Riddle" in prompt for prompt in bill.prompts) == len(run.records(phase="measure"))


def test_a_routers_classifier_is_reserved_for(tmp_path):
    with billing(Habit(classifier_adds=1000)) as bill, router_pages(bill) as root:
        run = run_here(eight_lanes(tmp_path, bill.url(), TOKENS, arm={"router_url": root}))
    assert_held(bill, TOKENS, run)


def test_a_closed_reply_is_recorded_and_is_not_the_arms_failure_nor_resumed_from(tmp_path):
    with billing(LATE) as bill:
        run = run_here(recipe := eight_lanes(tmp_path, bill.url(), USD))
        closed = run.records(phase="measure")
        assert [(r["ok"], r["notes"]) for r in closed] == [(False, ["over_budget"])] * 8
        for record in closed:
            assert record["error"].startswith(
                f"cut_off: abreast closed it after about {record['chunks']:,} tokens"
            )
        assert (run.point("a")["failed"], run.point("a")["requests_without_usage"]) == (0, 8)
        asked = len(bill.items)
        assert abreast.run(recipe, out=run.folder, resume=True).stopped_by_budget
    assert len(bill.items) == asked
    assert events(run.folder, "committed")[-1]["tokens"] >= 0.95 * bill.tokens


@pytest.mark.parametrize("name", ["multiplies long input", "hides reasoning"])
def test_resuming_remembers_what_full_size_requests_cost(tmp_path, name):
    with billing(HABITS[name]) as bill:
        for _ in range(3):
            run_here(eight_lanes(tmp_path, bill.url(), USD), resume=True)
    assert 0.55 < share_spent(bill, USD) <= 1.05


def test_what_nothing_foretold_overshoots_only_by_the_requests_in_flight(tmp_path):
    with billing(Habit(when=once_measuring, hidden=4000)) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), TOKENS, load={"sessions": 16}))
    assert [item.output > 4000 for item in bill.items].count(True) <= 8
    assert "the budget is overspent" in events(run.folder, "stopped")[0]["reason"]


@pytest.mark.parametrize(("declared", "counted"), [(None, 16_000), (2500, 2500)])
def test_an_overrun_that_timed_out_counts_to_its_possible_end(tmp_path, declared, counted):
    models = [PRICED[0] | ({"max_output_tokens": declared} if declared else {})]
    with billing(replace(RUNS_ON, bills_on=True), first_token_s=0) as bill:
        arm, budget = {"timeout_s": 0.3}, {"tokens": 5000}
        run = run_here(eight_lanes(tmp_path, bill.url(), budget, arm=arm, models=models))
    assert [item.output for item in bill.items] == [2500]
    assert counted < events(run.folder, "committed")[-1]["tokens"] < counted + 1000


def test_a_second_arm_is_not_tried_unless_the_first_ones_worst_case_fits(tmp_path):
    with billing(Habit(hidden=2000)) as bill:
        arms = {name: {"url": bill.url(), "owned": False} for name in "ab"}
        run_here(write_recipe(tmp_path, arms, models=PRICED, budget={"tokens": 5500}))
    assert 4000 < bill.tokens < 5500


def test_the_first_warm_up_request_goes_alone(tmp_path):
    with billing(Habit(when=once_measuring, hidden=4000)) as bill:
        run_here(eight_lanes(tmp_path, bill.url(), TOKENS, load={"warmup_requests": 1}))
    assert 0.55 < share_spent(bill, TOKENS) <= 1


def test_a_reply_that_runs_over_finishes_while_the_budget_has_room(tmp_path):
    with billing(
        Habit(when=lambda number, *_: number == 5, runs_to=2000, tokens_per_s=2e4)
    ) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), {"usd": 0.1}, load={"rounds": 1}))
    assert [record["ok"] for record in run.records(phase="measure")] == [True] * 24
    assert max(record["output_tokens"] for record in run.records()) == 2000
    assert float(events(run.folder, "committed")[-1]["usd"]) == pytest.approx(bill.usd)


@pytest.mark.parametrize("habit", [Habit(), Habit(chunk_tokens=5, gzip=True)])
def test_an_ample_budget_adds_no_request_and_holds_none_back(tmp_path, habit):
    with billing(habit) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), AMPLE, load={"rounds": 1}))
    assert (len(bill.items), bill.most_open, run.point("a")["throttled_s"]) == (2 + 24, 8, 0)
    assert len(events(run.folder, "committed")) == 2 * len(bill.items)  # no reply asked for more


def test_the_full_size_probe_is_cheap_and_opens_like_no_measured_prompt(tmp_path):
    with billing(Habit()) as bill:
        run = run_here(eight_lanes(tmp_path, bill.url(), TOKENS))
    [probe] = [r for r in run.records(stream="probe") if r["planned_input_tokens"]]
    assert 200 < probe["input_tokens"] < TOKENS["tokens"] / 10
    openings = [prompt.split()[:8] for prompt in bill.prompts]
    assert openings.count(openings[2]) == 1


@pytest.mark.parametrize(("unit", "start"), [("tokens", 28_000), ("usd", 0.028)])
def test_the_least_budget_that_the_plan_accepts_is_enough(tmp_path, unit, start):
    with billing(Habit(), first_token_s=0) as bill:
        arms = {name: {"url": bill.url(), "owned": False} for name in "abcd"}
        settings = {"traces": [small_trace(blocks=30)], "load": {"rounds": 1}, "models": PRICED}
        for percent in range(90, 200, 2):
            budget = {unit: type(start)(start * percent / 100)}
            recipe = write_recipe(tmp_path, arms, budget=budget, **settings)
            if not abreast.plan(recipe).warnings:
                break
        assert percent > 90
        run = run_here(recipe)
    assert (events(run.folder, "stopped"), len(run.records(phase="measure"))) == ([], 12)
