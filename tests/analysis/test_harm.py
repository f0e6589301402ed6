"""Each harm beside a faithful twin, behind an upstream that is noisy, drifts and fails alike."""

import numpy as np
import pytest
from support.made_up import arm, delay, fail, made_up_summary, on

from abreast.analysis.ranking import harms_of
from abreast.report.answer import route_answers

ARMS = [arm("direct"), arm("twin"), arm("harmful")]


def run(folder, harm, *, rounds=8, concurrency=(1,), **settings):
    random = np.random.default_rng(7)
    drift = {a["name"]: random.normal(0, 3, rounds).tolist() for a in ARMS}

    def change(record):
        delay(record, random.lognormal(2.5, 0.8) + drift[record.arm][record.round])
        record.e2e_ms += random.normal(0, 10)
        if record.arm != "direct":
            delay(record, 4)
        if record.arm == "harmful":
            harm(record, random)
        if record.ok and random.random() < 0.005:
            fail(record)

    load = {"rounds": rounds, "sessions": 100, "concurrency": list(concurrency)}
    return made_up_summary(folder, change, sessions=10, arms=ARMS, load=load, **settings)


def delays_three_in_ten(record, random):
    delay(record, 500 * (random.random() < 0.3))


def stalls_one_in_ten(record, random):
    record.e2e_ms += 2000 * (random.random() < 0.1)


def decodes_slowly(record, random):
    record.e2e_ms += 19 * (record.e2e_ms - record.ttft_ms)
    record.tpot_ms *= 20


def answers_at_length(record, random):
    record.output_tokens, record.planned_output_tokens = 660, 660
    record.chunks = record.bursts = 660
    record.e2e_ms = record.ttft_ms + 659 * record.tpot_ms


def hangs(record, random):
    if random.random() < 0.05:
        fail(record, "timeout: no reply in 600 s")


def answers_with_nothing(record, random):
    if random.random() < 0.2:
        record.ttft_ms = record.e2e_ms = record.tpot_ms = None


@pytest.mark.parametrize(
    ("harm", "code", "figures"),
    [
        (delays_three_in_ten, "slow_minority", {"share": 0.3, "delay_ms": 500}),
        (stalls_one_in_ten, "slow_minority", {"share": 0.1, "delay_ms": 2000}),
        (decodes_slowly, "slower_decode", {"factor": 20}),
        (answers_at_length, "costs_more", {"factor": 3.6}),
        (hangs, "more_failures", {"share": 0.055}),
        (answers_with_nothing, "more_failures", {"share": 0.2}),
    ],
)
def test_a_harm_is_named_with_its_size_and_comes_first(tmp_path, harm, code, figures):
    summary = run(tmp_path, harm, gates=[{"finding": code}])
    [finding] = summary.findings
    assert (finding.code, finding.arm) == (code, "harmful")
    assert {name: finding.figures[name] for name in figures} == pytest.approx(figures, rel=0.25)
    assert [each.finding for each in harms_of(summary, "m", "harmful")] == [finding, None]
    forbidding = [(gate.arm, gate.passed) for gate in summary.gates if gate.kind == "recipe"]
    assert forbidding == [("twin", True), ("harmful", False)]


@pytest.mark.parametrize("rounds", [1, 2, 4])
def test_a_plain_harm_needs_no_eight_rounds(tmp_path, rounds):
    found = run(tmp_path, delays_three_in_ten, rounds=rounds).findings
    assert [(finding.code, finding.arm) for finding in found] == [("slow_minority", "harmful")]


@pytest.mark.parametrize(
    ("late", "words"),
    [
        (6, "proxy delays 30% of first tokens by about 500 ms"),
        (3, "Some first tokens came far later: the mean is +75.0 ms"),
    ],
)
def test_twenty_pairs_name_a_slow_minority_or_at_least_give_the_mean(tmp_path, late, words):
    def change(record):
        delay(record, 500 * (4 * record.turn + record.round < late))

    summary = made_up_summary(tmp_path, on("proxy", change), sessions=1, turns=5)
    assert words in route_answers(summary)[0].text


def test_an_outage_in_one_round_may_be_the_upstreams_and_is_no_slow_minority(tmp_path):
    def once(record, random):
        delay(record, 500 * (record.round == 3))

    assert run(tmp_path, once).findings == []


def test_a_late_first_token_and_an_early_one_are_no_change_in_decoding(tmp_path):
    for shift_ms in (150, -90):

        def shifted(record, random, ms=shift_ms):
            record.ttft_ms += ms

        assert run(tmp_path / str(shift_ms), shifted).findings == []


def test_an_arm_that_grows_worse_with_load_says_so_first_at_its_worst_rung(tmp_path):
    def queues(record, random):
        delay(record, {2: 30, 8: 1700, 32: 5400}[record.concurrency] * random.lognormal(0, 0.2))

    summary = run(tmp_path, queues, rounds=3, concurrency=(2, 8, 32))
    worse = [(f.arm, f.concurrency) for f in summary.findings if f.code == "worse_under_load"]
    assert worse == [("harmful", 8), ("harmful", 32)]
    first, *_ = harms_of(summary, "m", "harmful")
    assert first.finding.figures["loaded_ms"] == pytest.approx(5400, rel=0.1)
    assert [each.finding for each in harms_of(summary, "m", "twin")] == [None]


def test_failures_rank_first_and_the_rest_by_what_they_add(tmp_path):
    def everything(record, random):
        delays_three_in_ten(record, random)
        record.cached_tokens = 0
        hangs(record, random)

    harms = harms_of(run(tmp_path, everything), "m", "harmful")
    codes = [each.finding and each.finding.code for each in harms]
    assert codes == ["more_failures", "costs_more", "slow_minority", None]


def test_arms_that_reached_different_turns_cost_alike_on_the_paired_requests(tmp_path):
    summary = made_up_summary(tmp_path, lambda r: [] if r.arm == "proxy" and r.turn > 1 else None)
    direct, proxy = summary.points
    assert proxy.usd_per_million_tokens > 1.4 * direct.usd_per_million_tokens
    assert proxy.paired == direct.paired
    assert proxy.paired.usd_per_million_tokens.value == proxy.usd_per_million_tokens
    assert (summary.comparisons[0].cost_ratio.value, summary.findings) == (1, [])
