"""NeMo Gym as an engine: refuse what it cannot honour, and run it for an arm's share of a round."""

import asyncio
import contextlib
import re
import shlex
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from time import monotonic

from abreast.engine.context import Play, RunContext
from abreast.engine.sender import Sender
from abreast.errors import EvidenceError
from abreast.files.compression import locate
from abreast.integrations.nemo_gym import rows
from abreast.integrations.nemo_gym.invocation import CONFIG, Invocation, check_tasks
from abreast.integrations.nemo_gym.results import Results, read_results, records_of, texts_in
from abreast.recipe.defaults import changed
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Arm, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import API_PATHS, Route, complete_url, routes_of
from abreast.records import ArmRound, Record, RoundKey
from abreast.runner.engines import Engine
from abreast.services.programs import private_folder, run_program
from abreast.services.service import free_port
from abreast.services.tool_environment import ToolEnvironment, install, interpreter_of
from abreast.workload.protocol import Workload
from abreast.workload.tasks.graders import grade
from abreast.workload.tasks.model import Task
from abreast.workload.tasks.questions import Questions
from abreast.workload.tasks.quotes import Quotes

DEFAULT_PYTHON = ">=3.13.14,<3.14"
FIRST_VERSION = (0, 7)  # with the Switchyard adapter
START_UP_S = 600.0
POLL_S = 1.0

_LONGEST_TEMPORARY_FOLDER = 16  # Ray's sockets lie below it, and their paths may have 103 bytes
_RETRY = re.compile(r"\[model_retry |Sleeping [\d.]+s and retrying")
_ERROR_BODY = re.compile(r"(Response content: |error_msg=).*")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_SEE_LOG = "Its output is in gym.log, under the run's logs/ folder."
_NATIVE = "or remove `engine` to use the native one"
_NO_KEYS = f"Give keys and headers to Switchyard in its routes file, {_NATIVE}."
_ITS_OWN_API = f"It always speaks the Responses API, unstreamed. Remove it, {_NATIVE}."
_NOT_SENT = {
    "api_key_env": _NO_KEYS,
    "headers": _NO_KEYS,
    "headers_env": _NO_KEYS,
    # Gym speaks the Responses API, from which Switchyard drops the fields that it does not know.
    "extra_body": f"Move it to the target's `extra_body` in the routes file, {_NATIVE}.",
    "ca_file": f"Reach Switchyard over plain HTTP, {_NATIVE}.",
    "consent": f"Remove it, {_NATIVE}.",
    "api": _ITS_OWN_API,
    "stream": _ITS_OWN_API,
    "gzip": f"Remove it, {_NATIVE}.",
    "output_limit_field": f"Remove it, {_NATIVE}.",
}


class GymEngine(Engine):
    """NeMo Gym as an engine."""

    def check(self, recipe: Recipe) -> None:
        """Refuse a setting that Gym cannot honour."""
        _check_rules(recipe)

    def check_workload(self, workload: Workload) -> None:
        """Refuse tasks that Gym cannot grade."""
        assert isinstance(workload, Questions)
        check_tasks(workload.tasks)

    def install(self, source: RecipeFile, say: Callable[[str], None]) -> ToolEnvironment:
        """Return the environment of the recipe's version."""
        settings = source.recipe.gym
        python = interpreter_of(source, settings.python, ("gym", "python")) or DEFAULT_PYTHON
        requirement = f"nemo-gym=={settings.version}"
        try:
            self._tool = install(requirement, python=python, keys=("gym",), say=say)
        except SettingError as error:
            if not re.search(r"^no Python|Python ?>=", error.problem):
                raise
            fix = (
                "NeMo Gym needs Python 3.13.14 or later. Install one, such as conda-forge's, and "
                'name it in [gym]: python = "PATH/bin/python".'
            )
            raise SettingError(("gym", "python"), error.problem, fix) from None
        return self._tool

    def open(self, context: RunContext) -> AbstractAsyncContextManager[Play]:
        """Hold nothing between rounds: each starts Gym anew."""
        return contextlib.nullcontext(_Gym(context, self._tool).play)


