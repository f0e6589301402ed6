"""Run a recipe into a run folder, or go on with one that was interrupted."""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Protocol

import msgspec

from abreast.analysis.plan import Plan
from abreast.analysis.summary import Summary
from abreast.api.engines import Tools, install_tools, player_for
from abreast.api.execution import drive, refuse_running_loop
from abreast.api.liaison import Liaison
from abreast.api.pace import PacedRecorder
from abreast.api.preparation import Prepared, prepared
from abreast.api.providers import Host
from abreast.api.receipts import command_line, new_receipt, new_salt, service_versions
from abreast.api.results import AnyPath, conclude, summarise
from abreast.engine.budget import Purse
from abreast.engine.control import Stop
from abreast.engine.environment import check_environment, run_variables
from abreast.engine.material import Material, Stage
from abreast.engine.runner import Runner, rounds_of
from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.catalog import load_catalog
from abreast.evidence.digests import broken_digests
from abreast.evidence.folder import RunFolder
from abreast.evidence.ledgers import save_exports
from abreast.evidence.origins import remember_origin
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun, locate
from abreast.recipe.load import RecipeFile, load_recipe
from abreast.recipe.model import RunClass
from abreast.recipe.portable import PATH_PREFIX
from abreast.report.progress import Progress
from abreast.workload.tasks.model import TaskSet

RUNS = Path("runs")


class Listener(Protocol):
    """Hears how a run is going. It is called on the measuring thread, so it must be quick."""

    def update(self, progress: Progress) -> None:
        """Hear where the run stands, about twice a second."""

    def say(self, words: str) -> None:
        """Hear a warning or a remark."""


@dataclasses.dataclass(frozen=True)
class RunResult:
    """A run folder and its summary."""

    folder: Path
    summary: Summary
    interrupted: bool = False


def plan(recipe: AnyPath, *, run_class: RunClass | None = None) -> Plan:
    """Validate a recipe and its data, and preview its requests, time and cost. Nothing is sent."""
    with prepared(load_recipe(Path(recipe)), run_class) as job:
        return job.plan()


def run(
    recipe: AnyPath,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    run_class: RunClass | None = None,
    listener: Listener | None = None,
) -> RunResult:
    """Run a recipe into `out`, or into a new folder under `runs/`.

    `resume` keeps the finished rounds of an earlier try and plays the rest. `run_class` runs the
    recipe in a lower class than its own. A failed gate or an early stop is a result, not an error.
    """
    source = load_recipe(Path(recipe))
    return run_source(source, out=out, resume=resume, run_class=run_class, listener=listener)


def run_source(
    source: RecipeFile,
    *,
    out: AnyPath | None,
    listener: Listener | None,
    resume: bool = False,
    run_class: RunClass | None = None,
    repeats: StoredRun | None = None,
) -> RunResult:
    """Run a recipe that is loaded already. With `repeats`, it must mean what that run's meant."""
    say = listener.say if listener is not None else lambda _: None
    refuse_running_loop()
    earlier = repeats or (_run_to_resume(source, out) if resume else None)
    with prepared(source, run_class, earlier) as job:
        source = dataclasses.replace(source, recipe=job.recipe)
        if repeats:
            _check_same_recipe(job, repeats, "Restore the traces and tokenizer in its receipt.")
        variables = run_variables(source)
        secrets = check_environment(source, variables)
        secrets |= job.provider.secrets() if job.provider else set()
        prompts = [task.prompt for task in job.work.tasks] if isinstance(job.work, TaskSet) else []
        redactor = Redactor(secrets, _private_folders(source, out), prompts)
        try:
            with source.locating_errors():
                tools = install_tools(source, say)
                services = service_versions(job, variables, redactor)
            command = [redactor.clean(word) for word in command_line()]
            receipt = new_receipt(
                job, command, services, tools, repeats.receipt.run_id if repeats else None
            )
            path = Path(out) if out else _default_folder(job, receipt.run_id, resume)
            with RunFolder(path) as folder:
                salt = receipt.salt
                if not (resume and folder.has_run):
                    folder.check_empty(recipe_text := redactor.clean_recipe(source.portable_text))
                    if job.provider:
                        thread_id = job.provider.announce(receipt.run_id, job.recipe)
                        receipt = msgspec.structs.replace(receipt, thread_id=thread_id)
                    folder.begin(recipe_text, receipt)
                    remember_origin(receipt.run_id, source)
                elif _is_finished(stored := _resumable(job, path, services), say):
                    say(f"{path} is complete already, so nothing was sent.")
                    return RunResult(path, summarise(path))
                else:
                    folder.resume(stored, salt := new_salt(), command)
                for note in job.expansion.notes if job.expansion else ():
                    say(note)
                for warning in job.plan().warnings if job.recipe.budget else ():
                    say(f"Warning: {warning}")
                return _play(job, tools, folder, salt, variables, redactor, listener, say)
        except AbreastError as error:
            raise error.rewritten(redactor.hide_secrets) from None


