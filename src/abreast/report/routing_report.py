"""The sections of a report on who answered, and on what a router did."""

from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Summary
from abreast.report.document import Document, Heading, Paragraph, Table
from abreast.report.numbers import UNKNOWN, count, dollars, number


def routing_section(summary: Summary) -> Document:
    """Show the calls to each model, and each router's own counts."""
    return [*_by_model(summary), *_routers(summary)]


def _by_model(summary: Summary) -> Document:
    columns = ["arm", "called", "conc", "calls", "errors", "in tok", "out tok", "mean ms", "cost"]
    table = Table(columns, labels=2)
    for point in summary.points:
        for calls in point.by_model:
            role = " as classifier" if calls.role == "classifier" else ""
            table.add(
                point.model,
                point.arm,
                f"{calls.model or '(unnamed)'}{role}",
                str(point.concurrency),
                *map(count, (calls.calls, calls.errors, calls.input_tokens, calls.output_tokens)),
                number(calls.mean_latency_ms),
                dollars(calls.cost_usd),
            )
    document: Document = [Heading("Calls by model"), table]
    if summary.workload != "tasks" and any(map(has_classifier, summary.points)):
        legend = "A classifier's tokens and cost are in no other figure of this report."
        document.append(Paragraph(legend, "quiet"))
    return document if table.groups else []


def _routers(summary: Summary) -> Document:
    columns = ["arm", "conc", "routing ms", "fail-opens", "only logged", "classifier errors"]
    table = Table([*columns, "fallbacks"])
    for point in summary.points:
        if routing := point.routing:
            table.add(
                point.model,
                point.arm,
                str(point.concurrency),
                number(routing.overhead_ms),
                _by_reason(routing.fail_opens),
                count(routing.unusable_verdicts),
                count(routing.classifier_errors),
                _by_reason(routing.fallbacks),
            )
    legend = (
        "Routing ms: the mean overhead, which holds the classifier's call and lies inside the "
        "latency. Switchyard's fail-opens leave out unusable verdicts, which it only logs, and "
        "classifier errors."
    )
    return (
        [Heading("The router's own counts"), table, Paragraph(legend, "quiet")]
        if table.groups
        else []
    )


def _by_reason(counts: dict[str, int] | None) -> str:
    if counts is None:
        return UNKNOWN
    return ", ".join(f"{times:,} {reason}" for reason, times in counts.items() if times) or "0"