class _Gym:
    def __init__(self, context: RunContext, tool: ToolEnvironment) -> None:
        assert isinstance(context.workload, Questions)
        self._context, self._tool = context, tool
        self._recipe, self._work = context.source.recipe, context.workload.tasks

    async def play(self, key: RoundKey, sender: Sender) -> ArmRound:
        """Run it once, and pass on what it finished, however it ended."""
        route = sender.route
        tasks = self._work.of_round(key.round, self._recipe.load.rounds)
        log: list[str] = []
        if not (base_url := _base_url_of(sender.target.url)):
            self._context.stop.request(_unusable_url(route))
        elif tasks:
            # The supervisor deletes the first folder as Gym ends, so the results need the second.
            with _temporary_folder() as scratch, _temporary_folder() as out:
                invocation = Invocation(
                    environment=Path(self._tool.folder),
                    scratch=scratch,
                    out=out,
                    tasks=tasks,
                    workload=self._recipe.workload,
                    concurrency=key.concurrency,
                    base_url=base_url,
                    route=sender.target.body_fields["model"],
                    head_port=free_port(),
                    provenance=self._provenance(route),
                )
                status = await self._run(invocation, route, log)
                self._collect(invocation, key, route.arm.name, status, log)
        return ArmRound(arm=route.arm.name, retries=sum(len(_RETRY.findall(x)) for x in log))

    def _provenance(self, route: Route) -> dict[str, str]:
        known = {"gym_revision": self._recipe.gym.version}
        ready = route.arm.service and route.arm.service.switchyard
        if ready and (revision := ready.version or ready.revision):
            known["switchyard_revision"] = revision
        return known

    async def _run(self, invocation: Invocation, route: Route, log: list[str]) -> int | None:
        watching = asyncio.create_task(self._watch(invocation.out, route))
        try:
            invocation.prepare()
            return await run_program(
                invocation.command(),
                cwd=invocation.scratch,
                env=invocation.variables(self._context.variables),
                scratch=invocation.scratch,
                on_line=lambda line: log.extend(_COLOUR.sub("", line).splitlines()),
                stop=self._context.stop,
            )
        except OSError as error:
            self._context.stop.request(f"NeMo Gym cannot be started ({error.strerror})")
            return None
        finally:
            watching.cancel()

    async def _watch(self, out: Path, route: Route) -> None:
        """Tell how far Gym is, and end a stall: it has no timeout, and retries a closed port."""
        arm, seen, since = route.arm, None, monotonic()
        while True:
            await asyncio.sleep(POLL_S)
            # The inputs are written once Gym's servers are up, and a capture as each call ends.
            if (out / rows.INPUTS).exists() and (ended := _count(out / rows.CAPTURES)) != seen:
                seen, since = ended, monotonic()
                self._context.observer.activity(f"NeMo Gym on {arm.name}: {ended:,} calls ended")
            limit_s = START_UP_S if seen is None else arm.timeout_s
            if monotonic() - since > limit_s:
                problem = f"NeMo Gym got no reply on arm `{arm.name}` for {limit_s:g} s"
                self._context.stop.request(f"{problem}. {_SEE_LOG}")

    def _collect(
        self, invocation: Invocation, key: RoundKey, arm: str, status: int | None, log: list[str]
    ) -> None:
        observer, stop = self._context.observer, self._context.stop
        texts, finished = [task.prompt for task in invocation.tasks], 0
        try:
            if locate(invocation.out, rows.INPUTS):
                results = read_results(invocation.out)
                texts += results.texts()
                finished = len(results.outcomes)
                for record in self._records(results, invocation, key, arm):
                    observer.record(record)
        except EvidenceError as error:
            fix = f"abreast is tested with NeMo Gym 0.7.0. {_SEE_LOG}"
            stop.request(EvidenceError(error.problem, place=f"NeMo Gym on arm `{arm}`", fix=fix))
        quotes = Quotes(texts)
        kept = [quotes.without(_ERROR_BODY.sub(r"\1…", line)) for line in log if line.strip()]
        # Gym also fails when every rollout did, which the records tell better.
        if status and finished < len(invocation.tasks) * self._recipe.workload.repeats:
            last_words = " | ".join(kept[-3:]) or "no output"
            stop.request(f"NeMo Gym exited with status {status}: {last_words}. {_SEE_LOG}")
        for name, lines in _evidence(invocation, kept).items():
            observer.artifact(key, arm, name, lines)

    def _records(
        self, results: Results, invocation: Invocation, key: RoundKey, arm: str
    ) -> list[Record]:
        tasks, workload = invocation.tasks, self._recipe.workload
        asked = {
            name: list(texts_in(row.get("responses_create_params")))
            for name, row in results.inputs.items()
        }
        if asked != {
            (index, repeat): [task.prompt]
            for index, task in enumerate(tasks)
            for repeat in range(workload.repeats)
        }:
            raise EvidenceError("it asked other questions than it was given")
        records = records_of(
            results, key, arm, task_id=lambda index: tasks[index].id, keep_replies=True
        )
        by_id = {task.id: task for task in tasks}
        if unlike := sum(_graded_otherwise(by_id[record.session], record) for record in records):
            self._context.observer.remark(
                f"abreast would grade {unlike:,} of the replies on `{arm}` in round "
                f"{key.round + 1} otherwise than NeMo Gym did. The figures use Gym's rewards."
            )
        for record in () if workload.keep_replies else records:
            record.reply_text = None
        return records


