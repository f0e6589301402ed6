"""Run the harness for one arm's share of a round, and follow what it prints."""

import asyncio
import contextlib
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from abreast.engine.context import Play, RunContext
from abreast.engine.sender import Sender
from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.files.hub import download_tokenizer
from abreast.integrations.agentx import config, inputs
from abreast.integrations.agentx.config import check_rules, is_relayed
from abreast.integrations.agentx.export import Export, read_export
from abreast.integrations.agentx.inputs import Unsent
from abreast.integrations.agentx.relay import PHASE_HEADER, Relay
from abreast.integrations.agentx.rows import REJECTED
from abreast.integrations.agentx.workspace import ARGUMENTS, Workspace
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.records import ArmRound, Record, RoundKey
from abreast.runner.engines import Engine
from abreast.runner.preparation import tokenizer_of
from abreast.services.programs import private_folder, run_program
from abreast.services.tool_environment import ToolEnvironment, install, interpreter_of
from abreast.workload.traces.corpus import Corpus, open_corpus
from abreast.workload.traces.replay import Replay

# Openly licensed, 2 MB, and trained on code, which is what the harness's prompts look like.
DEFAULT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
NOTABLE_DRIFT = 0.1
REMINDER_S = 30.0

_NEWEST_PYTHON = (3, 13)  # that the harness accepts
_ALL_ANSWERED = "All credits completed"
_GIVING_UP = "--failed-request-threshold exceeded"
_STEPS = {
    "AIPerf System is CONFIGURING": "building its prompts",
    "Phase warmup (warmup) started": "warming up",
    "Phase profiling (profiling) started": "measuring",
    _ALL_ANSWERED: "writing its results",
}
_MOST_CHARACTERS = 400


class AgentXEngine(Engine):
    """The official harness as an engine."""

    def check(self, recipe: Recipe) -> None:
        """Refuse a setting that the harness cannot honour."""
        check_rules(recipe)

    def install(self, source: RecipeFile, say: Callable[[str], None]) -> ToolEnvironment:
        """Return the environment of the recipe's version, and have its tokenizer at hand."""
        settings = source.recipe.agentx
        python = interpreter_of(source, settings.python, ("agentx", "python"))
        if python is None and sys.version_info[:2] > _NEWEST_PYTHON:
            python = ".".join(map(str, _NEWEST_PYTHON))
        self._tokenizer = _tokenizer_file(source)
        requirement = f"agentx-harness=={settings.version}"
        self._tool = install(requirement, python=python, keys=("agentx",), say=say)
        return self._tool

    def open(self, context: RunContext) -> AbstractAsyncContextManager[Play]:
        """Hold nothing between rounds: each starts the harness anew."""
        return contextlib.nullcontext(_Harness(context, self._tool, self._tokenizer).play)


def _tokenizer_file(source: RecipeFile) -> Path:
    tokenizer = tokenizer_of(source)
    if isinstance(tokenizer, Path):
        return tokenizer / "tokenizer.json" if tokenizer.is_dir() else tokenizer
    return download_tokenizer(tokenizer or DEFAULT_TOKENIZER)


