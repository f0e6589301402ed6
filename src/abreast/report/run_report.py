"""The report of a run: the answer first, then findings, figures and the fine print."""

from collections.abc import Iterator

from abreast.analysis.summary import Distribution, Point, PromptSize, Spend, Summary
from abreast.report.answer import answers, verdict_line
from abreast.report.document import Document, Heading, Items, Paragraph, Table
from abreast.report.numbers import count, dollars, duration, number, percent, with_interval


def run_report(summary: Summary) -> Document:
    """Lay a summary out."""
    document: Document = [Heading(summary.name, level=1)]
    if summary.description:
        document.append(Paragraph(summary.description))
    document += [
        Items(list(answers(summary))),
        Paragraph(verdict_line(summary), "good" if summary.verdict == "pass" else "bad"),
    ]
    sections = (
        _gates,
        _findings,
        _overhead,
        _latency,
        _tokens,
        _metered_cost,
        _by_size,
        _ledgers,
        _failures,
        _notes,
    )
    for section in sections:
        document += section(summary)
    return document


def _place(model: str | None, arm: str | None, concurrency: int | None) -> str:
    return "" if model is None else f"{model}, {arm}, concurrency {concurrency}"


def _gates(summary: Summary) -> Document:
    items, absent = [], set()
    for gate in summary.gates:
        place = _place(gate.model, gate.arm, gate.concurrency)
        # A point that fails a gate on its evidence needs no further complaints.
        if not gate.passed and place not in absent:
            items.append((gate.name, f"{place}: {gate.message}." if place else f"{gate.message}."))
            if gate.kind == "evidence":
                absent.add(place)
    return [Heading("Failed gates"), Items(items)] if items else []


def _findings(summary: Summary) -> Document:
    items, advised = [], set()
    for finding in sorted(summary.findings, key=lambda finding: finding.code):
        advice = "" if finding.next_step in advised else f" {finding.next_step}"
        advised.add(finding.next_step)
        items.append((f"{finding.code}, {finding.model}", finding.message + advice))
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
    return [
        Heading(f"Overhead against {summary.comparisons[0].baseline}"),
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
    columns = ["arm", "conc", "out tok/s", "per user", "cached", "allowed", "cost", "per M tok"]
    table = Table([*columns, "per session"])
    for p in summary.points:
        bound = "≤" if p.cost_is_upper_bound and p.cost_usd is not None else ""
        costs = (p.cost_usd, p.usd_per_million_tokens, p.usd_per_session)
        table.add(
            p.model,
            p.arm,
            str(p.concurrency),
            number(p.output_tokens_per_s),
            number(p.output_tokens_per_s_per_user),
            percent(p.cache_read_share),
            percent(p.cache_allowed_share),
            *(bound + dollars(cost) for cost in costs),
        )
    legend = (
        "Cached: the share of input read from the cache. Allowed: what a perfect cache would read. "
        "Per M tok: per million tokens, input plus output."
    )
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
        place = _place(point.model, point.arm, point.concurrency)
        for kind, times in point.errors.items():
            items.append((f"{times:,} × {kind}", f"{place}: {point.error_examples[kind][:200]}"))
    return [Heading("Failed requests"), Items(items)] if items else []


def _remarks_on(point: Point) -> Iterator[str]:
    if point.throttled_s:
        yield f"throttled for {number(point.throttled_s)} s of {duration(point.measured_s)}"
    if point.abandoned_turns:
        yield f"{point.abandoned_turns:,} turns were not sent after a context overflow"
    if point.failed and point.requests_without_usage and point.cost_usd is not None:
        yield f"{point.requests_without_usage:,} failures may be billed on top of the cost"
    if point.claimed_cost_usd:
        yield f"the route itself claims a cost of {dollars(point.claimed_cost_usd)}"


def _spent_on(what: str, spend: Spend) -> Iterator[str]:
    if spend.requests:
        used = "tokens unknown"
        if spend.input_tokens is not None and spend.output_tokens is not None:
            used = f"{spend.input_tokens + spend.output_tokens:,} tokens"
        cost = "cost unknown" if spend.cost_usd is None else dollars(spend.cost_usd)
        yield f"{what}, left out of all figures: {spend.requests:,} requests, {used}, {cost}."


def _notes(summary: Summary) -> Document:
    notes = list(summary.notes)
    for point in summary.points:
        if remarks := "; ".join(_remarks_on(point)):
            notes.append(f"{_place(point.model, point.arm, point.concurrency)}: {remarks}.")
    for check in summary.ledgers:
        if check.other_rows:
            notes.append(f"{check.other_rows:,} ledger rows of {check.arm} are not from this run.")
    notes += [*_spent_on("Warm-up", summary.warmup), *_spent_on("Broken rounds", summary.discarded)]
    passed = sum(gate.passed for gate in summary.gates)
    notes.append(f"{passed} of {len(summary.gates)} gates passed.")
    if not summary.publishable:
        notes.append(f"Not publishable: {'; '.join(summary.not_publishable_because)}.")
    notes.append(f"Run {summary.run_id}, recipe {summary.recipe_digest[:12]}.")
    return [Heading("Notes"), Items([("", note) for note in notes])]
