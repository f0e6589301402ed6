"""Run the harness for one arm's share of a round, and follow what it prints."""

import asyncio
import functools
import re
import shlex
import sys
import textwrap
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from pathlib import Path
from time import monotonic

import yaml
from msgspec.structs import replace

from abreast.engine.context import Play, RunContext
from abreast.engine.sender import Sender
from abreast.errors import AbreastError, EvidenceError, InputError
from abreast.files.compression import zstd
from abreast.files.hub import download_tokenizer
from abreast.integrations.agentx import config, inputs
from abreast.integrations.agentx.export import RAW_ROWS, ROWS, Export, read_export
from abreast.integrations.agentx.relay import PHASE_HEADER, Relay
from abreast.integrations.agentx.rows import REJECTED
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.records import ArmRound, Record, RoundKey
from abreast.runner.engines import Engine
from abreast.runner.preparation import tokenizer_of
from abreast.runner.proxies import routes_with_proxies
from abreast.services.environment import ESSENTIAL, inherit
from abreast.services.programs import private_folder, run_program
from abreast.services.tool_environment import ToolEnvironment, install, interpreter_of
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.replay import Replay

# Openly licensed, 2 MB, and trained on code, which is what the harness's prompts look like.
DEFAULT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
NOTABLE_DRIFT = 0.1
REMINDER_S = 30.0

