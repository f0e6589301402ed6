"""Charts of how fast each arm is: throughput, TTFT, and the arrival of one reply."""

from abreast.analysis.summary import Summary
from abreast.report.chart import Axis, Box, Chart, Charts, Dot, Row, Rows, Series, Steps
from abreast.report.charts.grouping import (
    MOST_MODELS,
    by_arm,
    by_model,
    left_out,
    looks_of,
    models_of,
    name_of,
    outer_rungs,
    rungs_of,
    scope_of,
)
from abreast.report.numbers import number


def throughput_charts(summary: Summary) -> Charts:
    """Set all users' tokens against one user's pace, as AgentX's frontier does."""
    charts, looks, several = Charts([]), looks_of(summary), len(rungs_of(summary)) > 1
    for _, points in by_model(summary, summary.points):
        series: list[Series] = []
        unknown = []
        for arm, own in by_arm(points).items():
            dots = []
            for point in own:
                pace, total = point.output_tokens_per_s_per_user, point.output_tokens_per_s
                if pace is None or total is None:
                    unknown.append(name_of(summary, point))
                else:
                    labelled = several and not any(each.dots for each in series)
                    dots.append(Dot(pace, total, label=f"×{point.concurrency}" * labelled))
            series.append(Series(arm, dots, looks[arm]))
        if any(each.dots for each in series):
            x, y = Axis("output tokens/s for one user"), Axis("output tokens/s in all")
            caption = "Up and to the right is better. One user's pace is 1 over the median TPOT."
            caption += left_out(unknown, "since TPOT or throughput is undefined")
            title = "Throughput against interactivity"
            charts.charts.append(Chart(title, x, y, series, caption, scope_of(points)))
    return charts


def ttft_charts(summary: Summary) -> Charts:
    """Show how each point's TTFT is distributed."""
    charts, looks = Charts([]), looks_of(summary)
    spreads = {(s.model, s.arm, s.concurrency): s for s in summary.illustrations.ttft_ms}
    caption = (
        "The line is the median, the box p25 to p75, the whiskers p10 to p90 and the hollow mark "
        "p99, each where the sample supports it."
    )
    for model, all_points in by_model(summary, summary.points):
        rows, points = [], outer_rungs(all_points)
        for point in points:
            ttft, s = point.ttft_ms, spreads.get((model, point.arm, point.concurrency))
            if ttft.p50 is None:
                rows.append(Row(name_of(summary, point), "unknown", None))
                continue
            p10, p25, p75 = (s.p10, s.p25, s.p75) if s else (None, None, None)
            box = Box(p10, p25, ttft.p50, p75, ttft.p90, ttft.p99)
            words = f"median {number(ttft.p50)} ms"
            rows.append(Row(name_of(summary, point), words, box, looks[point.arm]))
        if any(row.shape for row in rows):
            x, title = Axis("TTFT, ms", may_be_log=True), "Time to the first token"
            charts.charts.append(Rows(title, x, rows, caption, scope_of(points)))
    return charts


def arrival_charts(summary: Summary) -> Charts:
    """Show one reply as it arrived on each arm."""
    charts, looks = Charts([]), looks_of(summary)
    for reply in summary.illustrations.typical_replies:
        if reply.model not in models_of(summary)[:MOST_MODELS]:
            continue
        rows = []
        for arm, look in looks.items():
            if times := reply.arrivals_ms.get(arm):
                first, last = number(times[0]), number(times[-1])
                words = f"all at {first} ms" if first == last else f"{first} to {last} ms"
                rows.append(Row(arm, words, Steps(times), look))
            else:
                rows.append(Row(arm, "not kept", None))
        caption = (
            "Height is the share of the reply's chunks that has arrived. A stream is a ramp; "
            "a buffer makes a cliff, or a few large steps."
        )
        title, x = "When a typical reply's tokens arrived", Axis("ms since the request was sent")
        scope = f"{reply.model}, concurrency {reply.concurrency}, one request on each arm"
        charts.charts.append(Rows(title, x, rows, caption, scope))
    return charts
