"""What others counted, beside our own figures: the official harness, routers and meters."""

from abreast.analysis.numbers import UNKNOWN, count, dollars, number, percent
from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Summary, points_beside
from abreast.analysis.table import key_of
from abreast.levels import level_of
from abreast.report.document import Document, Table, section
from abreast.report.sections.grouping import load_column, row_of

_FLAGS = {True: "true", False: "false", None: UNKNOWN}


def submission_line(summary: Summary) -> str | None:
    """Return the harness's own verdict, which stands beside ours."""
    reports = [point.harness for point in summary.points if point.harness]
    if not reports:
        return None
    verdicts = [report.submission_valid for report in reports]
    if False in verdicts:
        reasons = sorted({reason for report in reports for reason in report.invalid_reasons})
        said = f"submission_valid is false ({', '.join(reasons) or 'no reason given'})"
        if True in verdicts:
            said += f" on {verdicts.count(False)} of {len(verdicts)} points"
    elif None in verdicts:
        said = "none, since it ran no scenario"
    else:
        said = "submission_valid is true"
        if len(reports) < len(summary.points):
            said += f" on the {len(reports)} of {len(summary.points)} points that it finished"
    line = f"The harness's own verdict: {said}."
    if not all(report.official_corpus for report in reports):
        line += " These traces are not an official corpus, so this is no official submission."
    return line


def harness_section(summary: Summary) -> Document:
    """Show the official harness's own figures."""
    table = Table(
        [
            "arm",
            load_column(summary),
            "submission_valid",
            "its out tok/s",
            "ours",
            "ideal cache hits",
        ]
    )
    versions = set()
    for p in summary.points:
        if report := p.harness:
            versions.add(report.version or "of unknown version")
            rates = map(number, (report.output_tokens_per_s, p.output_tokens_per_s))
            hits = percent(report.theoretical_cache_hit_rate)
            table.add(*row_of(p), _FLAGS[report.submission_valid], *rates, hits)
    legend = (
        f"Harness {', '.join(sorted(versions))}. It divides by its whole phase, waits included, "
        "and counts the tokens of cut streams. Every other figure here is from the records."
    )
    return section("The harness", table, legend)


def relay_section(summary: Summary) -> Document:
    """Show what abreast's relay cost the harness."""
    table = Table(["arm", load_column(summary), "added ms", "waited for a slot, ms"])
    for p in summary.points:
        if p.relay:
            spreads = ((s.p50, s.p90, s.max) for s in (p.relay.added_ms, p.relay.slot_wait_ms))
            table.add(*row_of(p), *(" / ".join(map(number, each)) for each in spreads))
    legend = (
        "p50 / p90 / max. The arms are timed at the relay, so neither is in their figures; "
        "the harness's own exports include both."
    )
    return section("The relay", table, legend)


def resources_section(summary: Summary) -> Document:
    """Show what the arms' own services used of this machine."""
    table = Table(["arm", load_column(summary), "CPU ms/request", "peak MiB"])
    for p in summary.points:
        if p.peak_memory_mib is not None:
            table.add(*row_of(p), number(p.cpu_ms_per_request), count(p.peak_memory_mib))
    legend = "Of all its processes, while requests were measured. Memory is resident, added up."
    return section("What each arm's service used", table, legend)


def calls_section(summary: Summary) -> Document:
    """Show each arm's calls to each model."""
    columns = [
        "arm",
        "called",
        load_column(summary),
        "calls",
        "errors",
        "in tok",
        "out tok",
        "mean ms",
        "cost",
    ]
    table = Table(columns, labels=2)
    for p in summary.points:
        for to in p.by_model:
            called = (to.model or "(unnamed)") + " as classifier" * (to.role == "classifier")
            counts = map(count, (to.calls, to.errors, to.input_tokens, to.output_tokens))
            cells = *counts, number(to.mean_latency_ms), dollars(to.cost_usd)
            table.add(p.model, p.arm, called, str(level_of(p)), *cells)
    is_apart = summary.workload != "tasks" and any(map(has_classifier, summary.points))
    legend = "Each arm's own calls, paired or not."
    legend += (
        " A classifier's tokens and cost are in no other figure but a bill's ratio." * is_apart
    )
    return section("Calls by model", table, legend)


def router_section(summary: Summary) -> Document:
    """Show each router's own counts."""
    columns = [
        "arm",
        load_column(summary),
        "routing ms",
        "fail-opens",
        "only logged",
        "classifier errors",
    ]
    table = Table([*columns, "fallbacks"])
    for p in summary.points:
        if r := p.routing:
            fail_opens, fallbacks = _by_reason(r.fail_opens), _by_reason(r.fallbacks)
            errors = count(r.unusable_verdicts), count(r.classifier_errors)
            table.add(*row_of(p), number(r.overhead_ms), fail_opens, *errors, fallbacks)
    legend = (
        "Routing ms: the mean overhead, which holds the classifier's call and lies inside the "
        "latency. Switchyard's fail-opens leave out unusable verdicts, which it only logs, and "
        "classifier errors."
    )
    return section("The router's own counts", table, legend)


def _by_reason(counts: dict[str, int] | None) -> str:
    if counts is None:
        return UNKNOWN
    return ", ".join(f"{times:,} {reason}" for reason, times in counts.items() if times) or "0"


def ledger_section(summary: Summary) -> Document:
    """Set what the replies said beside what each meter counted."""
    table = Table(["arm", "figure", load_column(summary), "seen", "metered", "result"], labels=2)
    for check in summary.ledgers:
        for name, both in check.figures.items():
            cells = [*map(dollars if name == "cost_usd" else count, (both.seen, both.metered))]
            result = "differs" if name in check.differing_figures else "same"
            if both.seen is None or both.metered is None:
                result = "unknown"
            elif result == "same" and cells[0] != cells[1]:
                result = "consistent"
            table.add(
                check.model,
                check.arm,
                name,
                str(level_of(check) if check.concurrency else "all"),
                *cells,
                result,
            )
    return section("Ledgers", table)


def metered_cost_section(summary: Summary) -> Document:
    """Set each ledger's rate beside our own, and the baseline's if that did the same work."""
    table = Table(["arm", load_column(summary), "by its ledger", "by our count", "baseline"])
    points = {key_of(point): point for point in summary.points}
    for check in summary.ledgers:
        if "cost_usd" in check.figures and check.concurrency:
            own = points[key_of(check)]
            baseline = points_beside(own, summary.points)[summary.points[0].arm]
            is_paired = own.paired.requests == own.requests
            theirs = baseline.paired.usd_per_million_tokens.value if is_paired else None
            cells = map(dollars, (check.usd_per_million_tokens, own.usd_per_million_tokens, theirs))
            table.add(check.model, check.arm, str(level_of(check)), *cells)
    legend = "A ledger counts all of an arm's requests. The baseline is shown if it had them too."
    return section("Cost per million tokens, input plus output", table, legend)
