"""Read results out of a run folder: summarise it, render it, and diff two."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Literal

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.diff import Diff, diff_runs
from abreast.analysis.summarise import summarise as summary_of
from abreast.analysis.summary import Summary
from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.digests import broken_digests, seal
from abreast.evidence.folder import pretty_json
from abreast.evidence.ledgers import join_exports
from abreast.evidence.stored import StoredRun
from abreast.report.csv_export import points_csv
from abreast.report.diff_report import diff_report
from abreast.report.document import Document
from abreast.report.junit import to_junit
from abreast.report.markdown import to_markdown
from abreast.report.run_report import run_report

AnyPath = str | PathLike[str]
ReportFormat = Literal["json", "markdown", "html", "junit", "csv"]

REPORT_FILES: dict[str, ReportFormat] = {
    layout.MARKDOWN: "markdown",
    layout.HTML: "html",
    layout.JUNIT: "junit",
    layout.SUMMARY: "json",  # last, so that its presence vouches for the others
}


def summarise(run: AnyPath, *, ledgers: Mapping[str, AnyPath] | None = None) -> Summary:
    """Compute a run's summary from its records. An unfinished run gets one too.

    `ledgers` maps arms to usage exports that were made after the run. The folder is not changed.
    """
    stored = StoredRun(Path(run))
    joined = (join_exports(stored, arm, Path(path)) for arm, path in (ledgers or {}).items())
    return summary_of(Analysis(stored), [export for exports in joined for export in exports])


def render(summary: Summary | Diff, format: ReportFormat = "markdown") -> str:
    """Return a summary or a diff as a report. The CSV has a row for each point."""
    if format == "json":
        return pretty_json(summary).decode()
    if isinstance(summary, Diff):
        if format not in ("markdown", "html"):
            raise InputError(f"a diff has no {format} form", fix="Use markdown, html or json.")
        return _written(diff_report(summary), format)
    if format == "junit":
        return to_junit(summary)
    if format == "csv":
        return points_csv(summary)
    return _written(run_report(summary), format)


def _written(document: Document, format: ReportFormat) -> str:
    if format != "html":
        return to_markdown(document)
    from abreast.report.html import to_html  # its libraries take a tenth of a second to load

    return to_html(document)


def conclude(folder: Path) -> Summary:
    """Write the summary and reports of the evidence that is on disk, and seal the folder."""
    summary = summarise(folder)
    contents = {name: render(summary, format).encode() for name, format in REPORT_FILES.items()}
    msgspec.json.decode(contents[layout.SUMMARY], type=Summary)  # it must read back
    for name, content in contents.items():
        layout.write_atomically(folder / name, content)
    seal(folder)
    return summary


def diff(first: AnyPath, second: AnyPath, *, regression: bool = False) -> Diff:
    """Say for each figure whether two runs agree.

    Runs of unlike recipes are refused unless `regression` is set, which compares the points that
    they share. A run that is incomplete or was changed after it ended is always refused.
    """
    runs = [StoredRun(Path(first)), StoredRun(Path(second))]
    if not regression and runs[0].receipt.recipe_digest != runs[1].receipt.recipe_digest:
        fix = "Pass --regression to compare the points that they share."
        raise InputError("the two runs have different recipes or data", fix=fix)
    sides = []
    for run in runs:
        if problems := broken_digests(run.folder):
            raise EvidenceError(problems[0], place=str(run.folder), fix="See `abreast verify`.")
        analysis = Analysis(run)
        sides.append((analysis, summary := summary_of(analysis)))
        if summary.verdict == "invalid":
            problem = f"this run is invalid ({', '.join(summary.reasons)})"
            raise EvidenceError(problem, place=str(run.folder), fix="Resume it or run it again.")
    if not sides[0][0].points.keys() & sides[1][0].points.keys():
        fix = "Give models and arms the same names in both recipes."
        raise InputError("the two runs share no model, arm and concurrency", fix=fix)
    return diff_runs(sides[0], sides[1], regression=regression)
