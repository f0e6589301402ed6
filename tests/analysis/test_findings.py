from decimal import Decimal

import pytest
from support.made_up import PRICE, arm, delay, made_up_run, on, setting

from abreast.analysis import findings
from abreast.analysis.findings import harm
from abreast.records import HarnessReport


@pytest.fixture(autouse=True)
def _causes_only(monkeypatch):
    """A planted fault often does harm too, which test_harm.py looks at."""
    rows = [row for row in findings.FINDERS if row.find.__module__ != harm.__name__]
    monkeypatch.setattr(findings, "FINDERS", rows)


def found(summary):
    return {(finding.code, finding.arm) for finding in summary.findings}


def test_a_healthy_run_and_a_merely_slow_hop_raise_nothing(tmp_path):
    assert not made_up_run(tmp_path, on("proxy", lambda record: delay(record, 250))).findings


def test_whole_body_buffering_explains_its_part_of_the_overhead(tmp_path):
    held = setting(ttft_ms=325.0, e2e_ms=325.0, tpot_ms=None, bursts=1)
    summary = made_up_run(tmp_path, on("proxy", held))
    [finding] = summary.findings
    assert (finding.code, finding.arm) == ("buffering", "proxy")
    assert "whole body" in finding.message
    assert "200.0 ms of its 225.0 ms" in finding.message


def test_buffering_is_explained_even_if_the_replies_differ_in_length(tmp_path):
    held = setting(ttft_ms=525.0, e2e_ms=525.0, tpot_ms=None, bursts=1, output_tokens=41)
    assert (
        "400.0 ms of its 425.0 ms" in made_up_run(tmp_path, on("proxy", held)).findings[0].message
    )


@pytest.mark.parametrize("chunks", [21, 3], ids=["events kept", "events merged"])
def test_block_buffering_is_found_and_never_wins_on_tpot(tmp_path, chunks):
    held = setting(ttft_ms=165.0, e2e_ms=305.0, tpot_ms=7.0, bursts=3, chunks=chunks)
    summary = made_up_run(tmp_path, on("proxy", held))
    [finding] = summary.findings
    assert "in blocks" in finding.message
    assert finding.figures["explained_ms"] == 60
    assert summary.comparisons[0].tpot_ms.delta is None
    assert summary.points[1].tpot_ms.p50 is summary.points[1].output_tokens_per_s_per_user is None


def test_a_buffering_baseline_leaves_no_tpot_difference_either(tmp_path):
    held = setting(ttft_ms=200.0, tpot_ms=5.0, bursts=2, longest_stall_ms=100.0)
    summary = made_up_run(tmp_path, on("direct", held))
    assert found(summary) == {("buffering", "direct")}
    assert summary.comparisons[0].tpot_ms.delta is None


def test_buffering_of_only_some_replies_is_named_as_that(tmp_path):
    held = setting(ttft_ms=300.0, tpot_ms=None, bursts=1)
    summary = made_up_run(tmp_path, on("proxy", lambda r: held(r) if r.turn else None))
    assert "holds back most replies whole" in summary.findings[0].message
    assert "24 of 32 replies arrived in one burst" in summary.findings[0].message


@pytest.mark.parametrize(("gap_ms", "codes"), [(30.0, ["buffering"]), (20.0, [])])
def test_events_that_come_in_threes_are_buffering_if_visibly_apart(tmp_path, gap_ms, codes):
    summary = made_up_run(tmp_path, on("proxy", setting(bursts=7, longest_stall_ms=gap_ms)))
    assert [finding.code for finding in summary.findings] == codes


def test_buffering_says_when_the_overhead_that_it_explains_is_noise(tmp_path):
    def held(record):
        record.ttft_ms = record.e2e_ms = (101.0, 400.0, 110.0, 130.0)[record.round]
        record.bursts = 1

    [finding] = made_up_run(tmp_path, on("proxy", held)).findings
    assert "20.0 ms TTFT overhead, which is itself within the noise." in finding.message


def test_an_arm_that_is_not_streamed_is_named_as_that_and_does_not_buffer(tmp_path):
    whole = on("proxy", setting(ttft_ms=305.0, e2e_ms=305.0, chunks=1, bursts=1))
    summary = made_up_run(tmp_path, whole, arms=[arm("direct"), arm("proxy", stream=False)])
    [finding] = summary.findings
    assert (finding.code, finding.figures) == ("unstreamed", {"e2e_overhead_ms": 5})
    assert summary.points[1].tpot_ms.p50 is None


def test_a_baseline_that_is_not_streamed_is_no_measure_of_buffering(tmp_path):
    bunched = on("proxy", setting(bursts=7, longest_stall_ms=30.0))
    summary = made_up_run(tmp_path, bunched, arms=[arm("direct", stream=False), arm("proxy")])
    assert found(summary) == {("unstreamed", "proxy")}


def test_several_tokens_to_a_chunk_are_not_buffering(tmp_path):
    grouped = setting(ttft_ms=110.0, e2e_ms=280.0, chunks=6, bursts=6, longest_stall_ms=40.0)
    assert not made_up_run(tmp_path, on("proxy", grouped)).findings


