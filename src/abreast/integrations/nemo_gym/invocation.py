"""Lay out a working folder for `gym eval run`, and give its command line and environment."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from abreast.integrations.nemo_gym import rows
from abreast.recipe.model import WorkloadSettings
from abreast.recipe.places import SettingError
from abreast.services.environment import ESSENTIAL, inherit
from abreast.workload.tasks.model import LETTERS, Task, TaskSet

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
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """One run of Gym: some tasks through one route of a Switchyard that is already up."""

    environment: Path  # the one that Gym is installed in
    scratch: Path
    out: Path
    tasks: Sequence[Task]
    workload: WorkloadSettings
    concurrency: int
    base_url: str
    route: str
    head_port: int
    provenance: Mapping[str, str]

    def prepare(self) -> None:
        """Write what the command needs."""
        files = {
            TASKS: "".join(f"{json.dumps(_row_of(task))}\n" for task in self.tasks),
            PROMPT: json.dumps({"user": "{prompt}"}),
            CONFIG: self.config(),
            # Without this file Ray asks cloud metadata addresses where it runs, even with its
            # usage statistics off.
            "home/ray_bootstrap_config.yaml": "{}\n",
        }
        for name, text in files.items():
            (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self.scratch / name).write_text(text, encoding="utf-8")
        for server in _SERVERS:
            (folder := self.scratch / "venvs" / server).mkdir(parents=True)
            (folder / ".venv").symlink_to(self.environment)
        (self.out / rows.CAPTURES).mkdir(parents=True)

    def config(self) -> str:
        """Return Gym's settings as JSON, which is YAML and needs none of Hydra's quoting."""
        adapter = {"proxy_provenance": {k: _literal(text) for k, text in self.provenance.items()}}
        settings = {
            "policy_model_name": _literal(self.route),
            "policy_model": {"responses_api_models": {"switchyard_model": adapter}},
            "output_jsonl_fpath": _literal(self.out / rows.ROLLOUTS),
            "head_server": {"port": self.head_port},  # the default is fixed, and two runs collide
            "skip_venv_if_present": True,
            "uv_venv_dir": _literal(self.scratch / "venvs"),
            "route_failures_to_sidecar": True,  # or else the first failure ends the run
            "observability_enabled": True,
            "model_call_capture_dir": _literal(self.out / rows.CAPTURES),
        }
        return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"

    def command(self) -> list[str]:
        """Return the command, to be run in `scratch`."""
        temperature = self.workload.temperature
        return [
            *(str(self.environment / "bin/gym"), "eval", "run"),
            *("--benchmark", "mmlu-redux", "--split", "benchmark"),
            *("--model-type", "switchyard_model", "--config", CONFIG),
            *("--concurrency", str(self.concurrency)),
            *("--num-repeats", str(self.workload.repeats), "--interleave-repeats"),
            *("--max-output-tokens", str(self.workload.max_output_tokens)),
            *(() if temperature == "unset" else ("--temperature", str(temperature))),
            "--disable-aggregation",
        ]

    def variables(self, ours: Mapping[str, str]) -> dict[str, str]:
        """Return the command's whole environment."""
        # Nothing else: a RAY_ADDRESS, a proxy or a tracker's key would send the run elsewhere.
        inherited = inherit(ours, ESSENTIAL)
        private = {"HOME": str(self.scratch / "home"), "RAY_TMPDIR": str(self.scratch)}
        # The adapter's defaults, which read these two, would override `config`.
        adapter = {"SWITCHYARD_BASE_URL": self.base_url, "SWITCHYARD_CONDITION_DIR": str(self.out)}
        python = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
        return inherited | private | _STAY_LOCAL | adapter | python


def check_tasks(work: TaskSet) -> None:
    """Refuse tasks that Gym's multiple-choice grader would score 0 whatever the reply."""
    if exact := [task.id for task in work.tasks if not task.options]:
        problem = f"NeMo Gym grades multiple choice only, and task `{exact[0]}` has no options"
        raise SettingError(("engine",), problem, "Remove `engine`: the native one grades both.")


def _row_of(task: Task) -> dict[str, object]:
    return {
        "uuid": task.id,  # Gym would merge two rows that are alike
        "prompt": task.prompt,
        "options": [dict([pair]) for pair in zip(LETTERS, task.options, strict=False)],
        "expected_answer": task.answer,
        "subcategory": task.subject,
    }


def _literal(text: object) -> str:
    """Keep OmegaConf from reading `${...}` as a reference."""
    return str(text).replace("${", r"\${")
