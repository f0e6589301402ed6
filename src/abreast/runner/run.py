"""Run a recipe into a run folder, or go on with one that was interrupted."""

import dataclasses
import itertools
import os
import sys
from decimal import Decimal
from pathlib import Path
from typing import Protocol

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.precision import has_precision
from abreast.analysis.summarise import summarise
from abreast.analysis.summary import Summary
from abreast.control import Stop
from abreast.engine.budget import BudgetAccount
from abreast.engine.context import RunContext
from abreast.errors import AbreastError
from abreast.evidence import layout
from abreast.evidence.digests import seal
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import Noted
from abreast.evidence.ledgers import save_exports
from abreast.evidence.origins import is_own, remember_origin
from abreast.evidence.prices import load_catalog
from abreast.evidence.receipt import Receipt
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath
from abreast.recipe.load import RecipeFile, with_defaults_of
from abreast.recipe.model import RunClass
from abreast.recipe.portable import PATH_PREFIX
from abreast.records import DropOut, TapCall
from abreast.report.formats import result_files
from abreast.report.progress import Progress
from abreast.runner.checks import check_all, unchecked
from abreast.runner.engines import Integrations
from abreast.runner.environment import check_environment, run_variables
from abreast.runner.execution import INTERRUPTED, drive, refuse_running_loop
from abreast.runner.fingerprints import filled_settings, fingerprints_of
from abreast.runner.grading import Grading, Replies
from abreast.runner.installing import install_services
from abreast.runner.preparation import Prepared, prepared
from abreast.runner.progress import PacedRecorder
from abreast.runner.providers import Host, ProviderSync
from abreast.runner.proxies import check_proxies, in_words, proxied_routes
from abreast.runner.receipts import command_line, new_receipt, new_salt
from abreast.runner.resuming import (
    check_same_recipe,
    default_folder,
    folder_to_resume,
    is_finished,
    likely_run,
    resumable,
    rounds_to_keep,
    set_false_start_aside,
)
from abreast.runner.rounds import Runner
from abreast.runner.search import Search
from abreast.runner.tapping import RunningTap
from abreast.services.group import ServiceGroup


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
    stopped_by_budget: bool = False


def execute(
    source: RecipeFile,
    integrations: Integrations,
    *,
    out: AnyPath | None,
    listener: Listener | None,
    resume: bool = False,
    run_class: RunClass | None = None,
    repeats: StoredRun | None = None,
) -> RunResult:
    """Run a recipe that is loaded already. With `repeats`, it must mean what that run's meant."""
    refuse_running_loop("run")
    earlier = repeats or (likely_run(source, out) if resume else None)
    if resume and earlier and (then := earlier.declared.recipe) != source.recipe:
        source = dataclasses.replace(source, recipe=with_defaults_of(then, source))
    with prepared(source, integrations, run_class, earlier) as job:
        if repeats:
            check_same_recipe(job, repeats, "Restore the data and tokenizer in its receipt.")
        attempt = _Attempt(job, integrations, out, listener)
        try:
            receipt = attempt.take_stock(repeats, earlier if resume else None)
            if out and not (resume or repeats):
                set_false_start_aside(Path(out), attempt.say)
            with RunFolder(_folder_for(job, receipt, out, resume)) as folder:
                if not (resume and folder.has_run):
                    attempt.begin(folder, receipt)
                elif not attempt.resume(folder, receipt):
                    return RunResult(folder.path, summarise(Analysis(StoredRun(folder.path))))
                return attempt.play(folder, receipt.salt)
        except AbreastError as error:
            raise error.rewritten(attempt.redactor.hide_secrets) from None