def test_replies_too_short_to_tell_are_not_buffering(tmp_path):
    short = setting(output_tokens=2, planned_output_tokens=2, chunks=2, bursts=1, tpot_ms=None)
    assert not made_up_run(tmp_path, short).findings


@pytest.mark.parametrize("broken", ["proxy", "direct"])
def test_cache_loss_names_the_arm_and_what_it_costs(tmp_path, broken):
    summary = made_up_run(tmp_path, on(broken, setting(cached_tokens=0)))
    [finding] = summary.findings
    costs = sorted(point.cost_usd for point in summary.points)
    assert (finding.code, finding.arm) == ("cache_loss", broken)
    assert finding.figures == {"lost_tokens": 48_000, "extra_cost_usd": float(costs[1] - costs[0])}
    assert "$0.0864, which makes the bill 2.1 times as high" in finding.message


def test_the_baseline_stays_the_reference_when_another_arm_is_a_hair_better(tmp_path):
    def change(record):
        share = {"direct": 0.99, "faithful": 1, "broken": 0}[record.arm]
        record.cached_tokens = int(record.cached_tokens * share)

    arms = [arm("direct"), arm("faithful"), arm("broken")]
    [finding] = made_up_run(tmp_path, change, arms=arms).findings
    assert "`broken` read 0% of its input from the cache, where `direct` read" in finding.message


def test_a_small_cache_loss_counts_only_if_it_is_steady(tmp_path):
    def steady(record):
        record.cached_tokens = int(record.cached_tokens * 0.9)

    def once(record):
        record.cached_tokens *= (record.round, record.turn) != (0, 3)

    assert found(made_up_run(tmp_path / "a", on("proxy", steady))) == {("cache_loss", "proxy")}
    assert not made_up_run(tmp_path / "b", on("proxy", once)).findings


def test_a_cache_that_no_arm_uses_is_not_blamed_on_the_hop(tmp_path):
    uncached = setting(cached_tokens=0)
    assert found(made_up_run(tmp_path / "a", uncached)) == {("cache_unused", "direct")}
    alone = made_up_run(tmp_path / "b", uncached, arms=[arm("only")], models=[{"name": "m"}])
    assert found(alone) == {("cache_loss", "only")}
    assert alone.findings[0].figures["extra_cost_usd"] is None


def test_reads_that_the_trace_cannot_explain_are_contamination(tmp_path):
    def warm(record):
        record.cached_tokens = record.input_tokens - 1

    assert found(made_up_run(tmp_path, on("proxy", warm))) == {("cache_contamination", "proxy")}


def test_a_chat_templates_few_shared_tokens_are_no_contamination(tmp_path):
    def template(record):
        record.input_tokens += 24
        record.cached_tokens += 24

    assert not made_up_run(tmp_path, template).findings


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (setting(output_tokens=7), "output_length_ignored", "224 tokens against 672"),
        (setting(output_tokens=99), "output_length_ignored", "3,168 tokens against 672"),
        (setting(input_tokens=None, output_tokens=None), "usage_missing", "32 of 32"),
        (setting(cached_tokens=None), "usage_missing", "upper bound"),
        (setting(served_model="other"), "model_substituted", "`other` (32)"),
        (setting(cache_write_tokens=5000), "usage_inconsistent", "than input"),
        (setting(notes=("hidden_reasoning",)), "hidden_reasoning", "32 replies"),
    ],
)
def test_faults_in_replies_are_found_on_their_arm(tmp_path, change, code, words):
    summary = made_up_run(tmp_path, on("proxy", change))
    assert found(summary) == {(code, "proxy")}
    assert words in summary.findings[0].message


def test_prompts_that_grow_on_the_way_are_found(tmp_path):
    def padded(record):
        record.input_tokens += record.input_tokens // 2
        record.cached_tokens += record.cached_tokens // 2

    [finding] = made_up_run(tmp_path, on("proxy", padded)).findings
    assert "120,000 tokens, and 80,000 on the baseline" in finding.message


@pytest.mark.parametrize("name", ["openai/M", "m-2026-01-31", "vendor/big-m", "nickname", None])
def test_other_spellings_of_the_model_are_no_substitution(tmp_path, name):
    model = {"name": "m", "price": PRICE, "aliases": ["nickname"]}
    model["arms"] = {"direct": {"model": "vendor/big-m"}}
    summary = made_up_run(tmp_path, on("proxy", setting(served_model=name)), models=[model])
    assert not summary.findings
    assert summary.points[1].cost_usd == summary.points[0].cost_usd


def test_a_rung_with_queueing_is_marked_and_the_light_one_is_not(tmp_path):
    def queue(record):
        record.in_flight = record.concurrency
        delay(record, {1: 0, 4: 10, 16: 400}[record.concurrency])

    load = {"concurrency": [16, 1, 4], "rounds": 2, "sessions": 16}
    summary = made_up_run(tmp_path, queue, load=load)
    [finding] = summary.findings
    assert (finding.code, finding.concurrency) == ("upstream_saturated", 16)
    assert "500.0 ms, against 100.0 ms at concurrency 1" in finding.message
    assert {c.concurrency: c.upstream_saturated for c in summary.comparisons} == {
        1: False,
        4: False,
        16: True,
    }


