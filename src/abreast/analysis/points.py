"""The figures of one point."""

from collections.abc import Mapping

import numpy as np

from abreast.analysis.harness import harness_of, relay_of
from abreast.analysis.statistics import by_round, distribution, known, ratio, tidy, total
from abreast.analysis.summary import Distribution, Point
from abreast.analysis.table import PointData, Requests
from abreast.records import ArmRound


def round_lengths_s(
    measured: Requests, finished: Mapping[int, ArmRound], round_s: float | None
) -> dict[int, float]:
    """Return each round's wall time: its planned length, or up to its last reply if that is later.

    Waiting for a request that was then cut off does not count, since its tokens do not either.
    """
    ends = np.where(
        measured.cut_off == 1, measured.sent_s, measured.sent_s + measured.total_ms / 1e3
    )
    lengths = by_round(ends, measured.round, np.max)
    return lengths | {r: max(lengths.get(r, 0.0), round_s or 0.0) for r in finished}


def describe_point(
    data: PointData,
    rung: list[PointData],
    finished: Mapping[int, ArmRound],
    round_s: float | None,
    *,
    no_tpot: bool,
) -> Point:
    """Summarise a point. `finished` holds this arm's reports of the finished rounds."""
    measured, good, spend = data.measured, data.measured.succeeded(), data.tally.spend()
    measured_s = sum(round_lengths_s(measured, finished, round_s).values())
    tpot = Distribution() if no_tpot else distribution(good.tpot_ms)
    sessions = tidy((1 / known(measured.session_requests)).sum())
    cost = None if spend.cost_usd is None or not len(measured) else spend.cost_usd
    usd = None if cost is None else float(cost)
    tokens = (spend.input_tokens or 0) + (spend.output_tokens or 0)
    reports = finished.values()
    per_session, from_parts = _usd_per_session(good, rung) if usd is not None else (None, False)
    return Point(
        **data.key._asdict(),
        rounds=len(finished),
        measured_s=tidy(measured_s),
        sessions=sessions if sessions or not len(measured) else None,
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
        input_tokens=spend.input_tokens if len(measured) else None,
        cached_tokens=total(good.cached_tokens),
        output_tokens=spend.output_tokens if len(measured) else None,
        cache_read_share=ratio(total(good.cached_tokens), total(good.input_tokens)),
        cache_allowed_share=ratio(total(good.cacheable_tokens), total(good.planned_input_tokens)),
        requests_without_usage=spend.requests_without_usage,
        cost_usd=cost,
        cost_is_upper_bound=data.tally.cost_is_upper_bound,
        usd_per_million_tokens=ratio(usd, tokens / 1e6),
        usd_per_session=per_session,
        usd_per_session_is_estimate=from_parts,
        claimed_cost_usd=data.tally.claimed_usd,
        throttled_s=tidy(sum(report.throttled_s for report in reports)),
        loop_lag_p90_ms=_worst([report.loop_lag_p90_ms for report in reports]),
        cpu_share=_worst([report.cpu_share for report in reports]),
        send_lag_ms=distribution(good.send_lag_ms()),
        clock_lag_ms=distribution(good.clock_lag_ms),
        harness=harness_of(reports, measured),
        relay=relay_of(data),
    )


def _usd_per_session(good: Requests, rung: list[PointData]) -> tuple[float | None, bool]:
    """Return the cost of a session, and whether it was scaled up from parts of sessions.

    Later turns cost more, so an arm that reached fewer would look cheaper on its own requests.
    """
    identities, common = good.identities(), np.ones(len(good), dtype=bool)
    for other in rung:
        if (succeeded := other.measured.ok == 1).any():
            common &= np.isin(identities, other.measured.identities()[succeeded])
    sessions = tidy((1 / known(good.session_requests[common])).sum())
    begun = len(np.unique((good.session + 1j * good.round)[common]))
    return ratio(float(good.cost_usd[common].sum()), sessions), 0 < sessions < begun


def _lane_seconds(measured: Requests) -> float:
    """Add up each lane's time from its first request to its last reply, in each round."""
    lanes, lane_of = np.unique(measured.lane + 1j * measured.round, return_inverse=True)
    firsts, lasts = np.full(len(lanes), np.inf), np.zeros(len(lanes))
    np.minimum.at(firsts, lane_of, measured.sent_s)
    np.maximum.at(lasts, lane_of, measured.sent_s + measured.total_ms / 1e3)
    return float((lasts - firsts).sum())


def _worst(values: list[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
