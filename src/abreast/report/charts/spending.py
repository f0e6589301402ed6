"""Charts of what each arm read from the cache, cost and lost."""

from collections.abc import Callable

from abreast.analysis.summary import Point, Summary
from abreast.report.chart import Axis, Bar, Charts, Row, Rows
from abreast.report.charts.grouping import by_model, looks_of, name_of, outer_rungs, scope_of
from abreast.report.numbers import dollars, percent

Figure = tuple[str, Bar | None]


def cache_charts(summary: Summary) -> Charts:
    """Set the cache reads that each arm reported against those that the traces allow."""

    def reads(point: Point) -> Figure:
        seen, allowed = point.cache_read_share, point.cache_allowed_share
        words = "unknown" if seen is None else f"{percent(seen)} seen"
        if allowed is not None:
            words += f", {percent(allowed)} expected"
        # An empty outline would read as no reads at all.
        return words, None if seen is None else Bar(seen, allowed)

    x = Axis("share of input tokens", unit="share", most=1)
    caption = (
        "The bar is what the replies reported; the outline is what a perfect cache would read."
    )
    return bar_charts(summary, "Input read from the cache", x, reads, caption)


def cost_charts(summary: Summary) -> Charts:
    """Show what a million tokens cost on each arm."""

    def cost(point: Point) -> Figure:
        if (usd := point.usd_per_million_tokens) is None:
            return "unknown", None
        return "≤" * point.cost_is_upper_bound + dollars(usd), Bar(usd)

    caption = "The replies' own usage, at the prices in the receipt."
    if any(point.cost_is_upper_bound for point in summary.points):
        caption += " ≤ Cache reads were not reported, so all input is priced as fresh."
    if any(comparison.unmatched for comparison in summary.comparisons):
        caption += " The arms reached different turns: the paired cost compares the same work."
    x = Axis("USD per million tokens, input plus output", unit="dollars")
    return bar_charts(summary, "Cost of a million tokens", x, cost, caption)


def failure_charts(summary: Summary) -> Charts:
    """Show the share of each arm's requests that failed."""

    def failures(point: Point) -> Figure:
        if point.error_rate is None:
            return "none sent", None
        return f"{point.failed:,} of {point.requests:,}", Bar(point.error_rate)

    def failing_rungs(points: list[Point]) -> list[Point]:
        lanes = {point.concurrency for point in points if point.failed}
        return [point for point in points if point.concurrency in lanes]

    x = Axis("share of requests", unit="share")
    return bar_charts(
        summary, "Requests that failed", x, failures, "Warm-up is left out.", failing_rungs
    )


def bar_charts(
    summary: Summary,
    title: str,
    x: Axis,
    figure: Callable[[Point], Figure],
    caption: str,
    choose: Callable[[list[Point]], list[Point]] = outer_rungs,
) -> Charts:
    """Give each model a chart with a bar for each chosen point, unless none of them is known."""
    charts, looks = Charts([]), looks_of(summary)
    for _, all_points in by_model(summary, summary.points):
        points = choose(all_points)
        rows = [Row(name_of(summary, p), *figure(p), looks[p.arm]) for p in points]
        if any(row.shape for row in rows):
            charts.charts.append(Rows(title, x, rows, caption, scope_of(points)))
    return charts
