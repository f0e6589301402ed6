"""The figures of each point and comparison, from a rung's records and facts."""

import itertools
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from abreast.analysis import ratios, summary
from abreast.analysis import statistics as stats
from abreast.analysis.arranged import Analysis
from abreast.analysis.buffering import buffering_of
from abreast.analysis.facts import RungFacts
from abreast.analysis.hop import with_hop
from abreast.analysis.ledgers import covers
from abreast.analysis.point_data import PointData
from abreast.analysis.projection import with_months
from abreast.analysis.rewards import with_rewards
from abreast.analysis.routing import with_routing
from abreast.analysis.sessions import with_sessions
from abreast.analysis.statistics import add_up, difference, distribution, known, ratio, tidy, total
from abreast.analysis.summary import Comparison, Difference, Distribution, Point
from abreast.analysis.table import Pairs, Requests, answered_by_all, key_of, pair
from abreast.analysis.view import ArmView, RungView
from abreast.records import ArmRound, HarnessReport

PROMPT_SIZE_EDGES = (0, 256, 1024, 4096, 16384, 65536, 262144, None)


def figures_of(rung: RungFacts, analysis: Analysis, lightest: RungView | None = None) -> RungView:
    """Work out every figure of a rung."""
    baseline, subjects = rung.arms[0], analysis.subjects
    arms: list[ArmView] = []
    round_s = analysis.run.recipe.load.round_s
    commons = answered_by_all(
        [data.waited for data in rung.arms], [*map(analysis.has_say, rung.arms)]
    )
    for data, common in zip(rung.arms, commons, strict=True):
        pairs = None if data is baseline else pair(baseline.measured, data.measured)
        # Two models pace their tokens differently, so only a replay's pairs can show buffering.
        buffering = buffering_of(data, None if subjects or not baseline.route.arm.stream else pairs)
        point = with_routing(_point(data, rung, round_s, buffers=bool(buffering)), data, analysis)
        intervals = ratios.intervals_of(point, data.measured, round_lengths_s(data, round_s))
        point = replace(point, intervals=intervals, paired=ratios.paired_figures(point, common))
        comparison = None if pairs is None else _comparison(point, arms[0].point, pairs, rung)
        arms.append(ArmView(point, comparison, pairs, buffering, common, data))
    if subjects:
        arms = [with_rewards(arm, arms, subjects) for arm in arms]
    else:
        arms = with_sessions(arms, analysis)
    arms = with_months(arms, analysis.run)
    routes, prices = [*analysis.routes.values()], analysis.run.prices
    return RungView(arms, bool(subjects), rung.queueing, routes, rung.ledgers, prices, lightest)


def round_lengths_s(data: PointData, round_s: float | None) -> dict[int, float]:
    """Return each round's wall time: its planned length, or up to its last reply if that is later.

    Waiting for a request that was then cut off does not count, since its tokens do not either.
    """
    measured = data.measured
    ends = np.where(measured.cut_off == 1, measured.sent_s, measured.ended_s)
    lengths = stats.by_round(ends, measured.round, np.max)
    return lengths | {r: max(lengths.get(r, 0.0), round_s or 0.0) for r in data.finished}


def _point(data: PointData, rung: RungFacts, round_s: float | None, *, buffers: bool) -> Point:
    measured, good, spend = data.measured, data.measured.succeeded(), data.tally.spend()
    reports, measured_s = data.finished.values(), sum(round_lengths_s(data, round_s).values())
    # Where one arm shows hidden reasoning, one that drops the count divides by too many tokens.
    hides = any(other.notes["hidden_reasoning"] for other in rung.arms)
    uncounted = hides and np.isnan(measured.reasoning_tokens).all()
    has_tpot = data.route.arm.stream and not (buffers or uncounted)
    tpot = distribution(good.tpot_ms) if has_tpot else Distribution()
    # What a meter really charged is no mere bound.
    confirmed = any(check.confirms_cost for check in rung.ledgers if covers(check, data.key))
    sessions = tidy((1 / known(measured.session_requests)).sum())
    cost = spend.cost_usd if measured else None
    usd = None if cost is None else float(cost)
    tokens = (spend.input_tokens or 0) + (spend.output_tokens or 0)
    used = {round_: each.resources for round_, each in data.finished.items() if each.resources}
    gauged = int(np.isin(measured.round, [*used]).sum())
    relay, waited = None, data.waited.succeeded()
    if (added := distribution(measured.relay_ms)).count:
        relay = summary.Relay(added_ms=added, slot_wait_ms=distribution(measured.throttled_ms))
    return Point(
        **data.key._asdict(),
        rate=data.rate,
        rounds=len(reports),
        measured_s=tidy(measured_s),
        sessions=sessions if sessions or not measured else None,
        requests=len(measured),
        failed=len(measured) - len(good),
        error_rate=ratio(len(measured) - len(good), len(measured)),
        errors=dict(data.errors.most_common()),
        error_examples=data.error_examples,
        abandoned_turns=sum(report.abandoned_turns for report in reports),
        failed_priming=data.failed_priming,
        playing_lanes=None if round_s else ratio(_lane_seconds(measured), measured_s),
        served_models=dict(data.served_models.most_common()),
        ttft_ms=distribution(waited.ttft_ms),
        tpot_ms=tpot,
        e2e_ms=distribution(waited.e2e_ms),
        longest_stall_ms=distribution(good.longest_stall_ms),
        output_tokens_per_s=ratio(total(good.output_tokens), measured_s),
        output_tokens_per_s_per_user=ratio(1000, tpot.p50),
        input_tokens=spend.input_tokens if measured else None,
        cached_tokens=total(good.cached_tokens),
        output_tokens=spend.output_tokens if measured else None,
        cache_read_share=ratio(total(good.cached_tokens), total(good.input_tokens)),
        cache_allowed_share=ratio(total(good.cacheable_tokens), total(good.planned_input_tokens)),
        requests_without_usage=spend.requests_without_usage,
        cost_usd=cost,
        cost_is_upper_bound=data.tally.cost_is_upper_bound and not confirmed,
        usd_per_million_tokens=ratio(usd, tokens / 1e6),
        usd_per_session=None,  # see `with_sessions`
        usd_per_session_is_estimate=False,
        claimed_cost_usd=data.tally.claimed_usd,
        throttled_s=tidy(sum(report.throttled_s for report in reports)),
        loop_lag_p90_ms=_worst([report.loop_lag_p90_ms for report in reports]),
        cpu_share=_worst([report.cpu_share for report in reports]),
        send_lag_ms=distribution(good.send_lag_ms),
        clock_lag_ms=distribution(good.clock_lag_ms),
        harness=harness_of(reports, measured),
        relay=relay,
        cpu_ms_per_request=ratio(1000 * sum(each.cpu_s for each in used.values()), gauged),
        peak_memory_mib=_worst([tidy(each.peak_memory_bytes / 2**20) for each in used.values()]),
        tap=data.tap.counts() if data.tap else None,
        open_loop=_open_loop(data) if data.rate else None,
    )


