"""What a report says about the official harness and the relay."""

from abreast.analysis.summary import Distribution, Summary
from abreast.report.document import Document, Heading, Paragraph, Table
from abreast.report.numbers import UNKNOWN, number, percent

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
    """Return the harness's own figures, and the relay's."""
    return [*_harness(summary), *_relay(summary)]


def _harness(summary: Summary) -> Document:
    table = Table(["arm", "conc", "submission_valid", "its out tok/s", "ours", "ideal cache hits"])
    versions = set()
    for point in summary.points:
        if report := point.harness:
            versions.add(report.version or "of unknown version")
            table.add(
                point.model,
                point.arm,
                str(point.concurrency),
                _FLAGS[report.submission_valid],
                number(report.output_tokens_per_s),
                number(point.output_tokens_per_s),
                percent(report.theoretical_cache_hit_rate),
            )
    legend = (
        f"Harness {', '.join(sorted(versions))}. It divides by its whole phase, waits included, "
        "and counts the tokens of cut streams. Every other figure here is from the records."
    )
    return [Heading("The harness"), table, Paragraph(legend, "quiet")] if versions else []


def _relay(summary: Summary) -> Document:
    def spread(values: Distribution) -> str:
        return " / ".join(map(number, (values.p50, values.p90, values.max)))

    table = Table(["arm", "conc", "added ms", "waited for a slot, ms"])
    for point in summary.points:
        if relay := point.relay:
            cells = spread(relay.added_ms), spread(relay.slot_wait_ms)
            table.add(point.model, point.arm, str(point.concurrency), *cells)
    legend = (
        "p50 / p90 / max. The arms are timed at the relay, so neither is in their figures; "
        "the harness's own exports include both."
    )
    return [Heading("The relay"), table, Paragraph(legend, "quiet")] if table.groups else []
