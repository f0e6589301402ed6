"""Deal with an earlier try: find the run that `--resume` means, and check that it can go on."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from abreast.analysis.table import key_of
from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.digests import broken_digests
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import RoundFinished
from abreast.evidence.origins import known_fingerprints, restored
from abreast.evidence.receipt import Receipt
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath, locate
from abreast.recipe.load import RecipeFile
from abreast.runner.checks import unchecked
from abreast.runner.fingerprints import Filled, check_fingerprints
from abreast.runner.outages import rounds_of_outages
from abreast.runner.preparation import Prepared
from abreast.runner.trust import actions_of, require_trust
from abreast.services.gateway import GatewayOf

RUNS = Path("runs")

_FAILED = "-failed-"


def default_folder(recipe_name: str, run_id: str) -> Path:
    """Return where a run goes that is given no folder."""
    return RUNS / f"{layout.file_name(recipe_name)}-{run_id}"


def likely_run(source: RecipeFile, out: AnyPath | None) -> StoredRun | None:
    """Return the run to resume, before the digest that tells for sure can be worked out."""
    runs = list(readable([Path(out)] if out else _newest_first(source.recipe.name)))
    alike = [run for run in runs if run.declared.recipe == source.recipe]
    return next(iter(alike or runs), None)


def folder_to_resume(job: Prepared) -> Path:
    """Return the newest run of this recipe in the default place."""
    for stored in readable(_newest_first(job.recipe.name)):
        if job.digest in stored.digests():
            return stored.folder
    fix = "Name its folder with --out, or start afresh without --resume."
    raise InputError("no run of this recipe is here", place=f"{RUNS}/", fix=fix)


def check_same_recipe(job: Prepared, stored: StoredRun, fix: str) -> None:
    """Refuse a recipe that does not mean what a stored run's meant."""
    if job.digest not in stored.digests():
        same_data = job.dataset.sha256 == stored.receipt.dataset.sha256
        data = "other tasks" if job.recipe.workload.tasks else "other traces"
        problem = f"this run had {'another recipe or tokenizer' if same_data else data}"
        raise InputError(problem, place=str(stored.folder), fix=fix)


def resumable(job: Prepared, path: Path, today: Receipt, filled: list[Filled]) -> StoredRun:
    """Return the run in a folder, unless its receipt would be untrue of the rest of it."""
    stored, fix = StoredRun(path), "Resume it exactly as it began, or start a new run."
    check_same_recipe(job, stored, fix)
    check_fingerprints(filled, stored.receipt.salt, known_fingerprints(stored))
    if today.versions.services != stored.receipt.versions.services:
        raise InputError("a service's version has changed since", place=str(path), fix=fix)
    if today.versions.tools != stored.receipt.versions.tools:
        raise InputError("a tool's packages have changed since", place=str(path), fix=fix)
    return stored


def rounds_to_keep(stored: StoredRun) -> list[RoundFinished]:
    """Return the finished rounds, up to the first in which a server went down.

    When a league's gateway goes down, or an arm's service in a search, that is its result.
    """
    entrants, crashes = stored.recipe.entrants, stored.history.crashes
    needed = (r for r in stored.records() if r.arm not in entrants and key_of(r) not in crashes)
    down = rounds_of_outages(needed)
    return list(itertools.takewhile(lambda each: each.key not in down, stored.finished_rounds()))


def is_finished(stored: StoredRun, kept: list[RoundFinished], say: Callable[[str], None]) -> bool:
    """Tell whether nothing is left to do, and refuse a folder that going on would spoil."""
    folder = stored.folder
    every_round = set(stored.every_round())
    was_sealed = bool(locate(folder, layout.DIGESTS) and locate(folder, layout.SUMMARY))
    changes = broken_digests(folder) if was_sealed else []
    is_searching = stored.recipe.capacity and not stored.history.search_ended
    if (
        was_sealed
        and not is_searching
        and {each.key for each in stored.finished_rounds()} >= every_round
    ):
        if changes:
            problem = f"this run is complete, but has changed since: {changes[0]}"
            raise EvidenceError(problem, place=str(folder), fix="Restore it, or start a new run.")
        if {each.key for each in kept} >= every_round and not unchecked(stored):
            return True
    for name in (layout.RECORDS, layout.CALLS, layout.JOURNAL):
        if (path := locate(folder, name)) not in (None, folder / name):
            raise InputError("cannot be added to", place=str(path), fix="Decompress it first.")
    if changes:
        say(f"Warning: the run has changed since it stopped: {changes[0]}.")
    return False


def recipe_to_repeat(
    stored: StoredRun, gateway_of: GatewayOf, *, trust: bool, recipe_dir: AnyPath | None = None
) -> RecipeFile:
    """Return a stored run's recipe, with its files and keys found again, if it may be run."""
    if tool := stored.receipt.imported:
        problem = f"this run was imported from {tool}, so its recipe does not tell how to repeat it"
        fix = "Run that tool again, and import the result."
        raise InputError(problem, place=str(stored.folder), fix=fix)
    folder = Path(recipe_dir) if recipe_dir else None
    source = restored(stored.declared, stored.receipt.run_id, folder)
    require_trust(stored, actions_of(source, gateway_of), trust=trust)
    return source


def set_false_start_aside(folder: Path, say: Callable[[str], None]) -> None:
    """Free the name of a run that ended before it measured anything, as after a mistyped model."""
    if not locate(folder, layout.RECEIPT) or folder.is_symlink() or folder.name in ("", ".."):
        return
    # Whatever goes wrong here, the folder is then refused like any other that is in use.
    with contextlib.suppress(AbreastError, OSError), RunFolder(folder):
        if _is_false_start(StoredRun(folder)) and not Path.cwd().is_relative_to(folder.resolve()):
            names = (folder.with_name(f"{folder.name}{_FAILED}{n}") for n in itertools.count(1))
            folder.rename(aside := next(name for name in names if not os.path.lexists(name)))
            say(f"{folder} held a try that measured nothing. It is now {aside}.")


def _is_false_start(stored: StoredRun) -> bool:
    measured = stored.history.attempt > 1 or any(r.phase == "measure" for r in stored.records())
    # A provider's transcript may still be waiting in the folder for `abreast sync`.
    return not (measured or stored.recipe.provider or broken_digests(stored.folder))


def _newest_first(recipe_name: str) -> list[Path]:
    found = RUNS.glob(default_folder(recipe_name, "*").name)
    return sorted(
        (p for p in found if not re.search(rf"{_FAILED}\d{{1,5}}$", p.name)), reverse=True
    )


def readable(paths: list[Path]) -> Iterator[StoredRun]:
    """Yield the runs in those of some folders that hold one."""
    for path in paths:
        with contextlib.suppress(AbreastError):
            yield StoredRun(path)
