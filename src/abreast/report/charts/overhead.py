"""Charts of paired differences in latency."""

from abreast.analysis.summary import Comparison, Difference, PromptSize, Summary
from abreast.report.answer import headlines, warnings
from abreast.report.chart import Axis, Chart, Charts, Dot, Interval, Row, Rows, Series
from abreast.report.charts.grouping import (
    MOST_ROWS,
    by_arm,
    by_model,
    left_out,
    looks_of,
    models_of,
    rungs_of,
)
from abreast.report.numbers import short_count, with_interval

_TITLES = {
    "ttft_ms": "Time added to the first token",
    "e2e_ms": "Time added to the last token",
    "tpot_ms": "Time added to each later token (TPOT)",
    "hop_ttft_ms": "The hop alone, to the first token",
    "hop_e2e_ms": "The hop alone, to the last token",
}
_HOLLOW = " A hollow mark is the net effect under queueing, not the hop's cost."


def headline_chart(summary: Summary, metric: str = "ttft_ms") -> Charts:
    """Show every route at the rung that the answer speaks of."""
    routes = headlines(summary)
    shown, looks = routes[:MOST_ROWS], looks_of(summary)
    several_models, lanes = len(models_of(summary)) > 1, {c.concurrency for c in shown}
    rows = []
    for c in shown:
        found: Difference = getattr(c, metric) or Difference()
        name = c.arm + f" ×{c.concurrency}" * (len(lanes) > 1) + f" · {c.model}" * several_models
        if found.delta is None:
            rows.append(Row(name, "undefined" if c.pairs else "no pairs", None))
        else:
            shape = Interval(found.delta, found.low, found.high, c.upstream_saturated)
            rows.append(Row(name, with_interval(found), shape, looks[c.arm]))
    if not any(row.shape for row in rows):
        return Charts([])
    caption = _caption(shown, [getattr(c, metric) or Difference() for c in shown])
    if metric.startswith("hop_"):
        caption += " The model server's own time is taken out."
        if any((hop := c.hop_ttft_ms) and hop.pairs < c.pairs for c in shown):
            caption += " Only some pairs report that time."
    caption += _warnings(summary, shown) * metric.endswith("ttft_ms")
    if len(routes) > len(shown):
        caption += f" These are the first {len(shown)} of {len(routes)} routes."
    scope = f"Against {shown[0].baseline}" + f", at concurrency {min(lanes)}" * (len(lanes) == 1)
    return Charts([Rows(_TITLES[metric], Axis("ms added"), rows, caption, scope)])


def _caption(comparisons: list[Comparison], differences: list[Difference]) -> str:
    caption = "Medians of paired differences, with 95% intervals."
    if all(found.low is None for found in differences):
        caption = "Medians of paired differences. An interval needs two rounds."
    if not all(c.counterbalanced for c in comparisons):
        caption += " Not counterbalanced."
    return caption + _HOLLOW * any(c.upstream_saturated for c in comparisons)


def _warnings(summary: Summary, comparisons: list[Comparison]) -> str:
    """A chart is shared without its page, so it carries what would make it mislead."""
    sentences = dict.fromkeys(words for c in comparisons for words in warnings(summary, c))
    return "".join(f" {sentence}" for sentence in sentences)


def rung_charts(summary: Summary) -> Charts:
    """Show how the overhead changes with load. Of one rung, show what the first screen does not."""
    rungs, looks = rungs_of(summary), looks_of(summary)
    if len(rungs) == 1:
        later = (headline_chart(summary, metric) for metric in ("e2e_ms", "tpot_ms"))
        return Charts([chart for each in later for chart in each.charts])
    charts = Charts([])
    x = Axis("concurrency", tuple(map(str, rungs)))
    for model, comparisons in by_model(summary, summary.comparisons):
        for metric in ("ttft_ms", "e2e_ms"):
            series = [
                Series(
                    arm,
                    [
                        d
                        for c in own
                        for d in _dot(rungs.index(c.concurrency), getattr(c, metric), c)
                    ],
                    looks[arm],
                )
                for arm, own in by_arm(comparisons).items()
            ]
            caption = _caption(comparisons, [getattr(c, metric) for c in comparisons])
            caption += _warnings(summary, comparisons) * (metric == "ttft_ms")
            scope = f"{model}, against {comparisons[0].baseline}"
            charts.charts.extend(_chart(f"{_TITLES[metric]}, by load", x, series, caption, scope))
    return charts


def size_charts(summary: Summary) -> Charts:
    """Show whether the overhead grows with the prompt."""
    charts, looks = Charts([]), looks_of(summary)
    for model, routes in by_model(summary, headlines(summary)):
        sizes = {size.from_tokens: size for c in routes for size in c.by_prompt_size}
        edges = sorted(sizes)
        x = Axis("prompt tokens, up to", tuple(_upper_edge(sizes[edge]) for edge in edges))
        series = [
            Series(
                c.arm,
                [
                    d
                    for s in c.by_prompt_size
                    for d in _dot(edges.index(s.from_tokens), s.ttft_ms, c)
                ],
                looks[c.arm],
            )
            for c in routes
        ]
        caption = _caption(routes, [size.ttft_ms for c in routes for size in c.by_prompt_size])
        caption += _warnings(summary, routes)
        lanes = " and ".join(map(str, sorted({c.concurrency for c in routes})))
        title, scope = f"{_TITLES['ttft_ms']}, by prompt size", f"{model}, concurrency {lanes}"
        charts.charts.extend(_chart(title, x, series, caption, scope))
    return charts


def _upper_edge(size: PromptSize) -> str:
    return short_count(size.to_tokens) if size.to_tokens else f">{short_count(size.from_tokens)}"


def _dot(x: int, found: Difference, of: Comparison) -> list[Dot]:
    if found.delta is None:
        return []
    return [Dot(x, found.delta, found.low, found.high, hollow=of.upstream_saturated)]


def _chart(title: str, x: Axis, series: list[Series], caption: str, scope: str) -> list[Chart]:
    caption += left_out((each.name for each in series if not each.dots), "for want of pairs")
    drawn = any(each.dots for each in series)
    return [Chart(title, x, Axis("ms added"), series, caption, scope)] if drawn else []
