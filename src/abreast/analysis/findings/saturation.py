"""`upstream_saturated` and `client_saturated`: waiting that is not the hop's doing."""

from collections.abc import Iterator, Mapping

import numpy as np

from abreast.analysis.findings.wording import finding, stall_hint
from abreast.analysis.statistics import Floats, median
from abreast.analysis.summary import Finding, Point
from abreast.analysis.table import PointData, PointKey, Requests
from abreast.records import ArmRound

SMALLEST_SLOWDOWN_MS = {"ttft_ms": 5.0, "tpot_ms": 0.5}
# The fewer quiet requests there are to go by, the plainer the slowdown must be.
SLOWDOWN, SLOWDOWN_BY_FEW = 1.5, {1: 3.0, 2: 2.0, 3: 2.0}
SIMILAR_SIZE, SIZE_SLACK_TOKENS = 1.25, 64
MOST_QUIET, MOST_BUSY = 200, 20_000
MOST_LOOP_LAG_MS, MOST_CPU_SHARE = 5.0, 0.85
MOST_MEDIAN_CLOCK_LAG_MS, MOST_CLOCK_LAG_MS, MOST_SEND_LAG_MS = 1.0, 5.0, 10.0
NOTABLE_SHARE = 0.05  # of the figure that a lag distorts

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
        "Read the overhead at a lower concurrency." + stall_hint(figures.get("busy_ttft_ms")),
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


def find_client_saturation(
    point: Point, data: PointData, finished: Mapping[int, ArmRound]
) -> Finding | None:
    """Tell whether abreast's own delays are large enough to distort the figures."""
    good = data.measured.succeeded()
    if signs := [*_clock_distortion(point), *_load_distortion(point, good)]:
        cpu_share, clock = point.cpu_share, point.clock_lag_ms
        figures = {
            "clock_lag_p50_ms": clock.p50,
            "clock_lag_p90_ms": clock.p90,
            "clock_lag_p99_ms": clock.p99,
            "send_lag_mean_ms": point.send_lag_ms.mean,
            "loop_lag_p90_ms": point.loop_lag_p90_ms,
            "cpu_share": cpu_share,
        }
        used = "" if cpu_share is None else f" It used up to {cpu_share:.0%} of a core."
        return finding(
            "client_saturated",
            data.key,
            f"abreast itself fell behind on `{point.arm}`: {', and '.join(signs)}.{used}",
            "Raise `workers` if there are idle cores, or lower the concurrency."
            if (cpu_share or 0) > MOST_CPU_SHARE / 2
            else "Give abreast a core that no other program uses, or lower the concurrency.",
            **{name: value for name, value in figures.items() if value is not None},
        )
    timed = set(good.round[~np.isnan(good.clock_lag_ms)].tolist())
    return _judge_by_loop(data.key, [each for n, each in finished.items() if n not in timed])


def _clock_distortion(point: Point) -> Iterator[str]:
    lag, tail_ms = point.clock_lag_ms, NOTABLE_SHARE * (point.ttft_ms.p99 or 0)
    for lag_ms, most_ms, how_many in (
        (lag.p50, MOST_MEDIAN_CLOCK_LAG_MS, "half"),
        (lag.p90, MOST_CLOCK_LAG_MS, "one in ten"),
        (lag.p99, max(MOST_CLOCK_LAG_MS, tail_ms), "one in a hundred"),
    ):
        if lag_ms and lag_ms > most_ms:
            yield f"it timed {how_many} of the first tokens about {lag_ms:,.1f} ms late or more"
            return


def _load_distortion(point: Point, good: Requests) -> Iterator[str]:
    """Sending late is in no latency, but it leaves lanes idle."""
    lag_ms, out_of_cpu = point.send_lag_ms.mean, (point.cpu_share or 0) > MOST_CPU_SHARE
    if lag_ms and (lag_ms > MOST_SEND_LAG_MS or out_of_cpu):
        share = lag_ms / (lag_ms + float(good.total_ms.mean()))
        if share > NOTABLE_SHARE:
            yield (
                f"requests left {lag_ms:,.1f} ms late on average, which is {share:.0%} of their "
                "time and lowers the load"
            )


def _judge_by_loop(key: PointKey, reports: list[ArmRound]) -> Finding | None:
    """Judge the rounds whose records have no lags, as in older runs."""
    lag_ms = max((report.loop_lag_p90_ms or 0 for report in reports), default=0)
    cpu_share = max((report.cpu_share or 0 for report in reports), default=0)
    if lag_ms <= MOST_LOOP_LAG_MS and cpu_share <= MOST_CPU_SHARE:
        return None
    return finding(
        "client_saturated",
        key,
        f"abreast itself fell behind on `{key.arm}`: in the worst round one timer in ten was "
        f"{lag_ms:,.1f} ms late or more, and it used {cpu_share:.0%} of a core. Such delays end up "
        "in the latencies.",
        "Lower the concurrency, or give abreast a core of its own.",
        loop_lag_p90_ms=lag_ms,
        cpu_share=cpu_share,
    )