_NEWEST_PYTHON = (3, 13)  # that the harness accepts
_ARGUMENTS = ("profile", "--config", "config.yaml", "--output-artifact-dir", "../results")
_FIXED = {
    "PYTHONPATH": "overlay",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "COLUMNS": "160",
    # Its cache of prompts is keyed by path, not by content or block size.
    "AIPERF_DATASET_MMAP_CACHE_ENABLED": "false",
    # InferenceX's patience: a full corpus takes minutes to build, and a busy server to read.
    "AIPERF_DATASET_CONFIGURATION_TIMEOUT": "1800",
    "AIPERF_SERVICE_PROFILE_CONFIGURE_TIMEOUT": "1800",
    "AIPERF_HTTP_TCP_USER_TIMEOUT": "900000",
}
_LONGEST_SOCKET_FOLDER = 50  # its sockets lie under TMPDIR, and their paths end at 103 bytes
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
        config.check_rules(recipe)

    def install(self, source: RecipeFile, say: Callable[[str], None]) -> ToolEnvironment:
        """Return the environment of the recipe's version, and have its tokenizer at hand."""
        settings = source.recipe.agentx
        python = interpreter_of(source, settings.python, ("agentx", "python"))
        if python is None and sys.version_info[:2] > _NEWEST_PYTHON:
            python = ".".join(map(str, _NEWEST_PYTHON))
        tokenizer = tokenizer_of(source) or DEFAULT_TOKENIZER
        if isinstance(tokenizer, str):
            tokenizer = download_tokenizer(tokenizer)
        self._tokenizer = tokenizer / "tokenizer.json" if tokenizer.is_dir() else tokenizer
        requirement = f"agentx-harness=={settings.version}"
        self._tool = install(requirement, python=python, keys=("agentx",), say=say)
        return self._tool

    def open(self, context: RunContext) -> AbstractAsyncContextManager[Play]:
        """Hold nothing between rounds: each starts the harness anew."""
        self._context, self._official = context, inputs.official_corpus(context.source)
        self._remarked: set[tuple[str, ...]] = set()
        source = context.source
        has_proxy = any(routes_with_proxies(source, context.variables))  # the harness knows none
        self._is_relayed = has_proxy or config.is_relayed(source.recipe)
        return nullcontext(self._play)

    async def _play(self, key: RoundKey, sender: Sender) -> ArmRound:
        """Run it once. Whatever goes wrong stops the run, with the evidence kept."""
        context, arm = self._context, sender.route.arm.name
        try:
            with private_folder() as folder, closing(_Run(context, key, arm, folder)) as run:
                return await self._replay(run, key, sender)
        except AbreastError as error:
            context.stop.request(error)
        except OSError as error:
            problem = f"the harness's files cannot be written ({error.strerror})"
            fix = "Make room in the temporary folder, or set TMPDIR to another."
            context.stop.request(EvidenceError(problem, fix=fix))
        return ArmRound(arm=arm)

    def _lay_out(self, folder: Path, key: RoundKey) -> bool:
        """Write what the harness reads, and return whether a trace has a system message."""
        inputs.write_overlay(folder / "overlay", self._official)
        inputs.write_tokenizer(folder / "hub", self._tokenizer)
        replay = self._context.workload
        assert isinstance(replay, Replay)
        return inputs.write_traces(folder / config.TRACES, replay, self._context.source.recipe, key)

    async def _replay(self, run: "_Run", key: RoundKey, sender: Sender) -> ArmRound:
        context, route, recipe = self._context, sender.route, self._context.source.recipe
        has_system = await asyncio.to_thread(self._lay_out, run.inputs, key)
        model = sender.target.body_fields["model"]

        async def against(endpoint: config.Endpoint, shown: dict[str, str]) -> Export:
            document, broken = config.harness_config(
                recipe, key, route, model, endpoint, official=self._official, has_system=has_system
            )
            if broken:
                words = f"The harness ran with `unsafe_override`, because {'; '.join(broken)}."
                self._remark_once(tuple(broken), words)
            return await run.start(self._tool, document, shown, secret=endpoint.variables)

        # Planned anew, because the harness labels hidden chains by their lengths after scaling.
        with await asyncio.to_thread(open_corpus, run.inputs / config.TRACES) as corpus:
            if self._is_relayed:
                async with Relay(context, key, sender) as relay:
                    endpoint = config.relayed_endpoint(route, relay.url, relay.token)
                    export = await against(endpoint, {"ABREAST_PHASE_HEADER": PHASE_HEADER})
                    abandoned, left_out = inputs.add_plans(export.records, corpus)
                    await relay.finish(export.records)
                report = relay.report
            else:
                endpoint = config.direct_endpoint(route, sender.target, context.variables)
                export, report = await against(endpoint, {}), ArmRound(arm=route.arm.name)
                abandoned, left_out = inputs.add_plans(export.records, corpus)
                for record in export.records:
                    context.observer.record(record)
        self._remark_on(key.model, route.arm.name, export.records)
        if left_out and recipe.load.sessions and not context.stop.reason:
            context.observer.remark(
                f"{key.model}, {route.arm.name}, concurrency {key.concurrency}: the harness left "
                f"out {left_out:,} turns, since it starts no more background subagents "
                "once the last session has sent its last main turn."
            )
        harness = export.report(official_corpus=self._official is not None, with_plugin=True)
        return replace(report, abandoned_turns=abandoned, harness=harness)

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


