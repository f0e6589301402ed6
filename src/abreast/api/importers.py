"""Compare result folders that the AgentX harness or NeMo Gym wrote."""

from abreast.errors import EvidenceError
from abreast.files.compression import AnyPath
from abreast.integrations.agentx.importer import read_agentx
from abreast.integrations.nemo_gym.condition import evidence_of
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
    try:
        imported = read_gym(named, max_missing, prices or {})
    except EvidenceError as error:
        files = {name: evidence_of(folder) for name, folder in named.items()}
        raise save_refusal(error, files, out, named.values()) from None
    return save_import(imported, out, named.values())