def _graded_otherwise(task: Task, record: Record) -> bool:
    return record.ok and grade(task, record.reply_text or "").reward != record.reward


def _evidence(invocation: Invocation, log: list[str]) -> dict[str, list[str]]:
    settings = (f"{name}={value}" for name, value in invocation.variables({}).items())
    files = {
        "command.txt": [f"{shlex.join([*settings, *invocation.command()])}\n"],
        CONFIG: [invocation.config()],
        "gym.log": [f"{line}\n" for line in log],
    }
    with contextlib.suppress(OSError):
        files[rows.CONDITION] = [(invocation.out / rows.CONDITION).read_text(errors="replace")]
    return files


def _count(folder: Path) -> int:
    return sum(1 for _ in folder.iterdir())


def _temporary_folder() -> AbstractContextManager[Path]:
    usual = tempfile.gettempdir()
    return private_folder(usual if len(usual) <= _LONGEST_TEMPORARY_FOLDER else "/tmp")


def _check_rules(recipe: Recipe) -> None:
    if tuple(map(int, re.findall(r"\d+", recipe.gym.version)[:2])) < FIRST_VERSION:
        problem = f"NeMo Gym {recipe.gym.version} is too old for abreast"
        raise SettingError(("gym", "version"), problem, 'Set version = "0.7.0" or later.')
    for table in ("provider", "budget"):
        if getattr(recipe, table) is not None:
            problem = f"NeMo Gym sends and retries by itself, so abreast cannot hold a [{table}]"
            fix = f"Run it against servers that you own, without [{table}], {_NATIVE}."
            raise SettingError((table,), problem, fix)
    for route in routes_of(recipe):
        _check_route(route)
        if recipe.workload.prompt_cache == "off" and not _is_ready_switchyard(route, recipe):
            raise SettingError(
                route.keys_of("url"),
                "NeMo Gym's requests cannot turn the prompt cache off, and abreast does not write "
                f"the routes file of arm `{route.arm.name}`",
                'Give the arm a `switchyard` service, or set prompt_cache = "on" in [workload].',
            )


def _is_ready_switchyard(route: Route, recipe: Recipe) -> bool:
    url = route.arm.url or ""
    reached = [each for each in recipe.services if f"{{{each.name}.port}}" in url]
    return any(service and service.switchyard for service in (route.arm.service, *reached))


def _check_route(route: Route) -> None:
    arm = route.arm
    for setting in changed(arm, Arm(name=arm.name), _NOT_SENT):
        problem = f"NeMo Gym's requests would go without `{setting}`"
        raise SettingError(route.keys_of(setting), problem, _NOT_SENT[setting])
    if "${" not in (arm.url or "") and not _base_url_of(arm.url or ""):
        raise _unusable_url(route)


def _base_url_of(url: str) -> str | None:
    """Return the URL to which Gym adds `/responses`, or None if it cannot use this one."""
    whole, path = complete_url(url), API_PATHS["chat"]
    usable = whole.endswith(f"/v1{path}") and "@" not in whole
    return whole.removesuffix(path) if usable else None


def _unusable_url(route: Route) -> SettingError:
    """Describe a URL that has no `_base_url_of`."""
    problem = "NeMo Gym needs Switchyard's base URL, without a login or a query"
    return SettingError(route.keys_of("url"), problem, "Write it like http://127.0.0.1:4000/v1.")
