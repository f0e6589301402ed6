"""Each arm's own figures: latency, throughput, cache reads, cost and failures."""

from collections.abc import Iterator

from msgspec.structs import replace

from abreast.analysis.numbers import UNKNOWN, count, dollars, number, percent, within
from abreast.analysis.summary import Point, Summary
from abreast.analysis.table import key_of
from abreast.levels import level_of
from abreast.report.chart import AnyChart, Axis, Bar, Box, Chart, Dot, Row, Rows, Series, Steps
from abreast.report.claims import flattered_pace
from abreast.report.document import Document, Heading, Items, OnPage, Paragraph, Table, section
from abreast.report.reward_claims import has_unseen_calls, marked_cost, unseen_legend
from abreast.report.sections import grouping


def _paired(summary: Summary) -> str:
    return " Over the requests that every arm answered." if summary.comparisons else ""


def latency_section(summary: Summary) -> Document:
    """Show each point's own percentiles."""
    table = Table(
        [
            "arm",
            grouping.load_column(summary),
            "requests",
            "failed",
            "TTFT ms",
            "TPOT ms",
            "end to end ms",
        ]
    )
    for p in summary.points:
        spreads = p.ttft_ms, p.tpot_ms, p.e2e_ms
        latencies = (" / ".join(map(number, (s.p50, s.p90, s.p99))) for s in spreads)
        table.add(*grouping.row_of(p), count(p.requests), count(p.failed), *latencies)
    legend = (
        "p50 / p90 / p99 of each arm's own requests, paired or not. A dash is unknown, undefined, "
        "or more than the sample supports."
    )
    if summary.points[0].rate:
        legend += " TTFT and end to end count from when a request was due."
    return grouping.with_charts(section("Latency", table, legend), ttft_charts(summary))


def ttft_charts(summary: Summary) -> Iterator[AnyChart]:
    """Show how each point's TTFT is distributed."""
    spreads = {key_of(s): s for s in summary.illustrations.ttft_ms}

    def box(point: Point) -> tuple[str, Box | None]:
        ttft, s = point.paired.ttft_ms, spreads.get(key_of(point))
        if ttft.p50 is None:
            return "unknown", None
        p10, p25, p75 = (s.p10, s.p25, s.p75) if s else (None, None, None)
        return f"median {number(ttft.p50)} ms", Box(p10, p25, ttft.p50, p75, ttft.p90, ttft.p99)

    caption = (
        "The line is the median, the box p25 to p75, the whiskers p10 to p90 and the hollow mark "
        "p99, each where the sample supports it."
    )
    x = Axis("TTFT, ms", may_be_log=True)
    return grouping.point_charts(
        summary, "Time to the first token", x, caption + _paired(summary), box
    )


def _throughput_charts(summary: Summary) -> Iterator[AnyChart]:
    """Set all users' tokens against one user's pace, as AgentX's frontier does."""
    looks, several = grouping.looks_of(summary), len(grouping.rungs_of(summary)) > 1
    x, y = Axis("output tokens/s for one user"), Axis("output tokens/s in all")
    for _, points in grouping.by_model(summary, summary.points):
        series, unknown = list[Series](), []
        for arm, look in looks.items():
            dots, labelled = [], several and not any(each.dots for each in series)
            for point in (point for point in points if point.arm == arm):
                pace, total = (
                    point.paired.output_tokens_per_s_per_user,
                    point.paired.output_tokens_per_s,
                )
                if pace is None or total.value is None:
                    unknown.append(grouping.name_of(summary, point))
                else:
                    label = level_of(point).tag * labelled
                    dots.append(Dot(pace, total.value, total.low, total.high, label=label))
            series.append(Series(arm, dots, look))
        caption = "Up and to the right is better. One user's pace is 1 over the median TPOT."
        compared = (c for c in summary.comparisons if c.model == points[0].model)
        caption = " ".join([caption, *flattered_pace(compared)]) + _paired(summary)
        caption += grouping.left_out(unknown, "since TPOT or throughput is undefined")
        scope = grouping.scope_of(points)
        yield Chart("Throughput against interactivity", x, y, series, caption, scope)


def arrival_charts(summary: Summary) -> Iterator[AnyChart]:
    """Show one reply as it arrived on each arm."""
    looks = grouping.looks_of(summary)
    for reply in summary.illustrations.typical_replies:
        if reply.model not in grouping.models_of(summary)[: grouping.MOST_MODELS]:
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
        scope = f"{reply.model}, {level_of(reply).words}, one request on each arm"
        yield Rows(title, x, rows, caption, scope)