class _Run:
    """One start of the harness. `inputs` goes when it ends, however abreast does."""

    def __init__(self, context: RunContext, key: RoundKey, arm: str, folder: Path) -> None:
        self._context, self._key, self._arm = context, key, arm
        self.inputs, self._results = folder / "in", folder / "results"
        self._raw_rows, self._in_flight = self._results / f"{RAW_ROWS}.zst", folder / "in-flight"
        self._printed: list[str] = []
        self._reminder: asyncio.TimerHandle | None = None
        for each in (self.inputs, self._results, self._in_flight):
            each.mkdir()

    async def start(
        self, tool: ToolEnvironment, document: object, shown: dict[str, str], secret: dict[str, str]
    ) -> Export:
        """Run it with a config and variables, and return what it wrote, even if it was killed."""
        for folder in (self.inputs, self._results):
            (folder / "config.yaml").write_text(yaml.safe_dump(document, sort_keys=False), "utf-8")
        settings = [f"{name}={shlex.quote(value)}" for name, value in (_FIXED | shown).items()]
        command = " \\\n".join([*settings, shlex.join(["agentx", *_ARGUMENTS])])
        (self._results / "command.txt").write_text(f"{command}\n", "utf-8")
        status = await run_program(
            [tool.program("agentx"), *_ARGUMENTS],
            cwd=self.inputs,
            env=self._environment() | secret | shown,
            scratch=self.inputs,
            on_line=self._hear,
            stop=self._context.stop,
        )
        (self._results / ROWS).touch()
        with zstd.open(self._raw_rows, "ab") as rows:
            rows.writelines(pending.read_bytes() for pending in self._in_flight.iterdir())
        export = await asyncio.to_thread(read_export, self._results, self._key, self._arm)
        if status is not None:
            self._check_ending(export, status)
        return export

    def close(self) -> None:
        """Keep its output and its files as evidence, but for the raw rows, which hold replies."""
        if self._reminder:
            self._reminder.cancel()
        keep = functools.partial(self._context.observer.artifact, self._key, self._arm)
        keep("console.log", self._printed)
        for path in sorted(self._results.rglob("*")):
            if path.is_file() and path != self._raw_rows:
                with path.open(encoding="utf-8", errors="replace", newline="") as file:
                    keep(path.name, file)

    def _environment(self) -> dict[str, str]:
        own = {
            "HOME": self.inputs,
            "HF_HOME": self.inputs / "hub",
            "AIPERF_DATASET_MMAP_BASE_PATH": self.inputs,
            "ABREAST_ROWS": self._raw_rows,
            "ABREAST_IN_FLIGHT": self._in_flight,
        }
        if len(bytes(self.inputs)) <= _LONGEST_SOCKET_FOLDER:
            own["TMPDIR"] = self.inputs
        # Nothing else is inherited: it takes settings from AIPERF_*, and addresses from OTEL_*.
        inherited = inherit(self._context.variables, ESSENTIAL)
        return inherited | _FIXED | {name: str(path) for name, path in own.items()}

    def _hear(self, line: str) -> None:
        self._printed.append(f"{line}\n")
        if step := next((step for sign, step in _STEPS.items() if sign in line), None):
            self._announce(step, monotonic())

    def _announce(self, step: str, began: float) -> None:
        """Tell of a step, now and then again: its records come only at the end."""
        words = f"{self._key.model} × {self._key.concurrency}, {self._arm}: the harness is {step}"
        seconds = round(monotonic() - began)
        self._context.observer.activity(f"{words}, {seconds:,} s so far" if seconds else words)
        if self._reminder:
            self._reminder.cancel()
        loop = asyncio.get_running_loop()
        self._reminder = loop.call_later(REMINDER_S, self._announce, step, began)

    def _check_ending(self, export: Export, status: int) -> None:
        """Stop the run unless the harness played to the end.

        Its exit status cannot tell: it is 1 also after a whole run that is no valid submission.
        Nor can its summary alone, for it writes none if it takes every request for a failure.
        """
        printed = "".join(self._printed)
        played_out = _ALL_ANSWERED in printed and _GIVING_UP not in printed
        whole = not export.summary.was_cancelled if export.summary else played_out
        if whole and any(record.phase == "measure" for record in export.records):
            return
        error = InputError(
            f"the harness gave up with status {status}: {_last_words(printed)}",
            place=f"arm `{self._arm}`, model `{self._key.model}`",
            fix="Its config and all its output are in the run's logs/ folder.",
        )
        # One that sent nothing is a mistake in the recipe; one that fails later is not.
        self._context.stop.request(str(error) if export.records else error)


def _last_words(text: str) -> str:
    """Return what the harness said about its failure: its last panel, error or line."""
    panels = re.findall(r"^╭.*\n((?:│.*\n)+)", text, re.MULTILINE)
    errors = re.findall(r"^\S+ (?:ERROR|CRITICAL) +(.*)", text, re.MULTILINE)
    words = (panels or errors or text.splitlines() or ["no output"])[-1].replace("│", " ")
    words = re.split("Details:|•", words.partition("Reason:")[2])[0] or words
    # Whole words only: half a key would get past the redaction.
    return textwrap.shorten(words, _MOST_CHARACTERS, break_on_hyphens=False, break_long_words=False)
