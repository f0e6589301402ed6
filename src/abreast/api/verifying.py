"""Check that a run folder is intact, and that its records bear out what it claims."""

import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise as summary_of
from abreast.analysis.summary import Summary, Verdict
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.digests import broken_digests
from abreast.evidence.folder import pretty_json
from abreast.evidence.provenance import source_digest
from abreast.evidence.stored import JSON_ERRORS, StoredRun, read_whole
from abreast.files.compression import AnyPath, locate
from abreast.recipe.digest import recipe_digest
from abreast.report.formats import REPORT_FILES, ReportFormat, render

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


def verify(run: AnyPath) -> Verification:
    """Check every digest of a run and recompute its summary from its records, offline."""
    return verified(run)[0]


def verified(run: AnyPath) -> tuple[Verification, Summary | None]:
    """Verify a run, and return its summary too if it is intact."""
    folder = Path(run)
    problems = broken_digests(folder)
    try:
        stored = StoredRun(folder)
        if problems:
            return Verification(intact=False, problems=problems, run_id=stored.receipt.run_id), None
        summary = summary_of(Analysis(stored))
        problems = list(_contradictions(stored, summary))[:_MOST_PROBLEMS]
    except EvidenceError as error:
        return Verification(intact=False, problems=[str(error), *problems]), None
    verification = Verification(
        intact=not problems,
        problems=problems,
        run_id=summary.run_id,
        verdict=summary.verdict,
        publishable=summary.publishable and not problems,
        stamp=summary.stamp,
    )
    return verification, None if problems else summary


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
    for name, format in REPORT_FILES.items() if same_build and not wrong else ():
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