def test_queueing_is_seen_without_a_lighter_rung(tmp_path):
    def queue(record):
        record.in_flight = 1 if (record.turn, record.stream) == (0, "trace0") else 16
        delay(record, 30 * (record.in_flight - 1))

    load = {"concurrency": [16, 17], "rounds": 2, "sessions": 17}
    raised = made_up_run(tmp_path, queue, load=load).findings
    assert [(f.code, f.concurrency) for f in raised] == [
        ("upstream_saturated", 16),
        ("upstream_saturated", 17),
    ]


def test_small_prompts_in_quiet_moments_do_not_make_the_rest_look_queued(tmp_path):
    def change(record):
        record.in_flight = 1 if (record.turn, record.stream) == (0, "trace0") else 16
        delay(record, record.input_tokens / 5)

    load = {"concurrency": [16], "rounds": 8, "sessions": 16}
    assert not made_up_run(tmp_path, change, load=load).findings


def test_a_fault_is_reported_at_every_rung_that_shows_it(tmp_path):
    def change(record):
        if record.concurrency == 2 or record.round + record.turn == 0:
            record.served_model = "other"

    load = {"concurrency": [1, 2], "rounds": 4, "sessions": 2}
    raised = made_up_run(tmp_path, on("proxy", change), load=load).findings
    assert [(f.concurrency, f.figures["requests"]) for f in raised] == [(1, 2), (2, 32)]
    assert "model_substituted, m, concurrency 2" in (tmp_path / "report.md").read_text()


def test_buffering_that_the_baseline_shares_is_not_laid_on_the_hop(tmp_path):
    direct, proxy = made_up_run(tmp_path, setting(ttft_ms=300.0, tpot_ms=None, bursts=1)).findings
    assert ("baseline does too" in direct.message, "baseline does too" in proxy.message) == (
        False,
        True,
    )


def test_one_visible_token_after_hidden_reasoning_is_not_buffering(tmp_path):
    thought = setting(reasoning_tokens=20, notes=("hidden_reasoning",), chunks=1, bursts=1)
    assert {f.code for f in made_up_run(tmp_path, thought).findings} == {"hidden_reasoning"}


def test_larger_prompts_at_a_higher_rung_do_not_pass_for_queueing(tmp_path):
    def change(record):
        record.in_flight = record.concurrency
        delay(record, 300 * record.turn)
        return [] if record.concurrency == 1 and record.turn > 1 else None

    load = {"concurrency": [1, 4], "rounds": 2, "sessions": 4}
    assert not made_up_run(tmp_path, change, load=load, turns=8).findings


def test_a_busy_client_says_so(tmp_path):
    summary = made_up_run(tmp_path, report={"loop_lag_p90_ms": 12.0, "cpu_share": 0.5})
    assert found(summary) == {("client_saturated", "direct"), ("client_saturated", "proxy")}


@pytest.mark.parametrize(("ttft_ms", "hinted"), [(42.0, True), (325.0, False)])
def test_a_reply_held_until_a_delayed_ack_names_that_cause_too(tmp_path, ttft_ms, hinted):
    held = setting(ttft_ms=ttft_ms, e2e_ms=ttft_ms, tpot_ms=None, bursts=1)
    [finding] = made_up_run(tmp_path, on("proxy", held)).findings
    assert ("TCP_NODELAY" in finding.next_step) == hinted


def test_requests_that_the_harness_kept_no_record_of_are_a_finding(tmp_path):
    harness = HarnessReport(version="1.0.12", context_overflows=2, unrecorded_requests=0)
    summary = made_up_run(tmp_path, report={"harness": harness}, load={"rounds": 1, "sessions": 9})
    assert found(summary) == {("unrecorded_requests", "direct"), ("unrecorded_requests", "proxy")}
    assert "2 ended in a context overflow." in summary.findings[0].message


def test_a_lost_discount_is_worked_out_over_the_replies_that_count_their_input(tmp_path):
    def change(record):
        if record.turn == 1:
            record.input_tokens = None

    full_rate = {"input_tokens": 20_000, "output_tokens": 168, "cost_usd": Decimal("0.04168")}
    summary = made_up_run(tmp_path, change, arms=[arm("only")], report={"metered": full_rate})
    [lost] = [finding for finding in summary.findings if finding.code == "cache_discount_lost"]
    assert lost.figures == {"lost_tokens": 40_000, "extra_cost_usd": 0.072}


def test_a_rungs_ledger_speaks_for_that_rung_only(tmp_path):
    full_rate = {"input_tokens": 20_000, "output_tokens": 168, "cost_usd": Decimal("0.04168")}
    load = {"concurrency": [1, 2], "rounds": 2, "sessions": 2}
    summary = made_up_run(tmp_path, arms=[arm("only")], load=load, report={"metered": full_rate})
    assert [f.concurrency for f in summary.findings if f.code == "cache_discount_lost"] == [1, 2]
