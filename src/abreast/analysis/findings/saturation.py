"""`upstream_saturated` and `client_saturated`: waiting that is not the hop's doing."""

import numpy as np

from abreast.analysis.findings.wording import finding
from abreast.analysis.statistics import Floats, median
from abreast.analysis.summary import Finding, Point
from abreast.analysis.table import PointData, PointKey, Requests

SMALLEST_SLOWDOWN_MS = {"ttft_ms": 5.0, "tpot_ms": 0.5}
# The fewer quiet requests there are to go by, the plainer the slowdown must be.
SLOWDOWN, SLOWDOWN_BY_FEW = 1.5, {1: 3.0, 2: 2.0, 3: 2.0}
SIMILAR_SIZE, SIZE_SLACK_TOKENS = 1.25, 64
MOST_QUIET, MOST_BUSY = 200, 20_000
MOST_LOOP_LAG_MS, MOST_CPU_SHARE = 5.0, 0.85

_NAMES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT"}


def find_upstream_saturation(
    baseline: PointData, lightest: PointData, lighter: Finding | None
) -> Finding | None:
    """Tell whether load slows the baseline, judged by the lightest rung or by quiet moments.

    `lighter` is this finding at a lighter rung, if there is one: more load does not end a queue.
    """
    loaded = baseline.measured.succeeded()
    if not len(loaded) or loaded.in_flight.max() <= 1:
        return None
    if lightest is baseline:
        typical = float(np.median(loaded.in_flight))
        is_quiet = (loaded.in_flight <= max(1, typical / 4)) & (typical > 1)
        quiet, busy, when = loaded.take(is_quiet), loaded.take(~is_quiet), "in quiet moments"
    else:
        quiet, busy = lightest.measured.succeeded(), loaded
        when = f"at concurrency {lightest.key.concurrency}"
    for metric, smallest_ms in SMALLEST_SLOWDOWN_MS.items():
        alone, in_company = _like_for_like(_thinned(quiet, MOST_QUIET), busy, metric)
        before, after = median(alone), median(in_company)
        factor = SLOWDOWN_BY_FEW.get(len(alone), SLOWDOWN)
        if before is not None and after and after > max(factor * before, before + smallest_ms):
            evidence = (
                f"median {_NAMES[metric]} on `{baseline.key.arm}` is {after:,.1f} ms, against "
                f"{before:,.1f} ms {when}, for prompts of like size"
            )
            figures = {f"quiet_{metric}": before, f"busy_{metric}": after}
            return _saturated(baseline.key, evidence, figures)
    if lighter:
        return _saturated(baseline.key, f"they do at {lighter.concurrency} already", {})
    return None


def _saturated(key: PointKey, evidence: str, figures: dict[str, float]) -> Finding:
    return finding(
        "upstream_saturated",
        key,
        f"At concurrency {key.concurrency} requests slow each other down: {evidence}. A hop's "
        "delay then only shortens the queue, so differences here are net effects and not the "
        "hop's cost.",
        "Read the overhead at a lower concurrency.",
        **figures,
    )


def _thinned(requests: Requests, most: int) -> Requests:
    return requests.take(np.arange(0, len(requests), len(requests) // most + 1))


def _like_for_like(quiet: Requests, busy: Requests, metric: str) -> tuple[Floats, Floats]:
    """Set each quiet request beside the busy ones of its size, so that size cannot pass for load.

    Where there are none of its size, smaller ones stand in, which can only understate a slowdown.
    """
    busy = _thinned(busy, MOST_BUSY)
    busy_sizes, busy_values = _sizes(busy), getattr(busy, metric)
    matched = []
    for size, value in zip(_sizes(quiet), getattr(quiet, metric), strict=True):
        no_larger = (busy_sizes <= SIMILAR_SIZE * size).all(axis=1)
        alike = no_larger & (busy_sizes >= size / SIMILAR_SIZE).all(axis=1)
        theirs = median(busy_values[alike if alike.any() else no_larger])
        if theirs is not None and not np.isnan(value):
            matched.append((value, theirs))
    alone, in_company = np.array(matched).reshape(-1, 2).T
    return alone, in_company


def _sizes(requests: Requests) -> Floats:
    """Return each prompt's whole length, and the part of it that is new."""
    planned = requests.planned_input_tokens
    whole = np.where(np.isnan(planned), requests.input_tokens, planned) + SIZE_SLACK_TOKENS
    return np.stack([whole, whole - np.nan_to_num(requests.cacheable_tokens)], axis=1)


def find_client_saturation(point: Point) -> Finding | None:
    """Tell whether abreast itself was too busy to keep time."""
    lag_ms, cpu_share = point.loop_lag_p90_ms or 0, point.cpu_share or 0
    if lag_ms <= MOST_LOOP_LAG_MS and cpu_share <= MOST_CPU_SHARE:
        return None
    return finding(
        "client_saturated",
        PointKey(point.model, point.arm, point.concurrency),
        f"abreast itself fell behind on `{point.arm}`: in the worst round one timer in ten was "
        f"{lag_ms:,.1f} ms late or more, and it used {cpu_share:.0%} of a core. Such delays end up "
        "in the latencies.",
        "Lower the concurrency, or give abreast a core of its own.",
        loop_lag_p90_ms=lag_ms,
        cpu_share=cpu_share,
    )
