import pytest
from support.graded import graded_run
from support.made_up import TRACES_SHA256, delay, fail, made_up_run, on, setting

import abreast
from abreast.analysis.metrics import check_gates
from abreast.evidence.stored import StoredRun
from abreast.recipe.places import SettingError

FLOOR = {"metric": "output_tokens_per_s", "min": 0.1}
CANONICAL = {
    "class": "canonical",
    "workload": {"sha256": TRACES_SHA256},
    "load": {"rounds": 8, "duration_s": 900},
    "gates": [FLOOR],
}


def drifting(record):
    """An overhead of 20 ms, with an interval from 5.9 to 34.1."""
    delay(record, [10, 30, 15, 25][record.round])


@pytest.mark.parametrize(
    ("gate", "passes"),
    [
        ({"metric": "ttft_ms.delta", "max": 20}, True),
        ({"metric": "ttft_ms.delta", "max": 19.9}, False),
        ({"metric": "ttft_ms.delta", "max": 30, "interval": True}, False),
        ({"metric": "ttft_ms.delta", "min": 10, "interval": True}, False),
        ({"metric": "ttft_ms.delta", "min": 5, "max": 35, "interval": True}, True),
        ({"metric": "ttft_ms.p50", "max": 110}, False),
        ({"metric": "ttft_ms.p50", "max": 110, "arm": "direct"}, True),
        ({"metric": "cost_usd", "max": 0.08032, "model": "m", "concurrency": 1}, True),
        ({"metric": "pairs", "min": 33}, False),
        ({"metric": "ttft_ms.p99", "max": 1e9}, False),  # too few requests for a p99
        ({"metric": "claimed_cost_usd", "min": 0}, False),
        ({"metric": "ttft_ms.mean_delta", "max": 30, "interval": True}, False),
        ({"metric": "cost_ratio.value", "max": 1, "interval": True}, True),
        ({"metric": "cache_read_share", "min": 0.59, "interval": True}, True),
        ({"finding": "buffering"}, True),
    ],
)
def test_a_gate_judges_its_figure(tmp_path, gate, passes):
    summary = made_up_run(tmp_path, on("proxy", drifting), gates=[gate])
    assert (summary.verdict, summary.reasons) == (
        ("pass", []) if passes else ("fail", ["gate_failed"])
    )


def test_a_gate_on_an_interval_that_does_not_exist_fails(tmp_path):
    gate = {"metric": "ttft_ms.delta", "max": 50, "interval": True}
    summary = made_up_run(tmp_path, gates=[gate], load={"rounds": 1, "sessions": 2})
    assert (summary.verdict, summary.gates[-1].message) == ("fail", "it is 0, with no interval")


@pytest.mark.parametrize("gate", [{"metric": "ttft_ms.delta", "arm": "direct"}, {"metric": "nope"}])
def test_a_gate_that_can_match_no_figure_fails_even_in_a_stored_run(tmp_path, gate):
    assert made_up_run(tmp_path, gates=[gate | {"max": 1e9}]).verdict == "fail"


@pytest.mark.parametrize(
    ("failures", "limit", "verdict"), [(1, 0.1, "pass"), (2, 0.1, "fail"), (2, 0.2, "pass")]
)
def test_errors_may_reach_a_tenth_of_a_points_requests(tmp_path, failures, limit, verdict):
    load = {"rounds": 2, "sessions": 2, "max_error_rate": limit}
    change = on("proxy", lambda record: fail(record) if record.turn < failures else None)
    assert made_up_run(tmp_path, change, turns=10, load=load).verdict == verdict


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"unfinished": [3]}, "incomplete"),
        ({"change": on("proxy", fail)}, "nothing_completed"),
        ({"change": on("proxy", lambda record: [])}, "nothing_completed"),
        ({"change": lambda record: [record, record]}, "duplicate_records"),
    ],
)
def test_flawed_evidence_is_invalid(tmp_path, settings, reason):
    summary = made_up_run(tmp_path, **settings)
    assert (summary.verdict, summary.reasons) == ("invalid", [reason])


def test_a_canonical_run_that_meets_every_condition_is_publishable(tmp_path):
    summary = made_up_run(tmp_path, **CANONICAL)
    assert (summary.publishable, summary.not_publishable_because, summary.stamp) == (True, [], None)
    assert abreast.verify(tmp_path).publishable


def test_rounds_that_do_not_divide_the_time_evenly_still_add_up_to_it(tmp_path):
    assert made_up_run(
        tmp_path, **CANONICAL | {"load": {"rounds": 13, "duration_s": 900}}
    ).publishable


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"class": "fast"}, "its class is fast"),
        ({"workload": {}}, "not pinned"),
        ({"load": {"rounds": 8, "duration_s": 899}}, "899.0 measured seconds"),
        ({"load": {"rounds": 7, "duration_s": 900}}, "needs 8 rounds"),
        (
            {"gates": [FLOOR | {"min": 0}, {"metric": "ttft_ms.p50", "max": 500}]},
            "floor above zero",
        ),
        ({"gates": [FLOOR | {"min": 1e6}]}, "verdict is fail"),
        ({"report": {"cpu_share": 0.99}}, "client_saturated"),
    ],
)
def test_each_flaw_alone_bars_publishing_and_is_the_reason_given(tmp_path, flaw, words):
    summary = made_up_run(tmp_path, **CANONICAL | flaw)
    [reason] = summary.not_publishable_because
    assert not summary.publishable
    assert words in reason


