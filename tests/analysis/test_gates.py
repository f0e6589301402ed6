import pytest
from support.made_up import TRACES_SHA256, delay, fail, made_up_run, on, setting

import abreast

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
