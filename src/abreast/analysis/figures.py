"""The figures of each point and comparison, from a rung's records and facts."""

import itertools
from collections.abc import Iterable

import numpy as np

from abreast.analysis.arranged import Analysis, PointData
from abreast.analysis.facts import ArmFacts, RungFacts
from abreast.analysis.mix import with_mix
from abreast.analysis.rewards import with_reward_differences, with_rewards
from abreast.analysis.routing import with_routing
from abreast.analysis.statistics import (
    add_up,
    by_round,
    difference,
    distribution,
    known,
    ratio,
    tidy,
    total,
)
from abreast.analysis.summary import Comparison, Difference, Distribution, Point, PromptSize, Relay
from abreast.analysis.table import Pairs, Requests
from abreast.analysis.view import ArmView, RungView
from abreast.records import ArmRound, HarnessReport

PROMPT_SIZE_EDGES = (0, 256, 1024, 4096, 16384, 65536, 262144, None)


def figures_of(facts: RungFacts, analysis: Analysis) -> RungView:
    """Work out every figure of a rung."""
    rung, subjects = [arm.data for arm in facts.arms], analysis.subjects
    arms = []
    for arm in facts.arms:
        data, pairs = arm.data, arm.pairs
        point = with_routing(_point(arm, rung, analysis.run.recipe.load.round_s), data, analysis)
        comparison = None if pairs is None else _comparison(arm, pairs, facts)
        if subjects:
            point = with_rewards(point, data, rung, subjects)
            comparison = comparison and with_reward_differences(comparison, rung[0], data, subjects)
        arms.append(ArmView(point, comparison, pairs, arm.buffering, data))
    if subjects:
        arms = [with_mix(arm, arms) for arm in arms]
    routes = list(analysis.routes.values())
    return RungView(arms, bool(subjects), facts.queueing, routes, facts.ledgers)


def round_lengths_s(data: PointData, round_s: float | None) -> dict[int, float]:
    """Return each round's wall time: its planned length, or up to its last reply if that is later.

    Waiting for a request that was then cut off does not count, since its tokens do not either.
    """
    measured = data.measured
    ends = np.where(measured.cut_off == 1, measured.sent_s, measured.ended_s)
    lengths = by_round(ends, measured.round, np.max)
    return lengths | {r: max(lengths.get(r, 0.0), round_s or 0.0) for r in data.finished}


def _point(facts: ArmFacts, rung: list[PointData], round_s: float | None) -> Point:
    data, reports = facts.data, facts.data.finished.values()
    measured, good, spend = data.measured, data.measured.succeeded(), data.tally.spend()
    measured_s = sum(round_lengths_s(data, round_s).values())
    tpot = distribution(good.tpot_ms) if facts.has_tpot else Distribution()
    sessions = tidy((1 / known(measured.session_requests)).sum())
    cost = spend.cost_usd if measured else None
    usd = None if cost is None else float(cost)
    tokens = (spend.input_tokens or 0) + (spend.output_tokens or 0)
    per_session, from_parts = _usd_per_session(good, rung) if usd is not None else (None, False)
    return Point(
        **data.key._asdict(),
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
        ttft_ms=distribution(good.ttft_ms),
        tpot_ms=tpot,
        e2e_ms=distribution(good.e2e_ms),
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
        cost_is_upper_bound=facts.cost_is_upper_bound,
        usd_per_million_tokens=ratio(usd, tokens / 1e6),
        usd_per_session=per_session,
        usd_per_session_is_estimate=from_parts,
        claimed_cost_usd=data.tally.claimed_usd,
        throttled_s=tidy(sum(report.throttled_s for report in reports)),
        loop_lag_p90_ms=_worst([report.loop_lag_p90_ms for report in reports]),
        cpu_share=_worst([report.cpu_share for report in reports]),
        send_lag_ms=distribution(good.send_lag_ms),
        clock_lag_ms=distribution(good.clock_lag_ms),
        harness=harness_of(reports, measured),
        relay=_relay(measured),
    )


def _usd_per_session(good: Requests, rung: list[PointData]) -> tuple[float | None, bool]:
    """Return the cost of a session, and whether it was scaled up from parts of sessions.

    Later turns cost more, so an arm that reached fewer would look cheaper on its own requests.
    """
    identities, common = good.identities(), np.ones(len(good), dtype=bool)
    for other in rung:
        if theirs := other.measured.succeeded():
            common &= np.isin(identities, theirs.identities())
    sessions = tidy((1 / known(good.session_requests[common])).sum())
    begun = len(np.unique((good.session + 1j * good.round)[common]))
    return ratio(float(good.cost_usd[common].sum()), sessions), 0 < sessions < begun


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
    return HarnessReport(
        version=rounds[0].version,
        scenario=rounds[0].scenario,
        submission_valid=False if False in verdicts else None if None in verdicts else True,
        invalid_reasons=sorted({reason for each in rounds for reason in each.invalid_reasons}),
        official_corpus=all(each.official_corpus for each in rounds),
        context_overflows=add_up((each.context_overflows for each in rounds), 0),
        unrecorded_requests=add_up((each.unrecorded_requests for each in rounds), 0),
        cut_off_on_pace=_cut_off_on_pace(measured) if measured else 0,
        output_tokens_per_s=_mean([each.output_tokens_per_s for each in rounds]),
        theoretical_cache_hit_rate=_mean([each.theoretical_cache_hit_rate for each in rounds]),
    )


def _cut_off_on_pace(measured: Requests) -> int:
    """Count the cut-off replies that were merely long: the slowest good pace would not be done."""
    good = measured.succeeded()
    ttft_ms, tpot_ms = (known(times).max(initial=0) for times in (good.ttft_ms, good.tpot_ms))
    due_ms = ttft_ms + measured.planned_output_tokens * tpot_ms
    return int(((measured.cut_off == 1) & (measured.total_ms < due_ms)).sum())


def _mean(values: list[float | None]) -> float | None:
    return ratio(add_up(values, 0.0), len(values))


def _relay(measured: Requests) -> Relay | None:
    if not (added := distribution(measured.relay_ms)).count:
        return None
    return Relay(added_ms=added, slot_wait_ms=distribution(measured.throttled_ms))


def _worst(values: list[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _comparison(arm: ArmFacts, pairs: Pairs, rung: RungFacts) -> Comparison:
    baseline, rounds, sizes = rung.arms[0], pairs.arm.round, pairs.arm.planned_input_tokens
    ttft, e2e, tpot, cost = map(pairs.deltas, ("ttft_ms", "e2e_ms", "tpot_ms", "cost_usd"))
    hop_ttft, hop_e2e = (difference(pairs.deltas(m), rounds) for m in ("hop_ttft_ms", "hop_e2e_ms"))
    by_prompt_size = [
        PromptSize(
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
    return Comparison(
        **arm.data.key._asdict(),
        baseline=baseline.data.key.arm,
        pairs=len(pairs),
        failed_pairs=pairs.failed,
        unmatched=pairs.unmatched,
        upstream_saturated=rung.queueing is not None,
        ttft_ms=difference(ttft, rounds),
        tpot_ms=difference(tpot, rounds) if baseline.has_tpot and arm.has_tpot else Difference(),
        e2e_ms=difference(e2e, rounds),
        cost_usd=Difference() if bounded else difference(cost, rounds, np.mean),
        by_prompt_size=by_prompt_size,
        hop_ttft_ms=hop_ttft if hop_ttft.pairs else None,
        hop_e2e_ms=hop_e2e if hop_e2e.pairs else None,
        counterbalanced=len(arm.data.finished) > 1,
    )
