"""`upstream_saturated` and `client_saturated`: waiting that is not the hop's doing."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.findings.streaming import stall_hint
from abreast.analysis.summary import Finding, Point
from abreast.analysis.table import Requests
from abreast.analysis.view import ArmView, RungView

MOST_LOOP_LAG_MS, MOST_CPU_SHARE = 5.0, 0.85
MOST_MEDIAN_CLOCK_LAG_MS, MOST_CLOCK_LAG_MS, MOST_SEND_LAG_MS = 1.0, 5.0, 10.0
NOTABLE_SHARE = 0.05  # of the figure that a lag distorts
TOO_BUSY = "abreast itself was too busy to keep time"


def find_upstream_saturation(rung: RungView) -> Iterator[Finding]:
    """Say that requests queue at this rung, and how that shows."""
    if not rung.queueing:
        return
    baseline, lanes = rung.baseline, rung.baseline.point.concurrency
    evidence, figures = f"they do at {rung.queueing.since} already", {}
    if rung.queueing.slowdown:
        metric, quiet_ms, busy_ms, lightest = rung.queueing.slowdown
        when = "in quiet moments" if lightest == lanes else f"at concurrency {lightest}"
        evidence = (
            f"median {metric.removesuffix('_ms').upper()} on `{baseline.name}` is "
            f"{busy_ms:,.1f} ms, against {quiet_ms:,.1f} ms {when}, for prompts of like size"
        )
        figures = {f"quiet_{metric}": quiet_ms, f"busy_{metric}": busy_ms}
    yield baseline.finding(
        "upstream_saturated",
        f"At concurrency {lanes} requests slow each other down: {evidence}. A hop's delay then "
        "only shortens the queue, so differences here are net effects and not the hop's cost.",
        "Read the overhead at a lower concurrency." + stall_hint(figures.get("busy_ttft_ms")),
        **figures,
    )


def find_client_saturation(rung: RungView) -> Iterator[Finding]:
    """Tell where abreast's own delays are large enough to distort the figures."""
    return filter(None, (_judge_by_lags(arm) or _judge_by_loop(arm) for arm in rung.arms))


def _judge_by_lags(arm: ArmView) -> Finding | None:
    point, cpu_share, clock = arm.point, arm.point.cpu_share, arm.point.clock_lag_ms
    signs = [*_clock_distortion(point), *_load_distortion(point, arm.requests.succeeded())]
    if not signs:
        return None
    figures = {
        "clock_lag_p50_ms": clock.p50,
        "clock_lag_p90_ms": clock.p90,
        "clock_lag_p99_ms": clock.p99,
        "send_lag_mean_ms": point.send_lag_ms.mean,
        "loop_lag_p90_ms": point.loop_lag_p90_ms,
        "cpu_share": cpu_share,
    }
    used = "" if cpu_share is None else f" It used up to {cpu_share:.0%} of a core."
    return arm.finding(
        "client_saturated",
        f"abreast itself fell behind on `{point.arm}`: {', and '.join(signs)}.{used}",
        "Raise `workers` if there are idle cores, or lower the concurrency."
        if (cpu_share or 0) > MOST_CPU_SHARE / 2
        else "Give abreast a core that no other program uses, or lower the concurrency.",
        **{name: value for name, value in figures.items() if value is not None},
    )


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


def _judge_by_loop(arm: ArmView) -> Finding | None:
    """Judge the rounds that have no lags: those of older runs, and those without a good reply."""
    good = arm.requests.succeeded()
    timed = set(good.round[~np.isnan(good.clock_lag_ms)].tolist())
    reports = [report for number, report in arm.data.finished.items() if number not in timed]
    lag_ms = max((report.loop_lag_p90_ms or 0 for report in reports), default=0)
    cpu_share = max((report.cpu_share or 0 for report in reports), default=0)
    if lag_ms <= MOST_LOOP_LAG_MS and cpu_share <= MOST_CPU_SHARE:
        return None
    return arm.finding(
        "client_saturated",
        f"abreast itself fell behind on `{arm.name}`: in the worst round one timer in ten was "
        f"{lag_ms:,.1f} ms late or more, and it used {cpu_share:.0%} of a core. Such delays end up "
        "in the latencies.",
        "Lower the concurrency, or give abreast a core of its own.",
        loop_lag_p90_ms=lag_ms,
        cpu_share=cpu_share,
    )
