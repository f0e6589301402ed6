"""The report of a run: the answer first, then findings, figures and the fine print."""

from abreast.analysis.summary import Distribution, PromptSize, Summary
from abreast.report.answer import answers, verdict_line
from abreast.report.document import Document, Heading, Items, Paragraph, Table
from abreast.report.harness_report import harness_section, submission_line
from abreast.report.notes import notes_section, place_of
from abreast.report.numbers import count, dollars, number, percent, with_interval
from abreast.report.quality_report import (
    coverage_section,
    mix_section,
    reward_section,
    subject_section,
)
from abreast.report.routing_report import routing_section


def run_report(summary: Summary) -> Document:
    """Lay a summary out."""
    document: Document = [Heading(summary.name, level=1)]
    if summary.description:
        document.append(Paragraph(summary.description))
    document += [
        Items(list(answers(summary))),
        Paragraph(verdict_line(summary), "good" if summary.verdict == "pass" else "bad"),
    ]
    if submission := submission_line(summary):
        document.append(Paragraph(submission))
    sections = (
        _gates,
        coverage_section,
        _findings,
        reward_section,
        mix_section,
        routing_section,
        _overhead,
        _latency,
        _tokens,
        harness_section,
        subject_section,
        _metered_cost,
        _by_size,
        _ledgers,
        _failures,
        notes_section,
    )
    for section in sections:
        document += section(summary)
    return document


def _gates(summary: Summary) -> Document:
    items, absent = [], set()
    for gate in summary.gates:
        place = place_of(gate.model, gate.arm, gate.concurrency)
        # A point that fails a gate on its evidence needs no further complaints.
        if not gate.passed and place not in absent:
            items.append((gate.name, f"{place}: {gate.message}." if place else f"{gate.message}."))
            if gate.kind == "evidence":
                absent.add(place)
    return [Heading("Failed gates"), Items(items)] if items else []


def _findings(summary: Summary) -> Document:
    items, advised = [], set()
    several_rungs = len({point.concurrency for point in summary.points}) > 1
    for finding in sorted(summary.findings, key=lambda finding: finding.code):
        advice = "" if finding.next_step in advised else f" {finding.next_step}"
        advised.add(finding.next_step)
        rung = (
            f", concurrency {finding.concurrency}" if several_rungs and finding.concurrency else ""
        )
        items.append((f"{finding.code}, {finding.model}{rung}", finding.message + advice))
    return [Heading("Findings"), Items(items)] if items else []


def _overhead(summary: Summary) -> Document:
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


def _percentiles(distribution: Distribution) -> str:
    return " / ".join(map(number, (distribution.p50, distribution.p90, distribution.p99)))


def _latency(summary: Summary) -> Document:
    table = Table(["arm", "conc", "requests", "failed", "TTFT ms", "TPOT ms", "end to end ms"])
    for p in summary.points:
        latencies = map(_percentiles, (p.ttft_ms, p.tpot_ms, p.e2e_ms))
        table.add(
            p.model, p.arm, str(p.concurrency), count(p.requests), count(p.failed), *latencies
        )
    legend = "p50 / p90 / p99. A dash is unknown, undefined, or more than the sample supports."
    return [Heading("Latency"), table, Paragraph(legend, "quiet")]


def _tokens(summary: Summary) -> Document:
    if summary.workload == "tasks":
        return []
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
    def short(tokens: int) -> str:
        return f"{tokens // 1024}k" if tokens >= 1024 else str(tokens)

    if size.to_tokens is None:
        return f"{short(size.from_tokens)} and up"
    return f"{short(size.from_tokens)} to {short(size.to_tokens)}"


def _by_size(summary: Summary) -> Document:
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


def _ledgers(summary: Summary) -> Document:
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


def _metered_cost(summary: Summary) -> Document:
    table = Table(["arm", "conc", "by its ledger", "by our count", "baseline"])
    rates = {(p.model, p.arm, p.concurrency): p.usd_per_million_tokens for p in summary.points}
    for check in summary.ledgers:
        if "cost_usd" in check.figures and (lanes := check.concurrency):
            ours = (rates[check.model, arm, lanes] for arm in (check.arm, summary.points[0].arm))
            cells = map(dollars, (check.usd_per_million_tokens, *ours))
            table.add(check.model, check.arm, str(lanes), *cells)
    return [Heading("Cost per million tokens, input plus output"), table] if table.groups else []


def _failures(summary: Summary) -> Document:
    items = []
    for point in summary.points:
        place = place_of(point.model, point.arm, point.concurrency)
        for kind, times in point.errors.items():
            items.append((f"{times:,} × {kind}", f"{place}: {point.error_examples[kind][:200]}"))
    return [Heading("Failed requests"), Items(items)] if items else []
