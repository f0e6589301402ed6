"""Compare result folders that NeMo Gym wrote."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from abreast.api.importing import save_import, save_refusal
from abreast.api.results import AnyPath
from abreast.api.running import RunResult
from abreast.engine.gym import rows
from abreast.errors import EvidenceError, InputError
from abreast.evidence.importers.gym import distinct, read_gym
from abreast.evidence.importers.gym_evidence import evidence_of
from abreast.pricing import Price


def import_gym(
    folders: Sequence[AnyPath],
    *,
    out: AnyPath,
    max_missing: float = 0.0,
    prices: Mapping[str, Price] | None = None,
) -> RunResult:
    """Turn NeMo Gym result folders, one for each arm and the baseline first, into a run.

    `max_missing` is the share of rollouts that may fail or be absent. `prices` are by the name of
    the model that answered or judged. Folders that cannot be compared raise `EvidenceError`, and
    leave their evidence in `out` without a summary.
    """
    paths = [Path(folder) for folder in folders]
    _check_arguments(paths, max_missing)
    try:
        imported = read_gym(paths, max_missing, prices or {})
    except EvidenceError as error:
        names = distinct([path.resolve().name for path in paths])
        files = {name: evidence_of(path) for name, path in zip(names, paths, strict=True)}
        raise save_refusal(error, files, out, paths) from None
    return save_import(imported, out, paths)


def _check_arguments(paths: list[Path], max_missing: float) -> None:
    if not 0 <= max_missing <= 1:
        problem = f"the share of missing rollouts cannot be {max_missing:g}"
        raise InputError(problem, fix="Give a number from 0 to 1, such as 0.05 for 5%.")
    if len(paths) < 2:
        raise InputError("a comparison needs two folders", fix="Name the baseline's first.")
    for index, path in enumerate(paths):
        if not any(rows.find(path, name) for name in (rows.ROLLOUTS, rows.INPUTS)):
            is_there = os.path.exists(path)  # noqa: PTH110
            problem = "this is not a NeMo Gym result folder" if is_there else "does not exist"
            fix = f"Name the folder that holds one condition's {rows.ROLLOUTS}."
            raise InputError(problem, place=str(path), fix=fix)
        if any(path.samefile(earlier) for earlier in paths[:index]):
            raise InputError("is named twice", place=str(path), fix="Name one folder for each arm.")
