"""The tables of a run's latencies, tokens and money."""

from abreast.analysis.summary import Difference, Distribution, PromptSize, Summary
from abreast.report.document import Document, Heading, Paragraph, Table
from abreast.report.numbers import count, dollars, number, percent, short_count, with_interval


def overhead_section(summary: Summary) -> Document:
    """Show the paired differences."""
    if not summary.comparisons:
        return []
    table = Table(["arm", "conc", "pairs", "lost", "TTFT ms", "TPOT ms", "end to end ms"])
    tail = Table(["arm", "conc", "TTFT mean ms", "TTFT p90 ms", "TTFT p99 ms", "mean cost/request"])
    for c in summary.comparisons:
        rung = f"{c.concurrency}{'*' if c.upstream_saturated else ''}"
        lost = f"{c.failed_pairs}+{c.unmatched}" if c.failed_pairs or c.unmatched else "0"
        differences = map(with_interval, (c.ttft_ms, c.tpot_ms, c.e2e_ms))
        table.add(c.model, c.arm, rung, count(c.pairs), lost, *differences)
        spread = (c.ttft_ms.mean_delta, c.ttft_ms.p90_delta, c.ttft_ms.p99_delta)
        cells = (number(value, signed=True) for value in spread)
        tail.add(c.model, c.arm, rung, *cells, dollars(c.cost_usd.delta, signed=True))
    legend = (
        "Medians of paired differences [95% interval]. Lost: failed pairs + unmatched requests."
    )
    if any(c.upstream_saturated for c in summary.comparisons):
        legend += " * The upstream was saturated: a net effect, not the hop's cost."
    if not all(c.counterbalanced for c in summary.comparisons):
        legend += " Not counterbalanced: the arms ran one after another, once."
    baseline = summary.comparisons[0].baseline
    if summary.workload == "tasks":  # other models answer, so the difference is no hop's overhead
        return [Heading(f"Latency against {baseline}"), table, Paragraph(legend, "quiet")]
    return [
        Heading(f"Overhead against {baseline}"),
        table,
        Paragraph(legend, "quiet"),
        Heading("Mean and tail of the paired differences"),
        tail,
    ]


def hop_section(summary: Summary) -> Document:
    """Show the paired differences without the model server's own time."""
    table = Table(
        ["arm", "conc", "pairs", "TTFT ms", "TTFT mean ms", "TTFT p99 ms", "end to end ms"]
    )
    for c in summary.comparisons:
        if ttft := c.hop_ttft_ms:
            table.add(
                c.model,
                c.arm,
                f"{c.concurrency}{'*' if c.upstream_saturated else ''}",
                count(ttft.pairs),
                with_interval(ttft),
                number(ttft.mean_delta, signed=True),
                number(ttft.p99_delta, signed=True),
                with_interval(c.hop_e2e_ms or Difference()),
            )
    legend = (
        "Paired differences, less the time that the model server reports for each request. That "
        "takes out its noise, and also any extra work or slowdown that a route causes it, such as "
        "by losing its cache."
    )
    if any(c.upstream_saturated and c.hop_ttft_ms for c in summary.comparisons):
        legend += " * The upstream was saturated, and the wait in its queue is still inside."
    return [Heading("The hop alone"), table, Paragraph(legend, "quiet")] if table.groups else []


def _percentiles(distribution: Distribution) -> str:
    return " / ".join(map(number, (distribution.p50, distribution.p90, distribution.p99)))


def latency_section(summary: Summary) -> Document:
    """Show each point's own percentiles."""
    table = Table(["arm", "conc", "requests", "failed", "TTFT ms", "TPOT ms", "end to end ms"])
    for p in summary.points:
        latencies = map(_percentiles, (p.ttft_ms, p.tpot_ms, p.e2e_ms))
        table.add(
            p.model, p.arm, str(p.concurrency), count(p.requests), count(p.failed), *latencies
        )
    legend = "p50 / p90 / p99. A dash is unknown, undefined, or more than the sample supports."
    return [Heading("Latency"), table, Paragraph(legend, "quiet")]


def tokens_section(summary: Summary) -> Document:
    """Show the throughput, cache reads and cost of a replay."""
    columns = ["arm", "conc", "out tok/s", "per user", "cached", "allowed", "cost", "per M tok"]
    table = Table([*columns, "per session"])
    for p in summary.points:
        bound = "≤" if p.cost_is_upper_bound and p.cost_usd is not None else ""
        table.add(
            p.model,
            p.arm,
            str(p.concurrency),
            number(p.output_tokens_per_s),
            number(p.output_tokens_per_s_per_user),
            percent(p.cache_read_share),
            percent(p.cache_allowed_share),
            bound + dollars(p.cost_usd),
            bound + dollars(p.usd_per_million_tokens),
            bound + "~" * p.usd_per_session_is_estimate + dollars(p.usd_per_session),
        )
    legend = (
        "Cached: the share of input read from the cache. Allowed: what a perfect cache would read. "
        "Per M tok: per million tokens, input plus output."
    )
    if any(p.usd_per_session_is_estimate for p in summary.points):
        legend += " ~ Scaled up from parts of sessions."
    if any(c.unmatched for c in summary.comparisons):
        legend += " The arms reached different turns, so compare them by the paired cost above."
    return [Heading("Throughput, cache and cost"), table, Paragraph(legend, "quiet")]


def _size_name(size: PromptSize) -> str:
    if size.to_tokens is None:
        return f"{short_count(size.from_tokens)} and up"
    return f"{short_count(size.from_tokens)} to {short_count(size.to_tokens)}"


def size_section(summary: Summary) -> Document:
    """Show the paired differences by the size of the prompt."""
    table = Table(["arm", "prompt tokens", "conc", "pairs", "TTFT ms", "end to end ms"], labels=2)
    for c in summary.comparisons:
        for size in c.by_prompt_size:
            cells = (
                count(size.ttft_ms.pairs),
                with_interval(size.ttft_ms),
                with_interval(size.e2e_ms),
            )
            table.add(c.model, c.arm, _size_name(size), str(c.concurrency), *cells)
    return [Heading("Overhead by prompt size"), table] if table.groups else []


def ledger_section(summary: Summary) -> Document:
    """Set what the replies said beside what each meter counted."""
    table = Table(["arm", "figure", "conc", "seen", "metered", "result"], labels=2)
    for check in summary.ledgers:
        for name, both in check.figures.items():
            cells = [
                dollars(n) if name == "cost_usd" else count(n) for n in (both.seen, both.metered)
            ]
            result = "differs" if name in check.differing_figures else "same"
            if both.seen is None or both.metered is None:
                result = "unknown"
            elif result == "same" and cells[0] != cells[1]:
                result = "consistent"
            table.add(check.model, check.arm, name, str(check.concurrency or "all"), *cells, result)
    return [Heading("Ledgers"), table] if table.groups else []


def metered_cost_section(summary: Summary) -> Document:
    """Set each ledger's rate beside our own and the baseline's."""
    table = Table(["arm", "conc", "by its ledger", "by our count", "baseline"])
    rates = {(p.model, p.arm, p.concurrency): p.usd_per_million_tokens for p in summary.points}
    for check in summary.ledgers:
        if "cost_usd" in check.figures and (lanes := check.concurrency):
            ours = (rates[check.model, arm, lanes] for arm in (check.arm, summary.points[0].arm))
            cells = map(dollars, (check.usd_per_million_tokens, *ours))
            table.add(check.model, check.arm, str(lanes), *cells)
    return [Heading("Cost per million tokens, input plus output"), table] if table.groups else []