def throughput_section(summary: Summary) -> Document:
    """Show the throughput and the cache reads of a replay."""
    columns = ["arm", grouping.load_column(summary), "out tok/s", "per user", "cached", "allowed"]
    differ = any(p.paired.requests < p.requests - p.failed for p in summary.points)
    table = Table(columns + ["own out tok/s"] * differ)
    for p in summary.points:
        both = p.paired
        rates = within(both.output_tokens_per_s), number(both.output_tokens_per_s_per_user)
        shares = within(both.cache_read_share, percent), percent(both.cache_allowed_share)
        own = [within(p.intervals.output_tokens_per_s)] * differ
        table.add(*grouping.row_of(p), *rates, *shares, *own)
    legend = (
        f"With 95% intervals.{_paired(summary)} Cached: the share of input read from the cache. "
        "Allowed: what a perfect cache would read."
    )
    legend += " Own: with the requests that not every arm reached." * differ
    tables = section("Throughput and cache", table, legend)
    return grouping.with_charts(tables, _throughput_charts(summary), _cache_charts(summary))


def cost_section(summary: Summary) -> Document:
    """Show what the same work of a replay costs on each arm."""
    if all(point.cost_usd is None for point in summary.points):
        words = "Cost is unknown: a price or the replies' usage is missing."
        return [Heading("Cost"), Paragraph(words)]
    ratios = {key_of(c): within(c.cost_ratio, _times) for c in summary.comparisons}
    table = Table(
        ["arm", grouping.load_column(summary), "per M tokens", "per session"]
        + ["× baseline"] * bool(ratios)
    )
    for p in summary.points:
        rate = within(p.paired.usd_per_million_tokens, dollars)
        session = within(replace(p.intervals.usd_per_session, value=p.usd_per_session), dollars)
        costs = rate, "~" * (p.usd_per_session_is_estimate and session != UNKNOWN) + session
        before, after = "≤" * p.cost_is_upper_bound, "+" * has_unseen_calls(p)
        cells = [cost if cost == UNKNOWN else before + cost + after for cost in costs]
        table.add(*grouping.row_of(p), *cells, *[ratios.get(key_of(p), UNKNOWN)] * bool(ratios))
    legend = f"With 95% intervals.{_paired(summary)} Tokens are input plus output."
    if any(p.usd_per_session_is_estimate for p in summary.points):
        legend += " ~ Scaled to a whole session of the corpus."
    legend += unseen_legend(summary.points)
    return grouping.with_charts(section("Cost", table, legend), cost_charts(summary))


def _times(factor: float | None) -> str:
    return UNKNOWN if factor is None else f"{factor:,.2f}"


def _cache_charts(summary: Summary) -> Iterator[AnyChart]:
    """Set the cache reads that each arm reported against those that the traces allow."""

    def reads(point: Point) -> tuple[str, Bar | None]:
        seen, allowed = point.paired.cache_read_share.value, point.paired.cache_allowed_share
        words = "unknown" if seen is None else f"{percent(seen)} seen"
        if allowed is not None:
            words += f", {percent(allowed)} expected"
        # An empty outline would read as no reads at all.
        return words, None if seen is None else Bar(seen, allowed)

    x = Axis("share of input tokens", unit="share", most=1)
    words = "The bar is what the replies reported; the outline is what a perfect cache would read."
    return grouping.point_charts(
        summary, "Input read from the cache", x, words + _paired(summary), reads
    )


def cost_charts(summary: Summary) -> Iterator[AnyChart]:
    """Show what a million tokens cost on each arm."""

    def cost(point: Point) -> tuple[str, Bar | None]:
        if (usd := point.paired.usd_per_million_tokens.value) is None:
            return "unknown", None
        return marked_cost(usd, point), Bar(usd)

    caption = "The replies' own usage, at the prices in the receipt." + _paired(summary)
    if any(point.cost_is_upper_bound for point in summary.points):
        caption += " ≤ Cache reads were not reported, so all input is priced as fresh."
    caption += unseen_legend(summary.points)
    x = Axis("USD per million tokens, input plus output", unit="dollars")
    return grouping.point_charts(summary, "Cost of a million tokens", x, caption, cost)


def failures_section(summary: Summary) -> Document:
    """Count each kind of error, with an example."""
    heading, sent = Heading("Failed requests"), sum(point.requests for point in summary.points)
    items = [
        (f"{times:,} × {kind}", f"{grouping.place_of(point)}: {point.error_examples[kind][:200]}")
        for point in summary.points
        for kind, times in point.errors.items()
    ]
    if items:
        return grouping.with_charts([heading, Items(items)], failure_charts(summary))
    return [OnPage([heading, Paragraph(f"None of {sent:,}, warm-up aside.")])]


def failure_charts(summary: Summary) -> Iterator[AnyChart]:
    """Show the share of each arm's requests that failed."""

    def failures(point: Point) -> tuple[str, Bar | None]:
        if point.error_rate is None:
            return "none sent", None
        return f"{point.failed:,} of {point.requests:,}", Bar(point.error_rate)

    def failing_rungs(points: list[Point]) -> list[Point]:
        lanes = {point.concurrency for point in points if point.failed}
        return [point for point in points if point.concurrency in lanes]

    title, x = "Requests that failed", Axis("share of requests", unit="share")
    return grouping.point_charts(summary, title, x, "Warm-up is left out.", failures, failing_rungs)
