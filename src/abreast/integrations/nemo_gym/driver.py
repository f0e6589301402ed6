"""NeMo Gym as an engine: refuse what it cannot honour, and run it for an arm's share of a round."""

import asyncio
import functools
import json
import re
import shlex
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from time import monotonic

from abreast.engine.context import Play, RunContext
from abreast.engine.sender import Sender
from abreast.errors import EvidenceError
from abreast.files.compression import locate
from abreast.integrations.nemo_gym import results
from abreast.recipe.defaults import changed
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Arm, Recipe
from abreast.recipe.placeholders import map_strings
from abreast.recipe.places import SettingError
from abreast.recipe.routes import API_PATHS, Route, complete_url, routes_of
from abreast.records import ArmRound, RoundKey
from abreast.runner.engines import Engine
from abreast.runner.environment import run_variables
from abreast.runner.proxies import routes_with_proxies
from abreast.services.environment import ESSENTIAL, inherit
from abreast.services.listeners import free_port
from abreast.services.programs import private_folder, run_program
from abreast.services.tool_environment import ToolEnvironment, install, interpreter_of
from abreast.workload.echoes import Quotes
from abreast.workload.protocol import Workload
from abreast.workload.tasks.graders import grade
from abreast.workload.tasks.loading import Questions
from abreast.workload.tasks.model import LETTERS, Task

DEFAULT_PYTHON = ">=3.13.14,<3.14"
FIRST_VERSION = (0, 7)  # with the Switchyard adapter
START_UP_S = 600.0
POLL_S = 1.0

# Gym looks in its working folder before its own package, so these take the benchmark's place and
# nothing is downloaded. Its grader stays, and the prompt template passes our prompt through.
TASKS = "benchmarks/mmlu-redux/data/mmlu-redux_benchmark.jsonl"
PROMPT = "benchmarks/prompts/generic/general-boxed.yaml"
CONFIG = "abreast.yaml"

# Each would install an environment of its own, unless it finds one.
_SERVERS = (
    "environment_servers/legacy_agent",
    "resources_servers/mcqa",
    "responses_api_agents/simple_agent",
    "responses_api_models/switchyard_model",
)
_STAY_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
    # Below `uv run`, Ray would zip its working folder into that same folder until the disk is full.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
_LONGEST_TEMPORARY_FOLDER = 16  # Ray's sockets lie below it, and their paths may have 103 bytes
_RETRY = re.compile(r"\[model_retry |Sleeping [\d.]+s and retrying")
_ERROR_BODY = re.compile(r"(Response content: |error_msg=).*")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_SEE_LOG = "Its output is in gym.log, under the run's logs/ folder."
_NATIVE = "or remove `engine` to use the native one"
_NO_KEYS = f"Give keys and headers to Switchyard in its routes file, {_NATIVE}."
_ITS_OWN_API = f"It always speaks the Responses API, unstreamed. Remove it, {_NATIVE}."
_NOT_SENT = {
    **dict.fromkeys(("api_key_env", "headers", "headers_env"), _NO_KEYS),
    # Gym speaks the Responses API, from which Switchyard drops the fields that it does not know.
    "extra_body": f"Move it to the target's `extra_body` in the routes file, {_NATIVE}.",
    "ca_file": f"Reach Switchyard over plain HTTP, {_NATIVE}.",
    **dict.fromkeys(("api", "stream"), _ITS_OWN_API),
    **dict.fromkeys(("consent", "gzip", "output_limit_field"), f"Remove it, {_NATIVE}."),
}


