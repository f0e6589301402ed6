import copy
from decimal import Decimal

import pytest
from support.made_up import PRICE, delay, fail, made_up_run, on, setting


def test_a_points_figures_follow_from_its_records(tmp_path):
    point = made_up_run(tmp_path).points[0]
    # 4 rounds of 2 sessions, each with 10,000 input tokens (6,000 cached) and 84 output tokens.
    assert (point.requests, point.failed, point.sessions, point.measured_s) == (32, 0, 8, 8.0)
    assert (point.ttft_ms.p50, point.tpot_ms.p50, point.e2e_ms.p50) == (100, 10, 300)
    assert (point.output_tokens_per_s, point.output_tokens_per_s_per_user) == (84, 100)
    assert point.cache_read_share == point.cache_allowed_share == 0.6
    assert point.cost_usd == 8 * Decimal("0.01004")
    assert (point.usd_per_session, point.usd_per_session_is_estimate) == (0.01004, False)
    assert point.usd_per_million_tokens == pytest.approx(0.01004 / 10_084 * 1e6)


def test_warm_up_is_in_no_figure_and_its_spend_stands_apart(tmp_path):
    def add_priming(record):
        priming = copy.copy(record)
        priming.phase, priming.ttft_ms = "warmup", 9999.0
        return [priming, record]

    summary = made_up_run(tmp_path, on("proxy", add_priming))
    assert summary.points[1].ttft_ms.mean == 100
    assert summary.points[1].cost_usd == summary.warmup.cost_usd == Decimal("0.08032")
    assert (summary.warmup.requests, summary.verdict) == (32, "pass")


def test_overhead_is_the_median_of_differences_not_a_difference_of_medians(tmp_path):
    latencies = {"direct": [10, 100, 1000], "proxy": [300, 101, 1002]}

    def change(record):
        record.ttft_ms = latencies[record.arm][record.turn]

    ttft = made_up_run(tmp_path, change, turns=3).comparisons[0].ttft_ms
    assert ttft.delta == 2  # the medians differ by 200
    assert (ttft.mean_delta, ttft.p90_delta) == (pytest.approx(293 / 3), 290)


def test_failed_and_unmatched_requests_stand_beside_the_pairs(tmp_path):
    def change(record):
        if record.turn == 3:
            return []
        return fail(record) if (record.turn, record.round) == (2, 0) else delay(record, 7)

    summary = made_up_run(tmp_path, on("proxy", change))
    found = summary.comparisons[0]
    assert (found.pairs, found.failed_pairs, found.unmatched) == (22, 2, 8)
    assert found.ttft_ms.delta == 7
    assert summary.points[1].errors == {"http_500": 2}
    assert summary.points[1].sessions == 6


def test_overhead_is_split_by_planned_prompt_size(tmp_path):
    summary = made_up_run(tmp_path, on("proxy", lambda r: delay(r, r.input_tokens / 1000)), turns=5)
    sizes = summary.comparisons[0].by_prompt_size
    found = [(s.from_tokens, s.to_tokens, s.ttft_ms.pairs, s.ttft_ms.delta) for s in sizes]
    assert found == [(256, 1024, 8, 1), (1024, 4096, 24, 3), (4096, 16384, 8, 5)]


def test_a_route_that_cuts_replies_short_does_not_win_end_to_end(tmp_path):
    summary = made_up_run(tmp_path, on("proxy", setting(output_tokens=5, e2e_ms=140.0)))
    assert summary.comparisons[0].e2e_ms.delta is None
    assert summary.comparisons[0].ttft_ms.pairs == 32


def test_a_timed_round_counts_its_full_length_and_the_grace_that_it_used(tmp_path):
    def change(record):
        if (record.round, record.turn) == (0, 3):
            record.total_ms = 10_500.0  # ends at 12 s
        if (record.round, record.turn) == (1, 3):
            fail(record, "cut_off: still running")
            record.total_ms = 38_500.0

    point = made_up_run(tmp_path, change, load={"rounds": 3, "duration_s": 30}).points[0]
    assert point.measured_s == 32
    assert point.output_tokens_per_s == 22 * 21 / 32


