"""Read results out of a run folder: summarise it, render it, verify it, and diff two."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.diff import Diff, diff_runs
from abreast.analysis.summarise import summarise as summary_of
from abreast.analysis.summary import Summary, Verdict
from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.digests import broken_digests, seal
from abreast.evidence.folder import pretty_json
from abreast.evidence.ledgers import join_exports
from abreast.evidence.provenance import source_digest
from abreast.evidence.stored import JSON_ERRORS, StoredRun, locate, read_whole
from abreast.recipe.digest import recipe_digest
from abreast.report.csv_export import points_csv
from abreast.report.diff_report import diff_report
from abreast.report.document import Document
from abreast.report.junit import to_junit
from abreast.report.markdown import to_markdown
from abreast.report.run_report import run_report

AnyPath = str | PathLike[str]
ReportFormat = Literal["json", "markdown", "html", "junit", "csv"]

_FILES: dict[str, ReportFormat] = {
    layout.MARKDOWN: "markdown",
    layout.HTML: "html",
    layout.JUNIT: "junit",
    layout.SUMMARY: "json",  # last, so that its presence vouches for the others
}
# Wording may differ in another build of abreast. Figures may not.
_PROSE = ("message", "next_step", "notes", "not_publishable_because")
_MOST_PROBLEMS = 10
_EXACT_JSON = msgspec.json.Decoder(float_hook=Decimal)


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    """Whether a run's evidence is intact. That is a different question from its verdict."""

    format: int = layout.FORMAT
    intact: bool
    problems: list[str]
    run_id: str | None = None
    verdict: Verdict | None = None
    publishable: bool = False
    stamp: str | None = None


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
    contents = {name: render(summary, format).encode() for name, format in _FILES.items()}
    msgspec.json.decode(contents[layout.SUMMARY], type=Summary)  # it must read back
    for name, content in contents.items():
        layout.write_atomically(folder / name, content)
    seal(folder)
    return summary


def verify(run: AnyPath) -> Verification:
    """Check every digest of a run and recompute its summary from its records, offline."""
    folder = Path(run)
    problems = broken_digests(folder)
    try:
        stored = StoredRun(folder)
        if problems:
            return Verification(intact=False, problems=problems, run_id=stored.receipt.run_id)
        summary = summary_of(Analysis(stored))
        problems = list(_contradictions(stored, summary))[:_MOST_PROBLEMS]
    except EvidenceError as error:
        return Verification(intact=False, problems=[str(error), *problems])
    return Verification(
        intact=not problems,
        problems=problems,
        run_id=summary.run_id,
        verdict=summary.verdict,
        publishable=summary.publishable and not problems,
        stamp=summary.stamp,
    )


def _contradictions(stored: StoredRun, summary: Summary) -> Iterator[str]:
    """Yield what a folder claims that its own recipe and records do not bear out."""
    receipt, folder = stored.receipt, stored.folder
    tokenizer = receipt.tokenizer.sha256 if receipt.tokenizer else None
    digest = recipe_digest(stored.recipe, receipt.dataset.sha256, tokenizer, receipt.file_digests)
    if digest != receipt.recipe_digest:
        yield f"{layout.RECIPE} is not the recipe that the receipt's digest describes"
    try:
        claimed = _EXACT_JSON.decode(read_whole(folder, layout.SUMMARY))
    except (*JSON_ERRORS, ArithmeticError) as error:
        yield f"{layout.SUMMARY} cannot be read ({error})"
        return
    same_build = (stored.history.last_resumed or receipt.versions).source_sha256 == source_digest()
    found = _EXACT_JSON.decode(pretty_json(summary))
    wrong = list(_disagreements(claimed, found, "summary", same_build))
    yield from wrong
    for name, format in _FILES.items() if same_build and not wrong else ():
        is_report = format != "json" and locate(folder, name)
        if is_report and not _is_report_of(summary, format, read_whole(folder, name)):
            yield f"{name} is not the report that the records give"


def _is_report_of(summary: Summary, format: ReportFormat, stored: bytes) -> bool:
    fresh = render(summary, format)
    if format != "html":
        return stored == fresh.encode()
    from abreast.report.html import same_page

    return same_page(stored.decode(errors="surrogateescape"), fresh)


def _disagreements(claimed: Any, found: Any, place: str, same_build: bool) -> Iterator[str]:
    if isinstance(claimed, dict) and isinstance(found, dict):
        # A later build may word things anew and add figures, but must bear out every stored one.
        keys = claimed.keys() | found.keys() if same_build else claimed.keys() - set(_PROSE)
        for key in sorted(keys):
            yield from _disagreements(
                claimed.get(key), found.get(key), f"{place}.{key}", same_build
            )
    elif isinstance(claimed, list) and isinstance(found, list):
        if len(claimed) != len(found):
            yield f"{place} has {len(claimed)} entries, but the records give {len(found)}"
            return
        for index, (ours, theirs) in enumerate(zip(claimed, found, strict=True)):
            yield from _disagreements(ours, theirs, f"{place}[{index}]", same_build)
    elif claimed != found and not _rounded_apart(claimed, found, place):
        yield f"{place} is {claimed!s:.60}, but the records give {found!s:.60}"


def _rounded_apart(claimed: Any, found: Any, place: str) -> bool:
    """The ninth digit may round the other way in another version of NumPy. Money is exact."""
    fractions = isinstance(claimed, Decimal) and isinstance(found, Decimal)
    if not fractions or place.endswith("cost_usd"):
        return False
    return math.isclose(claimed, found, rel_tol=2e-8, abs_tol=1e-12)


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
    return diff_runs(*sides)