class GymEngine(Engine):
    """NeMo Gym as an engine."""

    def check(self, recipe: Recipe) -> None:
        """Refuse a setting that Gym cannot honour."""
        if tuple(map(int, re.findall(r"\d+", recipe.gym.version)[:2])) < FIRST_VERSION:
            problem = f"NeMo Gym {recipe.gym.version} is too old for abreast"
            raise SettingError(("gym", "version"), problem, 'Set version = "0.7.0" or later.')
        for table in ("provider", "budget"):
            if getattr(recipe, table) is not None:
                problem = (
                    f"NeMo Gym sends and retries by itself, so abreast cannot hold a [{table}]"
                )
                fix = f"Run it against servers that you own, without [{table}], {_NATIVE}."
                raise SettingError((table,), problem, fix)
        for route in routes_of(recipe):
            _check_route(route, recipe)

    def check_workload(self, workload: Workload) -> None:
        """Refuse tasks that Gym's multiple-choice grader would score 0 whatever the reply."""
        assert isinstance(workload, Questions)
        if other := next((t for t in workload.tasks.tasks if t.grader != "choice"), None):
            fault = f"is for `{other.grader}`" if other.options else "has no options"
            problem = f"NeMo Gym grades multiple choice only, and task `{other.id}` {fault}"
            raise SettingError(("engine",), problem, "Remove `engine`: the native one grades both.")
        if chat := next((task for task in workload.tasks.tasks if task.messages), None):
            problem = f"NeMo Gym is given one message, and task `{chat.id}` has more, or tools"
            raise SettingError(("engine",), problem, "Remove `engine`: the native one sends all.")

    def install(self, source: RecipeFile, say: Callable[[str], None]) -> ToolEnvironment:
        """Return the environment of the recipe's version."""
        for route, proxy in routes_with_proxies(source, run_variables(source)):
            problem = f"NeMo Gym's requests would not go through {proxy}"
            fix = f"{proxy.way_round} To use it, remove `engine`."
            raise SettingError(route.keys_of("proxy"), problem, fix)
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
        return nullcontext(lambda key, sender: _Run(self._tool, context, key, sender).play())