class _Attempt:
    """One try at a run, the first or a later one. Making it checks the environment."""

    def __init__(
        self,
        job: Prepared,
        integrations: Integrations,
        out: AnyPath | None,
        listener: Listener | None,
    ) -> None:
        self._job, self._integrations, self._listener = job, integrations, listener
        self._variables = run_variables(job.source)
        secrets = check_environment(job.source, self._variables, job.gateways.values())
        secrets |= job.provider.secrets() if job.provider else set()
        self._filled = list(filled_settings(job, self._variables))
        self._missing: dict[str, str] = {}  # why some of a league's arms could not be installed
        folders = _private_folders(job.source, out)
        self.redactor = Redactor(secrets, folders, job.workload.without_prompts)

    def say(self, words: str) -> None:
        if self._listener is not None:
            self._listener.say(self.redactor.hide_secrets(words))

    def take_stock(self, repeats: StoredRun | None, resumed: StoredRun | None) -> Receipt:
        """Install the outside tools, ask the services for their versions, and write it all down."""
        job, clean = self._job, self.redactor.clean
        with job.source.locating_errors():
            engine = self._integrations.engine.install(job.source, self.say)
            # What a run began without, it goes on without.
            dropouts = resumed.history.dropouts.values() if resumed else ()
            left_out = [each.arm for each in dropouts if each.stage == "install"]
            tools, services, self._missing = install_services(
                job, self._variables, clean, self.say, left_out
            )
        command = [clean(word) for word in command_line()]
        reproduces = repeats.receipt.run_id if repeats else None
        fingerprints = fingerprints_of(self._filled, salt := new_salt(), public=True)
        proxies = proxied_routes(job.source, self._variables, salt)
        return new_receipt(
            job, command, services, engine, tools, reproduces, salt, fingerprints, proxies
        )

    def begin(self, folder: RunFolder, receipt: Receipt) -> None:
        job = self._job
        folder.check_empty(recipe_text := self.redactor.clean_recipe(job.source.portable_text))
        if job.provider:
            thread_id = job.provider.announce(receipt.run_id, job.recipe)
            receipt = msgspec.structs.replace(receipt, thread_id=thread_id)
        folder.begin(recipe_text, receipt)
        private = fingerprints_of(self._filled, receipt.salt, public=False)
        remember_origin(StoredRun(folder.path), job.source, private)

    def resume(self, folder: RunFolder, today: Receipt) -> bool:
        """Cut the folder back to the rounds that count, and return whether any is left to play."""
        stored = resumable(self._job, folder.path, today, self._filled)
        if is_finished(stored, kept := rounds_to_keep(stored), self.say):
            self.say(f"{folder.path} is complete already, so nothing was sent.")
            return False
        check_proxies(self._job.source, self._variables, stored.receipt)
        again = stored.finished_rounds()[len(kept) :]
        folder.resume(stored, today.salt, today.command, kept)
        if again:
            model, concurrency, round_ = again[0].key
            level = stored.recipe.load.level(concurrency)
            words = (
                f"A server went down in round {round_ + 1} of {model} × {level}, so the run "
                f"was resumed from there, and {len(again)} finished round(s) were set aside."
            )
            folder.append(layout.JOURNAL, Noted(words=words))
            self.say(words)
        return True

    def play(self, folder: RunFolder, salt: str) -> RunResult:
        """Play the rounds that the folder lacks, and seal it however that ends."""
        job, provider, listener = self._job, self._job.provider, self._listener
        for note in job.expansion.notes if job.expansion else ():
            self.say(note)
        for warning in job.plan().warnings if job.recipe.budget else ():
            self.say(f"Warning: {warning}")
        stored, stop = StoredRun(folder.path), Stop()
        replies = Replies(job.source, job.workload)
        recorder = PacedRecorder(folder, stored, self.redactor, stop, job.workload, replies)
        for words in in_words(stored.receipt.proxies):
            self.say(words)
            recorder.remark(words)
        if provider:
            provider.attach(stored, Host(self.redactor.hide, recorder.remark))
        # Its first rounds' services inherited everything, and these must be the same systems.
        inherited = [*os.environ] if stored.format == 1 and is_own(stored) else []
        context = RunContext(job.source, job.workload, self._variables, recorder, stop, salt)
        context.adaptations += stored.history.adaptations
        for arm, why in self._missing.items():
            first = stored.every_round()[0]._asdict()
            recorder.dropped_out(DropOut(**first, arm=arm, stage="install", reason=why))
        account = _account(stored, recorder, stop)

        def on_call(call: TapCall) -> None:
            if account:
                account.charge_call(call)
            recorder.call(call)

        runner = Runner(
            context,
            self._integrations,
            ServiceGroup(job.source, job.gateways, self._variables, recorder, stop, inherited),
            account,
            Grading(context, replies, account),
            provider.open_terms if provider else None,
            lambda model, lanes: has_precision(StoredRun(folder.path), model, lanes),
            [*stored.history.dropouts, *self._missing],
            tap=RunningTap(context, job.recipe.tap, on_call) if job.recipe.tap else None,
            search=Search(stored, recorder) if job.recipe.capacity else None,
        )
        finished = {each.key for each in stored.history.rounds}
        remaining = [key for key in stored.every_round() if key not in finished]
        sync = ProviderSync(provider, folder.path, self.say)
        with sync.serving():
            interrupted = drive(
                lambda: runner.run(remaining, sync.point_finished),
                stop,
                lambda: listener.update(recorder.progress()) if listener is not None else None,
                self.say,
            )
            try:
                if job.recipe.league and not stop.reason:
                    self._check(StoredRun(folder.path), recorder)
            except KeyboardInterrupt:
                interrupted = True
                stop.request(INTERRUPTED)
            recorder.finish()
            if recorder.failure:
                raise recorder.failure
            save_exports(stored, job.source, self.redactor.clean)
            sync.end(summary := conclude(folder.path))
        if stop.error:
            raise stop.error
        return RunResult(folder.path, summary, interrupted, stop.by_budget)

    def _check(self, stored: StoredRun, recorder: PacedRecorder) -> None:
        if routes := unchecked(stored):
            self.say(f"Checking {', '.join(route.arm.name for route in routes)}.")
            check_all(self._job.source, routes, self._integrations.gateway_of, recorder.checked)


def _folder_for(job: Prepared, receipt: Receipt, out: AnyPath | None, resume: bool) -> Path:
    if out:
        return Path(out)
    return folder_to_resume(job) if resume else default_folder(job.recipe.name, receipt.run_id)


def _account(stored: StoredRun, recorder: PacedRecorder, stop: Stop) -> BudgetAccount | None:
    """Open the budget where the run's earlier tries left it."""
    if (budget := stored.recipe.budget) is None:
        return None
    if budget.usd:
        load_catalog()
    spent = stored.history.committed
    account = BudgetAccount(
        budget, (spent.tokens, spent.usd or Decimal(0)), recorder.price_of, recorder, stop
    )
    for record in itertools.chain(stored.records(), stored.discarded_records()):
        account.recall(record)
    return account


def _private_folders(source: RecipeFile, out: AnyPath | None) -> list[Path]:
    named = [Path(v) for name, v in source.variables.items() if name.startswith(PATH_PREFIX)]
    outputs = [Path(out).absolute().parent] if out else []
    return [source.folder, Path.cwd(), Path(sys.prefix), *named, *outputs]


def conclude(folder: Path) -> Summary:
    """Write the summary and reports of the evidence that is on disk, and seal the folder."""
    summary = summarise(Analysis(StoredRun(folder)))
    contents = result_files(summary)
    msgspec.json.decode(contents[layout.SUMMARY], type=Summary)  # it must read back
    for name, content in contents.items():
        layout.write_atomically(folder / name, content)
    seal(folder)
    return summary