def test_an_override_bars_publishing(tmp_path):
    summary = made_up_run(tmp_path, setting(), run_class="fast", **CANONICAL)
    assert "it was overridden with --class fast" in summary.not_publishable_because


@pytest.mark.parametrize(
    ("rungs", "narrowed", "verdict"),
    [([16], {}, "fail"), ([16], {"concurrency": 16}, "pass"), ([1, 16], {}, "pass")],
)
def test_a_queue_that_hides_the_hop_cannot_pass_a_gate_on_it(tmp_path, rungs, narrowed, verdict):
    def queue(record):
        record.in_flight = (
            1 if (record.turn, record.stream) == (0, "trace0") else record.concurrency
        )
        delay(record, 30 * (record.in_flight - 1))

    load = {"concurrency": rungs, "rounds": 4, "sessions": 16}
    gates = [{"metric": "ttft_ms.delta", "max": 10} | narrowed]
    assert made_up_run(tmp_path, queue, load=load, gates=gates).verdict == verdict


def hangs_once_in_twenty(record):
    if (record.turn, record.stream) == (3, "trace0"):
        fail(record, "timeout: no reply in 600 s")


def test_in_a_latency_gate_a_failed_request_is_slower_than_any_bound(tmp_path):
    passes = {
        "ttft_ms.max": False,
        "ttft_ms.mean": False,
        "e2e_ms.p99": False,
        "ttft_ms.p99_delta": False,
        "e2e_ms.mean_delta": False,
        "paired.ttft_ms.max": False,
        "ttft_ms.p90": True,
        "ttft_ms.delta": True,
        "ttft_ms.count": True,
    }
    gates = [{"metric": metric, "max": 1000, "arm": "proxy"} for metric in passes]
    gates.append({"metric": "ttft_ms.max", "max": 1000, "arm": "direct"})
    load = {"rounds": 8, "sessions": 5}
    change = on("proxy", hangs_once_in_twenty)
    summary = made_up_run(tmp_path, change, sessions=5, gates=gates, load=load)
    results = [gate for gate in summary.gates if gate.kind == "recipe"]
    assert [gate.passed for gate in results] == [*passes.values(), True]
    assert (results[0].value, results[0].message) == (
        None,
        "it is 100, but unbounded with its 8 failures, each slower than any bound",
    )


def test_failures_move_a_median_up_and_those_of_both_arms_are_in_no_difference(tmp_path):
    def change(record):
        if record.arm == "proxy":
            delay(record, 10 * record.turn)
        if record.turn == 4 or (record.arm, record.turn) == ("proxy", 0):
            fail(record)

    gates = [{"metric": "ttft_ms.delta", "max": 22}]
    load = {"rounds": 4, "sessions": 2, "max_error_rate": 1}
    summary = made_up_run(tmp_path, change, turns=5, gates=gates, load=load)
    gate = summary.gates[-1]
    assert (summary.comparisons[0].ttft_ms.delta, gate.value, gate.passed) == (20, 25, False)


def test_a_finding_that_could_not_have_been_raised_is_not_ruled_out(tmp_path):
    gates, unpriced = [{"finding": "costs_more"}], [{"name": "m"}]
    gate = made_up_run(tmp_path, gates=gates, models=unpriced).gates[-1]
    assert (gate.name, gate.passed) == ("no costs_more", False)
    assert "`cost_ratio.value` is unknown" in gate.message


def test_a_harm_is_not_ruled_out_by_a_few_pairs(tmp_path):
    gate = made_up_run(tmp_path, sessions=1, gates=[{"finding": "slow_minority"}]).gates[-1]
    assert (gate.passed, gate.message) == (False, "it cannot be ruled out by 16 pairs, under 30")


@pytest.mark.parametrize(
    ("gate", "words"),
    [
        ({"finding": "cost_more"}, "Did you mean `costs_more`"),
        ({"finding": "costs_more", "arm": "direct"}, "not compared with itself"),
        ({"finding": "worse_under_load"}, "no lighter load"),
        ({"metric": "ttft_ms.p50", "max": 1, "interval": True}, "has no interval"),
    ],
)
def test_a_gate_that_could_never_be_judged_is_refused(tmp_path, gate, words):
    made_up_run(tmp_path, gates=[gate], load={"rounds": 1, "sessions": 1})
    with pytest.raises(SettingError) as refusal:
        check_gates(StoredRun(tmp_path).recipe)
    assert words in f"{refusal.value.problem} {refusal.value.fix}"


@pytest.mark.parametrize(
    "gate", [{"max": 1}, {"finding": "buffering", "max": 1}, {"finding": "a", "metric": "b"}]
)
def test_a_gate_is_on_a_figure_or_on_a_finding(tmp_path, gate):
    with pytest.raises(abreast.InputError, match="finding"):
        made_up_run(tmp_path, gates=[gate])


@pytest.mark.parametrize(
    ("right", "chance", "passes"),
    [(60, 0.25, True), (30, 0.25, False), (30, 0, True), (0, 0, False), (0, None, False)],
)
def test_a_margin_on_reward_needs_a_baseline_that_beats_chance(tmp_path, right, chance, passes):
    arms = dict.fromkeys(("strong", "router"), lambda task, _: ("big", float(task < right)))
    gates = [{"metric": "reward.delta", "min": -0.1, "interval": True}]
    gate = graded_run(tmp_path, arms, tasks=100, chance=chance, gates=gates).gates[-1]
    assert (gate.passed, "no better than chance" in gate.message) == (passes, not passes)