class _Run:
    """One start of Gym: a round's tasks through one route of a Switchyard that is already up."""

    def __init__(
        self, tool: ToolEnvironment, context: RunContext, key: RoundKey, sender: Sender
    ) -> None:
        assert isinstance(context.workload, Questions)
        self._tool, self._context, self._key, self._sender = tool, context, key, sender
        self._recipe, self._arm = context.source.recipe, sender.route.arm
        self._tasks = context.workload.tasks.of_round(key.round, self._recipe.load.rounds)
        self._log: list[str] = []

    async def play(self) -> ArmRound:
        """Run it, and pass on what it finished, however it ended."""
        if not _base_url_of(self._sender.target.url):
            self._context.stop.request(_unusable_url(self._sender.route))
        elif self._tasks:
            usual = tempfile.gettempdir()
            parent = usual if len(usual) <= _LONGEST_TEMPORARY_FOLDER else "/tmp"
            # The supervisor deletes the first folder as Gym ends, so the results need the second.
            with private_folder(parent) as self._scratch, private_folder(parent) as self._out:
                config = self._config()
                self._collect(await self._start(config), config)
        return ArmRound(arm=self._arm.name, retries=sum(len(_RETRY.findall(x)) for x in self._log))

    async def _start(self, config: str) -> int | None:
        watching = asyncio.create_task(self._watch())
        try:
            self._lay_out(config)
            return await run_program(
                self._command(),
                cwd=self._scratch,
                # Nothing else: a RAY_ADDRESS, a proxy or a tracker's key would send it elsewhere.
                env=inherit(self._context.variables, ESSENTIAL) | self._variables(),
                scratch=self._scratch,
                on_line=lambda line: self._log.extend(_COLOUR.sub("", line).splitlines()),
                stop=self._context.stop,
            )
        except OSError as error:
            self._context.stop.request(f"NeMo Gym cannot be started ({error.strerror})")
            return None
        finally:
            watching.cancel()

    def _lay_out(self, config: str) -> None:
        files = {
            TASKS: "".join(f"{json.dumps(_row_of(task))}\n" for task in self._tasks),
            PROMPT: json.dumps({"user": "{prompt}"}),
            CONFIG: config,
            # Without this file Ray asks cloud metadata addresses where it runs, even with its
            # usage statistics off.
            "home/ray_bootstrap_config.yaml": "{}\n",
        }
        for name, text in files.items():
            (self._scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self._scratch / name).write_text(text, encoding="utf-8")
        for server in _SERVERS:
            (folder := self._scratch / "venvs" / server).mkdir(parents=True)
            (folder / ".venv").symlink_to(self._tool.folder)
        (self._out / results.CAPTURES).mkdir(parents=True)

    def _config(self) -> str:
        """Return Gym's settings as JSON, which is YAML and needs none of Hydra's quoting."""
        provenance = {"gym_revision": self._recipe.gym.version}
        ready = self._arm.service and self._arm.service.switchyard
        if ready and (revision := ready.version or ready.revision):
            provenance["switchyard_revision"] = revision
        adapter = {"proxy_provenance": provenance}
        settings = {
            "policy_model_name": self._sender.target.body_fields["model"],
            "policy_model": {"responses_api_models": {"switchyard_model": adapter}},
            "output_jsonl_fpath": str(self._out / results.ROLLOUTS),
            "head_server": {"port": free_port()},  # the default is fixed, and two runs collide
            "skip_venv_if_present": True,
            "uv_venv_dir": str(self._scratch / "venvs"),
            "route_failures_to_sidecar": True,  # or else the first failure ends the run
            "observability_enabled": True,
            "model_call_capture_dir": str(self._out / results.CAPTURES),
        }
        # OmegaConf would read `${...}` as a reference.
        literal = map_strings(settings, lambda text, _: text.replace("${", r"\${"))
        return json.dumps(literal, indent=2, ensure_ascii=False) + "\n"

    def _command(self) -> list[str]:
        workload, temperature = self._recipe.workload, self._recipe.workload.temperature
        return [
            *(self._tool.program("gym"), "eval", "run"),
            *("--benchmark", "mmlu-redux", "--split", "benchmark"),
            *("--model-type", "switchyard_model", "--config", CONFIG),
            *("--concurrency", str(self._key.concurrency)),
            *("--num-repeats", str(workload.repeats), "--interleave-repeats"),
            *("--max-output-tokens", str(workload.max_output_tokens)),
            *(() if temperature == "unset" else ("--temperature", str(temperature))),
            "--disable-aggregation",
        ]

    def _variables(self) -> dict[str, str]:
        return {
            "HOME": str(self._scratch / "home"),
            "RAY_TMPDIR": str(self._scratch),
            **_STAY_LOCAL,
            # The adapter's defaults, which read these two, would override the config.
            "SWITCHYARD_BASE_URL": _base_url_of(self._sender.target.url),
            "SWITCHYARD_CONDITION_DIR": str(self._out),
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
        }

    async def _watch(self) -> None:
        """Tell how far Gym is, and end a stall: it has no timeout, and retries a closed port."""
        arm, captures, seen, since = self._arm, self._out / results.CAPTURES, None, monotonic()
        while True:
            await asyncio.sleep(POLL_S)
            # The inputs are written once Gym's servers are up, and a capture as each call ends.
            is_up = (self._out / results.INPUTS).exists()
            if is_up and (ended := len(list(captures.iterdir()))) != seen:
                seen, since = ended, monotonic()
                self._context.observer.activity(f"NeMo Gym on {arm.name}: {ended:,} calls ended")
            limit_s = START_UP_S if seen is None else arm.timeout_s
            if monotonic() - since > limit_s:
                problem = f"NeMo Gym got no reply on arm `{arm.name}` for {limit_s:g} s"
                self._context.stop.request(f"{problem}. {_SEE_LOG}")

    def _collect(self, status: int | None, config: str) -> None:
        arm, stop = self._arm.name, self._context.stop
        texts, finished = [task.prompt for task in self._tasks], 0
        try:
            if locate(self._out, results.INPUTS):
                found = results.read_results(self._out)
                texts += found.texts()
                finished = len(found.outcomes)
                self._record(found)
        except EvidenceError as error:
            fix = f"abreast is tested with NeMo Gym 0.7.0. {_SEE_LOG}"
            stop.request(EvidenceError(error.problem, place=f"NeMo Gym on arm `{arm}`", fix=fix))
        quotes = Quotes(texts)
        log = [quotes.without(_ERROR_BODY.sub(r"\1…", line)) for line in self._log if line.strip()]
        # Gym also fails when every rollout did, which the records tell better.
        if status and finished < len(self._tasks) * self._recipe.workload.repeats:
            last_words = " | ".join(log[-3:]) or "no output"
            stop.request(f"NeMo Gym exited with status {status}: {last_words}. {_SEE_LOG}")
        keep = functools.partial(self._context.observer.artifact, self._key, arm)
        settings = (f"{name}={value}" for name, value in self._variables().items())
        keep("command.txt", [f"{shlex.join([*settings, *self._command()])}\n"])
        keep(CONFIG, [config])
        keep("gym.log", [f"{line}\n" for line in log])
        with suppress(OSError):
            keep(results.CONDITION, [(self._out / results.CONDITION).read_text(errors="replace")])

    def _record(self, found: results.Results) -> None:
        tasks, workload, observer = self._tasks, self._recipe.workload, self._context.observer
        given = {(n, r): [t.prompt] for n, t in enumerate(tasks) for r in range(workload.repeats)}
        if {name: results.prompts_in(row) for name, row in found.inputs.items()} != given:
            raise EvidenceError("it asked other questions than it was given")
        unlike = 0
        for name, record in results.records_of(found, self._key, self._arm.name).items():
            record.session = tasks[name.task].id
            if record.ok:
                reply = found.outcomes[name].reply_text
                unlike += grade(tasks[name.task], reply).reward != record.reward
                record.reply_text = reply if workload.keep_replies else None
            observer.record(record)
        if unlike:
            observer.remark(
                f"abreast would grade {unlike:,} of the replies on `{self._arm.name}` in round "
                f"{self._key.round + 1} otherwise than NeMo Gym did. The figures use Gym's rewards."
            )