def _play(
    job: Prepared,
    tools: Tools,
    folder: RunFolder,
    salt: str,
    variables: Mapping[str, str],
    redactor: Redactor,
    listener: Listener | None,
    say: Callable[[str], None],
) -> RunResult:
    recipe, stored, stop = job.recipe, StoredRun(folder.path), Stop()
    material = Material(recipe, job.work, job.location, job.vocabulary, salt)
    recorder = PacedRecorder(folder, stored, redactor, stop, material)
    if job.provider:
        job.provider.attach(stored, Host(redactor.hide, recorder.remark))
    open_terms = job.provider.open_terms if job.provider else None
    purse = _purse(stored, recorder, stop)
    stage = Stage(job.source, material, variables, recorder, stop)
    runner = Runner(stage, player_for(stage, tools), purse, open_terms)
    finished = {finished.key for finished in stored.history.rounds}
    liaison = Liaison(job.provider, folder.path, lambda words: say(redactor.hide_secrets(words)))
    with liaison.serving():
        interrupted = drive(
            lambda: runner.run(finished, liaison.point_finished),
            stop,
            lambda: listener.update(recorder.progress()) if listener is not None else None,
            say,
        )
        recorder.finish()
        if recorder.failure:
            raise recorder.failure
        save_exports(stored, job.source, redactor.clean)
        liaison.end(summary := conclude(folder.path))
    if stop.error:
        raise stop.error
    return RunResult(folder.path, summary, interrupted)


def _purse(stored: StoredRun, recorder: PacedRecorder, stop: Stop) -> Purse | None:
    """Open the budget where the run's earlier tries left it."""
    if (budget := stored.recipe.budget) is None:
        return None
    if budget.usd:
        load_catalog()
    spent = stored.history.committed
    purse = Purse(
        budget, (spent.tokens, spent.usd or Decimal(0)), recorder.price_of, recorder, stop
    )
    for record in itertools.chain(stored.records(), stored.discarded_records()):
        purse.recall(record)
    return purse


def _private_folders(source: RecipeFile, out: AnyPath | None) -> list[Path]:
    named = [Path(v) for name, v in source.variables.items() if name.startswith(PATH_PREFIX)]
    outputs = [Path(out).absolute().parent] if out else []
    return [source.folder, Path.cwd(), Path(sys.prefix), *named, *outputs]


def _run_to_resume(source: RecipeFile, out: AnyPath | None) -> StoredRun | None:
    """Return the likely run, before the digest that tells for sure can be worked out."""
    return next(_readable_runs([Path(out)] if out else _newest_first(source.recipe.name)), None)


def _newest_first(recipe_name: str) -> list[Path]:
    return sorted(RUNS.glob(f"{layout.file_name(recipe_name)}-*"), reverse=True)


def _readable_runs(paths: list[Path]) -> Iterator[StoredRun]:
    for path in paths:
        with contextlib.suppress(AbreastError):
            yield StoredRun(path)


def _default_folder(job: Prepared, run_id: str, resume: bool) -> Path:
    if not resume:
        return RUNS / f"{layout.file_name(job.recipe.name)}-{run_id}"
    for stored in _readable_runs(_newest_first(job.recipe.name)):
        if stored.receipt.recipe_digest == job.digest:
            return stored.folder
    fix = "Name its folder with --out, or start afresh without --resume."
    raise InputError("no run of this recipe is here", place=f"{RUNS}/", fix=fix)


def _check_same_recipe(job: Prepared, stored: StoredRun, fix: str) -> None:
    if job.digest != stored.receipt.recipe_digest:
        same_data = job.work.sha256 == stored.receipt.dataset.sha256
        problem = f"this run had {'another recipe or tokenizer' if same_data else 'other data'}"
        raise InputError(problem, place=str(stored.folder), fix=fix)


def _resumable(job: Prepared, path: Path, services: dict[str, str | None]) -> StoredRun:
    stored, fix = StoredRun(path), "Resume it exactly as it began, or start a new run."
    _check_same_recipe(job, stored, fix)
    if services != stored.receipt.versions.services:
        raise InputError("a service's version has changed since", place=str(path), fix=fix)
    return stored


def _is_finished(stored: StoredRun, say: Callable[[str], None]) -> bool:
    """Tell whether nothing is left to do, and refuse a folder that going on would spoil."""
    folder = stored.folder
    all_played = {round_.key for round_ in stored.finished_rounds()} >= {*rounds_of(stored.recipe)}
    was_sealed = bool(locate(folder, layout.DIGESTS) and locate(folder, layout.SUMMARY))
    changes = broken_digests(folder) if was_sealed else []
    if was_sealed and all_played:
        if changes:
            problem = f"this run is complete, but has changed since: {changes[0]}"
            raise EvidenceError(problem, place=str(folder), fix="Restore it, or start a new run.")
        return True
    for name in (layout.RECORDS, layout.JOURNAL):
        if (path := locate(folder, name)) not in (None, folder / name):
            raise InputError("cannot be added to", place=str(path), fix="Decompress it first.")
    if changes:
        say(f"Warning: the run has changed since it stopped: {changes[0]}.")
    return False
