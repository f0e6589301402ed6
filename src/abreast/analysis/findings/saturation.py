"""`upstream_saturated` and `client_saturated`: waiting that is not the hop's doing."""

import numpy as np

from abreast.analysis.findings.wording import finding
from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding, Point
from abreast.analysis.table import PointData, PointKey, Requests

SLOWDOWN = 1.5
SMALLEST_SLOWDOWN_MS = {"ttft_ms": 5.0, "tpot_ms": 0.5}
FEWEST_TO_COMPARE = 4
MOST_LOOP_LAG_MS, MOST_CPU_SHARE = 5.0, 0.85

_NAMES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT"}


def find_upstream_saturation(baseline: PointData, lightest: PointData) -> Finding | None:
    """Tell whether load slows the baseline, judged by its lightest rung or its quietest moments."""
    loaded = baseline.measured.succeeded()
    if not len(loaded) or loaded.in_flight.max() <= 1:
        return None
    references = [(*_quiet_and_busy(loaded), "while few others were in flight")]
    if lightest is not baseline:
        when = f"at concurrency {lightest.key.concurrency}"
        references.insert(0, (*_same_turns(lightest.measured.succeeded(), loaded), when))
    for quiet, busy, when in references:
        for metric, smallest_ms in SMALLEST_SLOWDOWN_MS.items():
            before, after = median(getattr(quiet, metric)), median(getattr(busy, metric))
            if before is None or after is None or min(len(quiet), len(busy)) < FEWEST_TO_COMPARE:
                continue
            if after > max(SLOWDOWN * before, before + smallest_ms):
                return finding(
                    "upstream_saturated",
                    baseline.key,
                    f"At concurrency {baseline.key.concurrency} requests slow each other down: "
                    f"median {_NAMES[metric]} on `{baseline.key.arm}` is {after:,.1f} ms, against "
                    f"{before:,.1f} ms {when}. A hop's delay then only shortens the queue, so "
                    "differences here are net effects and not the hop's cost.",
                    "Read the overhead at a lower concurrency.",
                    **{f"quiet_{metric}": before, f"busy_{metric}": after},
                )
    return None


def _same_turns(light: Requests, heavy: Requests) -> tuple[Requests, Requests]:
    """Keep the turns that both rungs played, so that prompt size does not pass for load."""
    light_turns, heavy_turns = (side.stream + 1j * side.turn for side in (light, heavy))
    _, left, right = np.intersect1d(light_turns, heavy_turns, return_indices=True)
    if len(left) < FEWEST_TO_COMPARE:
        return light, heavy
    # A turn that recurs is shown by a middle play: the first one meets a queue still filling.
    order = np.argsort(heavy_turns, kind="stable")
    first = np.searchsorted(heavy_turns[order], heavy_turns[right], side="left")
    last = np.searchsorted(heavy_turns[order], heavy_turns[right], side="right")
    return light.take(left), heavy.take(order[(first + last) // 2])


def _quiet_and_busy(loaded: Requests) -> tuple[Requests, Requests]:
    """Split a rung by load. Nothing is quiet unless the typical request has company."""
    typical = float(np.median(loaded.in_flight))
    quiet = (loaded.in_flight <= max(1, typical / 4)) & (typical > 1)
    return loaded.take(quiet), loaded.take(~quiet)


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