class _Harness:
    def __init__(self, context: RunContext, tool: ToolEnvironment, tokenizer: Path) -> None:
        self._context, self._tool, self._recipe = context, tool, context.source.recipe
        self._tokenizer = tokenizer
        self._official = inputs.official_corpus(context.source)
        self._remarked: set[tuple[str, ...]] = set()

    async def play(self, key: RoundKey, sender: Sender) -> ArmRound:
        """Run it once. Whatever goes wrong stops the run, with the evidence kept."""
        with self._stopping_on_errors(), private_folder() as folder:
            space = Workspace(folder)
            corpus, has_system = await asyncio.to_thread(self._lay_out, space, key)
            with corpus:
                try:
                    return await self._replay(space, key, sender, corpus, has_system)
                finally:
                    for name, lines in space.evidence():
                        self._context.observer.artifact(key, sender.route.arm.name, name, lines)
        return ArmRound(arm=sender.route.arm.name)

    @contextlib.contextmanager
    def _stopping_on_errors(self) -> Iterator[None]:
        try:
            yield
        except AbreastError as error:
            self._context.stop.request(error)
        except OSError as error:
            problem = f"the harness's files cannot be written ({error.strerror})"
            fix = "Make room in the temporary folder, or set TMPDIR to another."
            self._context.stop.request(EvidenceError(problem, fix=fix))

    def _lay_out(self, space: Workspace, key: RoundKey) -> tuple[Corpus, bool]:
        inputs.write_overlay(space.inputs / "overlay", self._official)
        inputs.write_tokenizer(space.inputs / "hub", self._tokenizer)
        replay = self._context.workload
        assert isinstance(replay, Replay)
        has_system = inputs.write_traces(space.inputs / config.TRACES, replay, self._recipe, key)
        # Planned anew, because the harness labels hidden chains by their lengths after scaling.
        return open_corpus(space.inputs / config.TRACES), has_system

    async def _replay(
        self, space: Workspace, key: RoundKey, sender: Sender, corpus: Corpus, has_system: bool
    ) -> ArmRound:
        context, route = self._context, sender.route

        async def run(endpoint: config.Endpoint, shown: dict[str, str]) -> tuple[Export, Unsent]:
            model = sender.target.body_fields["model"]
            recipe, official = self._recipe, self._official
            document = config.harness_config(
                recipe, key, route, model, endpoint, official=official, has_system=has_system
            )
            space.write_config(document, shown)
            broken = config.broken_rules(recipe, endpoint, official=official, has_system=has_system)
            if broken:
                words = f"The harness ran with `unsafe_override`, because {'; '.join(broken)}."
                self._remark_once(tuple(broken), words)
            status = await self._start(space, key, route.arm.name, endpoint.variables | shown)
            space.settle()
            export = await asyncio.to_thread(read_export, space.results, key, route.arm.name)
            self._check_ending(space, key, route.arm.name, export, status)
            return export, inputs.add_plans(export.records, corpus)

        if is_relayed(self._recipe):
            async with Relay(context, key, sender) as relay:
                endpoint = config.relayed_endpoint(route, relay.url, relay.token)
                export, unsent = await run(endpoint, {"ABREAST_PHASE_HEADER": PHASE_HEADER})
                await relay.finish(export.records)
            report = relay.report
        else:
            endpoint = config.direct_endpoint(route, sender.target, context.variables)
            export, unsent = await run(endpoint, {})
            for record in export.records:
                context.observer.record(record)
            report = ArmRound(arm=route.arm.name)
        self._remark_on(key.model, route.arm.name, export.records)
        if unsent.otherwise and self._recipe.load.sessions and not context.stop.reason:
            context.observer.remark(
                f"{key.model}, {route.arm.name}, concurrency {key.concurrency}: the harness left "
                f"out {unsent.otherwise:,} turns, since it starts no more background subagents "
                "once the last session has sent its last main turn."
            )
        harness = export.report(official_corpus=self._official is not None, with_plugin=True)
        return replace(report, abandoned_turns=unsent.after_overflows, harness=harness)

    async def _start(
        self, space: Workspace, key: RoundKey, arm: str, variables: dict[str, str]
    ) -> int | None:
        context, place = self._context, f"{key.model} × {key.concurrency}, {arm}"
        console = _Console(space.console, lambda now: context.observer.activity(f"{place}: {now}"))
        with contextlib.closing(console):
            return await run_program(
                [self._tool.program("agentx"), *ARGUMENTS],
                cwd=space.inputs,
                env=space.environment(context.variables) | variables,
                scratch=space.inputs,
                on_line=console.hear,
                stop=context.stop,
            )

    def _check_ending(
        self, space: Workspace, key: RoundKey, arm: str, export: Export, status: int | None
    ) -> None:
        """Stop the run unless the harness played to the end.

        Its exit status cannot tell: it is 1 also after a whole run that is no valid submission.
        Nor can its summary alone, for it writes none if it takes every request for a failure.
        """
        printed = space.console.read_text("utf-8", errors="replace")
        measured = any(record.phase == "measure" for record in export.records)
        played_out = _ALL_ANSWERED in printed and _GIVING_UP not in printed
        whole = not export.summary.was_cancelled if export.summary else played_out
        if status is None or (whole and measured):
            return
        error = InputError(
            f"the harness gave up with status {status}: {_last_words(printed)}",
            place=f"arm `{arm}`, model `{key.model}`",
            fix="Its config and all its output are in the run's logs/ folder.",
        )
        # One that sent nothing is a mistake in the recipe; one that fails later is not.
        self._context.stop.request(str(error) if export.records else error)

    def _remark_on(self, model: str, arm: str, records: list[Record]) -> None:
        counted = [r for r in records if r.ok and r.input_tokens and r.planned_input_tokens]
        planned = sum(record.planned_input_tokens or 0 for record in counted)
        share = sum(record.input_tokens or 0 for record in counted) / planned if planned else 1
        if abs(share - 1) > NOTABLE_DRIFT:
            self._remark_once(
                ("drift", model, arm),
                f"{model}, {arm}: the server counted {share:.0%} of the intended prompt tokens. "
                "Set `tokenizer` to the model's own, since the harness sizes prompts with it.",
            )
        if any(REJECTED in record.notes for record in records):
            self._remark_once(
                ("rejected", model, arm),
                f"{model}, {arm}: the harness took good replies for failures, so its own figures "
                "leave them out. Set `relay = true` in [agentx] to mend their frames.",
            )

    def _remark_once(self, topic: tuple[str, ...], words: str) -> None:
        if topic not in self._remarked:
            self._remarked.add(topic)
            self._context.observer.remark(words)


class _Console:
    """Keeps the harness's output, and tells of its steps: its records come only at the end."""

    def __init__(self, path: Path, tell: Callable[[str], None]) -> None:
        self._file, self._tell = path.open("w", encoding="utf-8"), tell
        self._reminder: asyncio.TimerHandle | None = None

    def close(self) -> None:
        if self._reminder:
            self._reminder.cancel()
        self._file.close()

    def hear(self, line: str) -> None:
        self._file.write(f"{line}\n")
        if step := next((step for sign, step in _STEPS.items() if sign in line), None):
            self._announce(f"the harness is {step}", monotonic())

    def _announce(self, words: str, began: float) -> None:
        seconds = round(monotonic() - began)
        self._tell(f"{words}, {seconds:,} s so far" if seconds else words)
        if self._reminder:
            self._reminder.cancel()
        loop = asyncio.get_running_loop()
        self._reminder = loop.call_later(REMINDER_S, self._announce, words, began)


def _last_words(text: str) -> str:
    """Return what the harness said about its failure: its last panel, error or line."""
    panels = re.findall(r"^╭.*\n((?:│.*\n)+)", text, re.MULTILINE)
    errors = re.findall(r"^\S+ (?:ERROR|CRITICAL) +(.*)", text, re.MULTILINE)
    words = (panels or errors or text.splitlines() or ["no output"])[-1].replace("│", " ")
    words = re.split("Details:|•", words.partition("Reason:")[2])[0] or words
    # Whole words only: half a key would get past the redaction.
    return textwrap.shorten(words, _MOST_CHARACTERS, break_on_hyphens=False, break_long_words=False)
