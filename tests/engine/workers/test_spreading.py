import itertools
import json
import re

import pytest
from support.command import small_trace, write_recipe
from support.lifecycle import PRICED, events, run_here
from support.servers import running_yardstick

from abreast.engine.workers.round import merged
from abreast.records import ArmRound
from abreast.workload.text import SALT_TOKENS

pytestmark = pytest.mark.slow

LOAD = {"concurrency": [1, 5], "sessions": 7, "warmup_requests": 1, "start_ratio": [0, 0.5]}
TRACES = [small_trace(f"t{n}", turns=3 + n % 2, out=2, blocks=1 + n) for n in range(4)]


def joined(run, yardstick):
    """Return the records but the probes', each with the yardstick's own row."""
    rows = {row["id"]: row for row in yardstick.log()}
    return [r | {"row": rows[r["response_id"]]} for r in run.records() if r["stream"] != "probe"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_yardstick(tmp_path_factory.mktemp("server") / "log.jsonl") as yardstick:
        yield yardstick


@pytest.fixture(scope="module")
def runs(server, tmp_path_factory):
    found = {}
    for workers in (1, 2, 3):
        urls = dict.fromkeys("ab", server.url("ttft=1", "tpot=0"))
        settings = {"traces": TRACES, "load": dict(LOAD), "models": PRICED, "workers": workers}
        run = run_here(write_recipe(tmp_path_factory.mktemp("run"), urls, **settings))
        found[workers] = run, joined(run, server)
    return found


def test_any_number_of_workers_sends_the_same_requests_apart_from_the_salt(runs):
    salt = re.compile(rf'(?<="content": ")( \w+){{{SALT_TOKENS}}}')
    identity = ("arm", "concurrency", "round", "lane", "session", "phase", "turn")
    one, two, three = (
        sorted(
            (*map(record.get, identity), salt.sub("", json.dumps(record["row"]["body"]), 1))
            for record in records
        )
        for _, records in runs.values()
    )
    assert len(one) > 2 * 2 * 2 * 7 * 2
    assert two == one
    assert three == one
    assert len({run.receipt["recipe_digest"] for run, _ in runs.values()}) == 1


def test_the_journal_has_each_workers_machine_and_one_worker_starts_no_process(runs):
    for workers, (run, _) in runs.items():
        machines = {e["worker"]: e["machine"] for e in events(run.folder, "worker_joined")}
        assert machines == dict.fromkeys(
            range(workers) if workers > 1 else (), run.receipt["machine"]
        )


def test_each_phase_ends_on_all_workers_before_the_next_begins(runs):
    arrived = sorted(runs[3][1], key=lambda record: record["row"]["began"])
    steps = [
        (step, [record["row"] for record in records])
        for step, records in itertools.groupby(
            arrived, lambda r: (r["concurrency"], r["round"], r["arm"], r["phase"])
        )
    ]
    assert [step[1:] for step, _ in steps] == 2 * [
        (round_, arm, phase)
        for round_, arm in [(0, "a"), (0, "b"), (1, "b"), (1, "a")]
        for phase in ("warmup", "measure")
    ]


def test_all_workers_count_from_one_instant(runs):
    """Some origin lies before every arrival and after every reply, less their recorded times."""
    for round_, arm in itertools.product((0, 1), "ab"):
        wanted = (5, round_, arm, "measure")
        share = [
            r for r in runs[3][1] if (r["concurrency"], r["round"], r["arm"], r["phase"]) == wanted
        ]
        latest = min(r["row"]["began"] - r["sent_s"] for r in share)
        earliest = max(r["row"]["began"] - r["sent_s"] - r["total_ms"] / 1000 for r in share)
        assert {r["lane"] for r in share} == set(range(5))
        assert earliest < latest + 0.02


def test_tasks_are_each_asked_once_and_both_sides_of_a_pair_by_one_worker(server, tmp_path):
    recipe = write_recipe(
        tmp_path,
        {"a": server.url("ttft=1", "out=1"), "b": server.url("ttft=3", "out=1")},
        workload={"traces": None, "tasks": "builtin:routing", "limit": 11, "repeats": 2},
        load={"sessions": None, "concurrency": 3},
        workers=2,
        models=PRICED,
    )
    run = run_here(recipe)
    a, b = (
        sorted(
            (r["session"], r["turn"], r["lane"] % 2) for r in run.records(arm=arm, stream="task")
        )
        for arm in "ab"
    )
    assert a == b
    assert len(a) == len({rollout[:2] for rollout in a}) == 22
    assert [rollout[2] for rollout in a].count(1) == 7


def test_the_worst_workers_figures_count_and_abandoned_turns_add_up():
    reports = [
        ArmRound(arm="a", abandoned_turns=2, loop_lag_p90_ms=9.0, cpu_share=0.1),
        ArmRound(arm="a", abandoned_turns=3, cpu_share=0.7),
    ]
    expected = ArmRound(arm="a", abandoned_turns=5, loop_lag_p90_ms=9.0, cpu_share=0.7)
    assert merged("a", reports) == expected