def _open_loop(data: PointData) -> summary.OpenLoop:
    measured, corpus = data.measured, data.dataset.totals.get(data.key.model)
    played = int(np.isin(measured.round, [*data.finished]).sum())
    sessions = played * corpus.traces / corpus.requests if corpus else None
    return summary.OpenLoop(
        late_ms=distribution(np.maximum(0.0, measured.sent_s - measured.due_s) * 1000),
        sent_ttft_ms=distribution(measured.succeeded().ttft_ms),
        unsent=sum(report.unsent for report in data.finished.values()),
        played_rate=ratio(sessions, len(data.finished) * (data.round_s or 0)),
    )


def _lane_seconds(measured: Requests) -> float:
    """Add up each lane's time from its first request to its last reply, in each round."""
    lanes, lane_of = np.unique(measured.lane + 1j * measured.round, return_inverse=True)
    firsts, lasts = np.full(len(lanes), np.inf), np.zeros(len(lanes))
    np.minimum.at(firsts, lane_of, measured.sent_s)
    np.maximum.at(lasts, lane_of, measured.ended_s)
    return float((lasts - firsts).sum())


def harness_of(
    reports: Iterable[ArmRound], measured: Requests | None = None
) -> HarnessReport | None:
    """Return the official harness's reports on a point as one: valid only if every round is."""
    rounds = [report.harness for report in reports if report.harness]
    if not rounds:
        return None
    verdicts = {each.submission_valid for each in rounds}
    rates = np.array([each.output_tokens_per_s for each in rounds], float)
    hit_rates = np.array([each.theoretical_cache_hit_rate for each in rounds], float)
    return HarnessReport(
        version=rounds[0].version,
        scenario=rounds[0].scenario,
        submission_valid=False if False in verdicts else None if None in verdicts else True,
        invalid_reasons=sorted({reason for each in rounds for reason in each.invalid_reasons}),
        official_corpus=all(each.official_corpus for each in rounds),
        context_overflows=add_up((each.context_overflows for each in rounds), 0),
        unrecorded_requests=add_up((each.unrecorded_requests for each in rounds), 0),
        cut_off_on_pace=int(measured.cut_off_on_pace.sum()) if measured else 0,
        output_tokens_per_s=stats.mean(rates),
        theoretical_cache_hit_rate=stats.mean(hit_rates),
    )


def _worst(values: list[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _comparison(arm: Point, baseline: Point, pairs: Pairs, rung: RungFacts) -> Comparison:
    rounds, sizes = pairs.arm.round, pairs.arm.planned_input_tokens
    ttft, e2e, tpot, cost = map(pairs.deltas, ("ttft_ms", "e2e_ms", "tpot_ms", "cost_usd"))
    by_prompt_size = [
        summary.PromptSize(
            from_tokens=low,
            to_tokens=high,
            ttft_ms=difference(ttft[inside], rounds[inside]),
            e2e_ms=difference(e2e[inside], rounds[inside]),
        )
        for low, high in itertools.pairwise(PROMPT_SIZE_EDGES)
        if low is not None and (inside := (sizes >= low) & (sizes < (high or np.inf))).any()
    ]
    # Subtracting a bound, or from one, would invent a difference in cost.
    bounded = baseline.cost_is_upper_bound or arm.cost_is_upper_bound
    has_tpot = baseline.tpot_ms.count and arm.tpot_ms.count
    comparison = Comparison(
        **key_of(arm)._asdict(),
        rate=arm.rate,
        baseline=baseline.arm,
        pairs=len(pairs),
        failed_pairs=pairs.failed,
        unmatched=pairs.unmatched,
        upstream_saturated=rung.queueing is not None,
        ttft_ms=difference(ttft, rounds),
        tpot_ms=difference(tpot, rounds) if has_tpot else Difference(),
        e2e_ms=difference(e2e, rounds),
        cost_usd=Difference() if bounded else difference(cost, rounds, np.mean),
        by_prompt_size=by_prompt_size,
        counterbalanced=arm.rounds > 1,
        cost_ratio=ratios.cost_ratio(arm, baseline, pairs),
        error_rate=ratios.added_error_rate(pairs),
    )
    return with_hop(comparison, pairs, tapped=arm.tap is not None)
