"""Bring the AgentX harness's results in, and take a run's out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.api.importing import Folders, Prices, named_folders, save_import
from abreast.api.results import AnyPath
from abreast.api.running import RunResult
from abreast.errors import InputError, suggest
from abreast.evidence.importers.agentx import read_agentx
from abreast.evidence.stored import StoredRun
from abreast.report.csv_export import records_csv
from abreast.report.inferencex import Deployment, to_inferencex


def import_agentx(
    folders: Folders, *, out: AnyPath, prices: Prices | None = None, allow_unlike: bool = False
) -> RunResult:
    """Turn result folders of the AgentX harness or AIPerf into a run: one arm for each.

    `folders` is a list with the baseline first, or maps arms' names to folders. Runs that differ
    in model, seed or data set are refused unless `allow_unlike` is set.
    """
    named = named_folders(folders)
    imported = read_agentx(named, prices or {}, allow_unlike=allow_unlike)
    return save_import(imported, out, named.values())


def export_inferencex(
    run: AnyPath, *, server: Mapping[str, str | int | bool] | None = None
) -> list[dict[str, Any]]:
    """Return each point of a run as InferenceX's aggregate JSON, in its units and definitions.

    `server` fills in what no request shows, such as `hw`, `framework` and `num_gpus`.
    """
    deployment = _deployment(server or {})
    analysis = Analysis(StoredRun(Path(run)))
    return to_inferencex(analysis, summarise(analysis), deployment)


def export_records_csv(run: AnyPath) -> Iterator[str]:
    """Return a run's records as CSV, in pieces, each of which ends a row."""
    return records_csv(StoredRun(Path(run)))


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
