"""Take a run's results out, in other tools' formats."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.errors import InputError, suggest
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath
from abreast.report.csv_export import records_csv
from abreast.report.inferencex import Deployment, to_inferencex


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
