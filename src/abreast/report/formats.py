"""Render a summary or a diff in each format."""

from typing import Literal

from abreast.analysis.diff import Diff
from abreast.analysis.summary import Summary
from abreast.errors import InputError
from abreast.evidence import layout
from abreast.evidence.exact_json import pretty_json
from abreast.report.csv_export import points_csv
from abreast.report.diff_report import diff_report
from abreast.report.document import printable_json
from abreast.report.junit import to_junit
from abreast.report.markdown import to_markdown
from abreast.report.run_report import run_report

ReportFormat = Literal["json", "markdown", "html", "junit", "csv"]

_RESULT_FILES: dict[str, ReportFormat] = {
    layout.MARKDOWN: "markdown",
    layout.HTML: "html",
    layout.JUNIT: "junit",
    layout.SUMMARY: "json",  # last, so that its presence vouches for the others
}


def result_files(summary: Summary) -> dict[str, bytes]:
    """Return the summary and the reports of a run folder, in the order to write them in."""
    return {name: render(summary, format).encode() for name, format in _RESULT_FILES.items()}


def render(summary: Summary | Diff, format: ReportFormat = "markdown") -> str:
    """Return a summary or a diff as a report. The CSV has a row for each point."""
    if format == "json":
        return printable_json(pretty_json(summary))
    if isinstance(summary, Diff):
        if format not in ("markdown", "html"):
            raise InputError(f"a diff has no {format} form", fix="Use markdown, html or json.")
    elif format in ("junit", "csv"):
        return to_junit(summary) if format == "junit" else points_csv(summary)
    document = diff_report(summary) if isinstance(summary, Diff) else run_report(summary)
    if format != "html":
        return to_markdown(document)
    from abreast.report.html import to_html  # its libraries take a tenth of a second to load

    return to_html(document)
