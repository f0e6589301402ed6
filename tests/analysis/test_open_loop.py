"""An open loop's figures and findings, on made-up queues."""

import random
import re

import pytest
from msgspec.structs import replace
from support.made_up import made_up_evidence, made_up_summary, on, setting

import abreast

ROUND_S = 100
LOAD = {"rate": 2, "rounds": 2, "duration_s": 2 * ROUND_S}


def queue(load, *, ours=False, alone_s=0.1, seed=0):
    """Make each arm's round 200 requests to one slot, which is a limit of `ours` or the route's."""

    def requests(record):
        chance, free_s, made = random.Random(f"{seed} {record.round}"), 0.0, []
        for turn, due_s in enumerate(sorted(chance.uniform(0, ROUND_S) for _ in range(200))):
            wait_s = max(0.0, free_s - due_s)
            free_s, held_s = due_s + wait_s + load / 2, wait_s * ours
            ms = 1000 * (alone_s + wait_s - held_s)
            times = {"ttft_ms": ms, "e2e_ms": ms, "total_ms": ms, "throttled_ms": 1000 * held_s}
            made.append(replace(record, turn=turn, due_s=due_s, sent_s=due_s + held_s, **times))
            if made[-1].sent_s + ms / 1000 > ROUND_S + 30 + held_s + alone_s:
                cut = {"ok": False, "error": "cut_off: late", "ttft_ms": None, "e2e_ms": None}
                made[-1] = replace(made[-1], total_ms=1000 * (ROUND_S + 30 - due_s), **cut)
        return made

    return requests


def summary_of(folder, direct, proxy, **settings):
    def change(record):
        return (direct if record.arm == "direct" else proxy)(record)

    return made_up_summary(folder, change, sessions=1, turns=1, load=LOAD, **settings)


def arms_with(summary, code):
    return [finding.arm for finding in summary.findings if finding.code == code]


@pytest.mark.parametrize("load", [1.4, 10])
def test_a_queue_that_keeps_growing_is_named_on_its_own_arm(tmp_path, load):
    gates = [{"finding": "queue_grows", "rate": 2}]
    summary = summary_of(tmp_path, queue(0.8), queue(load), gates=gates)
    assert arms_with(summary, "queue_grows") == ["proxy"]
    assert [(g.rate, g.passed) for g in summary.gates[-2:]] == [(2, True), (2, False)]


@pytest.mark.parametrize("seed", range(3))
def test_a_long_but_steady_queue_and_slow_replies_are_no_growth(tmp_path, seed):
    summary = summary_of(tmp_path, queue(0.9, seed=seed), queue(0, alone_s=90, seed=seed))
    assert arms_with(summary, "queue_grows") == []


def test_a_wait_for_our_own_limit_counts_but_is_not_the_routes(tmp_path):
    gates = [{"metric": "ttft_ms.p50", "max": 200}, {"metric": "paired.ttft_ms.p50", "max": 200}]
    summary = summary_of(tmp_path, queue(0), queue(2, ours=True), gates=gates)
    direct, proxy = summary.points
    assert (direct.ttft_ms.p50, proxy.open_loop.sent_ttft_ms.p50) == (100, 100)
    assert proxy.ttft_ms.p50 == pytest.approx(50_000, rel=0.15)
    assert proxy.ttft_ms.mean == pytest.approx(100 + proxy.open_loop.late_ms.mean)
    assert summary.comparisons[0].ttft_ms.delta == pytest.approx(0, abs=1e-6)
    assert [f.code for f in summary.findings if f.arm == "proxy"] == ["held_back"]
    assert "(held_back)" in summary.not_publishable_because[-1]
    failed = [gate for gate in summary.gates if not gate.passed]
    assert [(g.arm, "abreast held requests back" in g.message) for g in failed] == [
        ("proxy", True)
    ] * 2


def test_requests_that_never_left_are_slower_than_any_bound(tmp_path):
    gates = [{"metric": "ttft_ms.p99", "max": 200, "arm": "direct"}]
    summary = summary_of(tmp_path, queue(0), queue(0), gates=gates, report={"unsent": 9})
    assert "unbounded with its 18 failed or unsent requests" in summary.gates[-1].message
    assert arms_with(summary, "held_back") == ["direct", "proxy"]


def test_our_own_lag_counts_and_is_named(tmp_path):
    def lag(record):
        record.due_s, record.clock_lag_ms = record.sent_s - 0.02 * (record.arm == "proxy"), 0.0

    summary = made_up_summary(tmp_path, lag, load=LOAD)
    assert [point.ttft_ms.p50 for point in summary.points] == [100, 120]
    assert arms_with(summary, "client_saturated") == ["proxy"]


def test_no_report_takes_a_rate_for_a_concurrency(tmp_path):
    load = {"rate": [7.5, 0.25], "rounds": 2, "sessions": 2}
    run = made_up_evidence(tmp_path / "a", on("proxy", setting(bursts=1)), load=load)
    summary = abreast.summarise(run)
    assert [point.rate for point in summary.points] == [0.25, 0.25, 7.5, 7.5]
    texts = [abreast.render(summary, form) for form in ("markdown", "html")]
    for text in [*texts, abreast.render(abreast.diff(run, run), "markdown")]:
        assert "0.25/s" in text
        assert "7.5/s" in text
        assert not re.search(r"\bconc(urrency)?\b|×[12]\b", text)
    assert "rate7.5" in abreast.render(summary, "junit")
    assert abreast.render(summary, "csv").splitlines()[1].startswith("m,direct,,0.25,")
    rows = "".join(abreast.export_records_csv(run)).splitlines()
    assert [row.split(",")[2] for row in rows[:2]] == ["rate", "7.5"]
    exported = abreast.export_inferencex(run)[0]
    assert (exported["conc"], exported["session_rate"]) == (None, 0.25)
    with pytest.raises(abreast.InputError, match="different rates"):
        abreast.diff(run, made_up_evidence(tmp_path / "closed"), regression=True)