def test_one_reply_without_usage_makes_totals_unknown_rather_than_low(tmp_path):
    def change(record):
        if (record.round, record.turn) == (0, 0):
            record.input_tokens = record.cached_tokens = record.output_tokens = None

    point = made_up_run(tmp_path, change).points[0]
    assert point.cost_usd is point.output_tokens_per_s is point.input_tokens is None
    assert point.usd_per_session is point.usd_per_million_tokens is point.cache_read_share is None


def test_a_model_without_a_price_is_not_free(tmp_path):
    summary = made_up_run(tmp_path, models=[{"name": "m"}])
    assert summary.points[0].cost_usd is summary.comparisons[0].cost_usd.delta is None
    assert summary.points[0].input_tokens == 80_000


def test_a_point_where_everything_failed_has_no_cost_of_zero(tmp_path):
    point = made_up_run(tmp_path, on("proxy", fail)).points[1]
    assert (point.cost_usd, point.output_tokens_per_s, point.error_rate) == (None, None, 1)


def test_unreported_cache_reads_bound_the_cost_and_are_no_difference_in_it(tmp_path):
    summary = made_up_run(tmp_path, on("proxy", setting(cached_tokens=None)))
    point = summary.points[1]
    assert (point.cost_usd, point.cost_is_upper_bound) == (8 * Decimal("0.02084"), True)
    assert point.cache_read_share is summary.comparisons[0].cost_usd.delta is None


def test_the_cost_difference_is_a_mean(tmp_path):
    dearer = {"name": "m", "price": PRICE, "arms": {"proxy": {"price": PRICE | {"output": 20}}}}
    assert made_up_run(tmp_path, models=[dearer]).comparisons[0].cost_usd.delta == 0.00021


def test_two_bounds_are_no_difference_in_cost(tmp_path):
    def change(record):
        if record.arm == "proxy" or not record.cached_tokens:
            record.cached_tokens = None

    assert made_up_run(tmp_path, change).comparisons[0].cost_usd.delta is None


def test_a_route_that_cuts_replies_and_hides_its_usage_does_not_win_either(tmp_path):
    cut = setting(output_tokens=None, chunks=5, bursts=5, e2e_ms=140.0)
    assert made_up_run(tmp_path, on("proxy", cut)).comparisons[0].e2e_ms.delta is None
    assert "0 of 32 pairs whose replies are equally long" in (tmp_path / "report.md").read_text()


def test_replies_without_a_token_are_no_pairs_and_complete_nothing(tmp_path):
    empty = setting(ttft_ms=None, tpot_ms=None, e2e_ms=None, output_tokens=0, chunks=0, bursts=0)
    summary = made_up_run(tmp_path, on("proxy", empty))
    assert (summary.comparisons[0].pairs, summary.comparisons[0].failed_pairs) == (0, 32)
    assert summary.reasons == ["nothing_completed"]


def test_idle_lanes_failed_priming_and_a_stall_are_remarked_on(tmp_path):
    def change(record):
        record.lane, record.longest_stall_ms = int(record.stream[-1]), 190.0
        if record.turn == 0:
            record.phase = "warmup"
            fail(record)

    load = {"concurrency": [4], "rounds": 2, "sessions": 4}
    summary = made_up_run(tmp_path, change, load=load)
    assert (summary.points[0].playing_lanes, summary.warmup.failed) == (1.5, 8)
    for words in (
        "only 1.50 lanes",
        "4 priming requests failed",
        "stall inside a reply was 190 ms",
    ):
        assert words in (tmp_path / "report.md").read_text()


def test_an_arm_that_drops_the_count_of_hidden_reasoning_does_not_win_on_tpot(tmp_path):
    def change(record):
        record.output_tokens = record.planned_output_tokens = 201
        if record.arm == "direct":
            record.reasoning_tokens, record.notes = 180, ("hidden_reasoning",)
        else:
            record.tpot_ms = 1.0

    summary = made_up_run(tmp_path, change)
    assert [point.tpot_ms.p50 for point in summary.points] == [10, None]
    assert summary.comparisons[0].tpot_ms.delta is None
