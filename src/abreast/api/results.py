"""Read results out of a run folder: summarise it, export it, or diff two."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.diff import Diff, diff_runs
from abreast.analysis.summarise import summarise as summary_of
from abreast.analysis.summary import Summary
from abreast.errors import EvidenceError, InputError, suggest
from abreast.evidence.digests import broken_digests
from abreast.evidence.ledgers import join_exports
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath
from abreast.report.csv_export import records_csv, tasks_csv
from abreast.report.inferencex import Deployment, to_inferencex


def summarise(run: AnyPath, *, ledgers: Mapping[str, AnyPath] | None = None) -> Summary:
    """Compute a run's summary from its records. An unfinished run gets one too.

    `ledgers` maps arms to usage exports that were made after the run. The folder is not changed.
    """
    stored = StoredRun(Path(run))
    joined = (join_exports(stored, arm, Path(path)) for arm, path in (ledgers or {}).items())
    return summary_of(Analysis(stored), [export for exports in joined for export in exports])


def diff(first: AnyPath, second: AnyPath, *, regression: bool = False) -> Diff:
    """Say for each figure whether two runs agree.

    With `regression` the recipes may differ, and the result's `verdict` says whether an arm got
    worse (`fail`), did not (`pass`), or could not be judged (`invalid`, with `reasons`). A run
    that is invalid or was changed after it ended is always refused.
    """
    runs = [StoredRun(Path(first)), StoredRun(Path(second))]
    if not regression and runs[0].digests().isdisjoint(runs[1].digests()):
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
    loads = [sorted(run.recipe.load.rate or ()) for run in runs]
    if loads[0] != loads[1]:
        fix = "Give both recipes the same `rate`, or neither."
        raise InputError("the two runs have different rates", fix=fix)
    if not sides[0][0].points.keys() & sides[1][0].points.keys():
        fix = "Give models and arms the same names in both recipes."
        raise InputError("the two runs share no model, arm and concurrency", fix=fix)
    return diff_runs(sides[0], sides[1], regression=regression)


def export_inferencex(
    run: AnyPath, *, server: Mapping[str, str | int | bool] | None = None
) -> list[dict[str, Any]]:
    """Return each point of a run as InferenceX's aggregate JSON, in its units and definitions.

    `server` fills in what no request shows, such as `hw`, `framework` and `num_gpus`.
    """
    deployment = _deployment(server or {})
    analysis = Analysis(StoredRun(Path(run)))
    return to_inferencex(analysis, summary_of(analysis), deployment)


def export_records_csv(run: AnyPath) -> Iterator[str]:
    """Return a run's records as CSV, in pieces, each of which ends a row."""
    return records_csv(StoredRun(Path(run)))


def export_tasks_csv(run: AnyPath) -> str:
    """Return the tasks on which a run's arms differ as CSV, with the replies if it kept them."""
    stored = StoredRun(Path(run))
    if not stored.recipe.workload.tasks:
        problem = "this run is a replay, and has no graded tasks"
        raise InputError(problem, place=str(run), fix="For its requests, use records-csv.")
    return tasks_csv(stored)


def _deployment(server: Mapping[str, Any]) -> Deployment:
    for name in server:
        if name not in Deployment.__struct_fields__:
            fix = suggest(name, Deployment.__struct_fields__)
            raise InputError(f"an aggregate has no `{name}`", place="--server", fix=fix)
    try:
        return msgspec.convert(server, Deployment, strict=False)
    except msgspec.ValidationError as error:
        fix = "Write it like hw=h200, num_gpus=8 or disagg=false."
        raise InputError(str(error).replace("$.", ""), place="--server", fix=fix) from None
