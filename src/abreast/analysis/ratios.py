"""Throughput, cache share, cost and failures with their intervals, alone and side by side."""

import math

import numpy as np

from abreast.analysis import statistics as stats
from abreast.analysis.statistics import Floats, distribution, ratio, ratio_interval, total
from abreast.analysis.summary import Estimate, Interval, Intervals, Paired, Point
from abreast.analysis.table import Pairs, Requests


def intervals_of(point: Point, measured: Requests, seconds: dict[int, float]) -> Intervals:
    """Return the intervals of a point's own ratios. `seconds` are its rounds' lengths."""
    good = measured.succeeded()
    return Intervals(
        output_tokens_per_s=_throughput(good, seconds),
        cache_read_share=_cache_share(point, good),
        usd_per_million_tokens=_usd_per_million(point, measured),
    )


def paired_figures(point: Point, common: Requests) -> Paired:
    """Return a point's figures over the requests that every arm answered."""
    tpot_ms = stats.median(common.tpot_ms) if point.tpot_ms.count else None
    allowed = ratio(total(common.cacheable_tokens), total(common.planned_input_tokens))
    seconds = stats.by_round(common.ended_s, common.round, np.max)
    return Paired(
        requests=len(common),
        ttft_ms=distribution(common.ttft_ms),
        e2e_ms=distribution(common.e2e_ms),
        output_tokens_per_s=_throughput(common, seconds),
        output_tokens_per_s_per_user=ratio(1000, tpot_ms),
        cache_read_share=_cache_share(point, common),
        cache_allowed_share=allowed,
        usd_per_million_tokens=_usd_per_million(point, common),
    )


def bills(point: Point, requests: Requests) -> Floats:
    """Return what each request cost, with an even share of the arm's classifier."""
    return bills_or_bounds(point, requests) * (np.nan if point.cost_is_upper_bound else 1)


def bills_or_bounds(point: Point, requests: Requests) -> Floats:
    """Return the same, even where the point's cost is only an upper bound."""
    classifier_usd = point.routing.classifier_cost_usd if point.routing else 0
    if point.cost_usd is None or classifier_usd is None:
        return np.full(len(requests), np.nan)
    return requests.cost_usd + float(classifier_usd) / point.requests


def cost_ratio(arm: Point, baseline: Point, pairs: Pairs) -> Interval:
    """Return an arm's bill for the pairs over the baseline's."""
    ours, theirs = bills(arm, pairs.arm), bills(baseline, pairs.baseline)
    return _within(ratio_interval(ours, theirs, pairs.arm.round))


def added_error_rate(pairs: Pairs) -> Estimate:
    """Return how much more often an arm left a request unanswered than the baseline did."""
    theirs, ours = pairs.sent
    return stats.share_estimate(1.0 * theirs.answered - ours.answered, ours.round)


def _throughput(good: Requests, seconds: dict[int, float]) -> Interval:
    if total(good.output_tokens) is None:
        return Interval()
    tokens = stats.by_round(good.output_tokens, good.round, np.sum)
    rounds, lengths = np.array(sorted(seconds.items())).T
    return _within(ratio_interval(np.array([tokens.get(r, 0) for r in rounds]), lengths, rounds))


def _cache_share(point: Point, good: Requests) -> Interval:
    if point.cache_read_share is None:
        return Interval()
    return _within(ratio_interval(good.cached_tokens, good.input_tokens, good.round), most=1)


def _usd_per_million(point: Point, requests: Requests) -> Interval:
    if point.usd_per_million_tokens is None:
        return Interval()
    billed = requests.take(~np.isnan(requests.cost_usd))  # a failure may have no usage
    millions = (billed.input_tokens + billed.output_tokens) / 1e6
    return _within(ratio_interval(billed.cost_usd, millions, billed.round))


def _within(found: Interval, most: float = math.inf) -> Interval:
    """Cut an interval down to the values that its figure can have."""
    if found.low is None or found.high is None:
        return found
    return Interval(value=found.value, low=max(0.0, found.low), high=min(most, found.high))
