"""Compare result folders that the AgentX harness or NeMo Gym wrote."""

from pathlib import Path

from abreast.errors import EvidenceError, InputError
from abreast.files.compression import AnyPath, locate
from abreast.integrations.agentx.importer import read_agentx
from abreast.integrations.nemo_gym import rows
from abreast.integrations.nemo_gym.import_evidence import evidence_of
from abreast.integrations.nemo_gym.importer import read_gym
from abreast.runner.importing import Folders, Prices, named_folders, save_import, save_refusal
from abreast.runner.run import RunResult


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


def import_gym(
    folders: Folders, *, out: AnyPath, max_missing: float = 0.0, prices: Prices | None = None
) -> RunResult:
    """Turn NeMo Gym result folders into a run: one arm for each.

    `folders` is a list with the baseline first, or maps arms' names to folders. `max_missing` is
    the share of rollouts that may fail or be absent. `prices` are by the model that answered or
    judged. Folders that cannot be compared raise `EvidenceError`, and leave their evidence in
    `out` without a summary.
    """
    named = named_folders(folders)
    _check_gym_arguments(list(named.values()), max_missing)
    try:
        imported = read_gym(named, max_missing, prices or {})
    except EvidenceError as error:
        files = {name: evidence_of(folder) for name, folder in named.items()}
        raise save_refusal(error, files, out, named.values()) from None
    return save_import(imported, out, named.values())


def _check_gym_arguments(folders: list[Path], max_missing: float) -> None:
    if not 0 <= max_missing <= 1:
        problem = f"the share of missing rollouts cannot be {max_missing:g}"
        raise InputError(problem, fix="Give a number from 0 to 1, such as 0.05 for 5%.")
    if len(folders) < 2:
        fix = "Name the baseline's folder, and then the router's."
        raise InputError("a comparison needs at least two folders", fix=fix)
    for index, folder in enumerate(folders):
        place = str(folder)
        if not any(locate(folder, name) for name in (rows.ROLLOUTS, rows.INPUTS)):
            fix = f"Name the folder that holds one condition's {rows.ROLLOUTS}."
            raise InputError("this is not a NeMo Gym result folder", place=place, fix=fix)
        if any(folder.samefile(earlier) for earlier in folders[:index]):
            raise InputError("is named twice", place=place, fix="Name one folder for each arm.")