def _row_of(task: Task) -> dict[str, object]:
    return {
        "uuid": task.id,  # Gym would merge two rows that are alike
        "prompt": task.prompt,
        "options": [dict([pair]) for pair in zip(LETTERS, task.options, strict=False)],
        "expected_answer": task.answer,
        "subcategory": task.subject,
    }


def _check_route(route: Route, recipe: Recipe) -> None:
    arm, url = route.arm, route.arm.url or ""
    for setting in changed(arm, Arm(name=arm.name), _NOT_SENT):
        problem = f"NeMo Gym's requests would go without `{setting}`"
        raise SettingError(route.keys_of(setting), problem, _NOT_SENT[setting])
    if "${" not in url and not _base_url_of(url):
        raise _unusable_url(route)
    reached = [arm.service, *(each for each in recipe.services if f"{{{each.name}.port}}" in url)]
    if recipe.workload.prompt_cache == "off" and not any(s and s.switchyard for s in reached):
        raise SettingError(
            route.keys_of("url"),
            "NeMo Gym's requests cannot turn the prompt cache off, and abreast does not write "
            f"the routes file of arm `{arm.name}`",
            'Give the arm a `switchyard` service, or set prompt_cache = "on" in [workload].',
        )


def _base_url_of(url: str) -> str:
    """Return the URL to which Gym adds `/responses`, or nothing if it cannot use this one."""
    whole, path = complete_url(url), API_PATHS["chat"]
    usable = whole.endswith(f"/v1{path}") and "@" not in whole
    return whole.removesuffix(path) if usable else ""


def _unusable_url(route: Route) -> SettingError:
    problem = "NeMo Gym needs Switchyard's base URL, without a login or a query"
    return SettingError(route.keys_of("url"), problem, "Write it like http://127.0.0.1:4000/v1.")
