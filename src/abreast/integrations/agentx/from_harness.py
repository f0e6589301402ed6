"""Convert a config of the AgentX harness into a recipe, and name what has no place in one."""

import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from abreast.errors import InputError
from abreast.integrations.agentx.harness_endpoint import arm_of
from abreast.integrations.agentx.harness_text import recipe_text
from abreast.integrations.agentx.harness_yaml import Table, read_config
from abreast.integrations.agentx.rules import check_rules
from abreast.recipe.load import parse_recipe
from abreast.recipe.model import Count, Duration, Seconds, Share, SmallCount
from abreast.recipe.routes import HOSTED_MAX_IN_FLIGHT

BUDGET_TOKENS = 10_000_000

_Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]

# What a scenario supplies where the config is silent: seconds, and the range of start ratios.
_SCENARIOS = {"inferencex-agentx-mvp": (1800, (0, 1)), "agentx": (3600, (0.25, 0.75))}
_SCENARIO_IDLE_CAP_S = 10
_HARNESS_START_RATIOS = (0.25, 0.75)
_CORPUS_PREFIX = "semianalysis_cc_traces_weka"
_CORPUS_ALIASES = {
    "": "_no_subagents_051826",
    "_no_subagents": "_no_subagents_051826",
    "_with_subagents": "_062126",
    "_with_subagents_256k": "_062126_256k",
}


def recipe_from_harness_config(path: Path, recipe_folder: Path) -> tuple[str, list[str]]:
    """Return the text of a valid recipe, and each key that it does not carry over, with why.

    Paths in the recipe start from `recipe_folder`. No key is copied and no variable is read.
    """
    left_behind: list[str] = []
    top = read_config(path, left_behind)
    body = top.table("benchmark") if "benchmark" in top else top
    if "endpoint" not in body:
        fix = "Name a file for `agentx profile --config`. It has `benchmark:`, with `endpoint:`."
        raise InputError("this is not a harness config", place=str(path), fix=fix)
    top.raw("schema_version")
    scenario = body.take("scenario")
    if scenario not in (None, *_SCENARIOS):
        body.leave("scenario", "abreast does not know this one")
        scenario = None
    body.expect("unsafe_override", "a run reports what is unofficial, and is not stopped by it")
    seed, model, arm = top.take("random_seed", _Whole), _model(body), arm_of(body.table("endpoint"))
    phase, places = _measured_phase(body), _Places(path.parent, recipe_folder)
    workload = _workload(body, phase, places, scenario)
    if scenario:
        arm["extra_body"].setdefault("ignore_eos", True)
        workload["run_idle_cap_s"] = workload["run_idle_cap_s"] or _SCENARIO_IDLE_CAP_S
    tables: dict[str, dict[str, Any]] = {
        "": {"name": path.stem, "engine": "agentx" if scenario else "native", "seed": seed},
        "[workload]": workload,
        "[load]": _load(phase, _rungs(top, phase), scenario),
        "[[arms]]": arm | {"owned": False},
        "[[models]]": {"name": model},
        "[budget]": {"tokens": BUDGET_TOKENS},
    }
    left_behind += top.leftovers()
    text = recipe_text(tables, left_behind)
    try:
        source = parse_recipe(text, name="", folder=recipe_folder)
        if scenario:
            with source.locating_errors():
                check_rules(source.recipe)
    except InputError as error:
        problem = f"no valid recipe follows from this ({error.place}: {error.problem})"
        raise InputError(problem, place=str(path), fix=error.fix) from None
    return text, left_behind


class _Places:
    """The harness starts a relative path from where it is run: as a rule, the config's folder."""

    def __init__(self, config_folder: Path, recipe_folder: Path) -> None:
        self._starts, self._recipe_folder = (config_folder, Path()), recipe_folder

    def has(self, name: str) -> bool:
        return name.startswith((".", "/", "~", "$")) or self._start_of(name) is not None

    def moved(self, name: str) -> str:
        if name.startswith(("/", "~", "$")):
            return name
        moved = os.path.relpath(
            (self._start_of(name) or self._starts[0]) / name, self._recipe_folder
        )
        return f"./{moved}" if name.startswith("./") and not moved.startswith(".") else moved

    def _start_of(self, name: str) -> Path | None:
        return next((start for start in self._starts if os.path.exists(start / name)), None)  # noqa: PTH110


def _model(body: Table) -> str:
    key = "model" if "model" in body else "models"
    if isinstance(body.peek(key), dict):
        names = [item.raw("name") for item in body.table(key).tables("items")]
    else:
        names = written if isinstance(written := body.raw(key), list) else [written]
    if len(names) > 1:
        body.leave(key, "all but the first; each of a recipe's [[models]] is run on its own")
    if not names or names[0] is None:
        body.leave(key, "it is not set, so the recipe has my-model")
    name: str | None = body.typed(key, names[0] if names else None, keeps_blanks=True)
    return name or "my-model"


def _measured_phase(body: Table) -> Table:
    if "warmup" in body:
        body.table("warmup").abandon("abreast warms each arm up by itself")
    measured = []
    for phase in [*body.tables("profiling"), *body.tables("phases")]:
        name, kind = phase.raw("name"), phase.raw("kind")
        if phase.raw("exclude_from_results") or (kind or name) == "warmup":
            phase.abandon("abreast warms each arm up by itself")
        else:
            measured.append(phase)
    for phase in measured[1:]:
        phase.abandon("a recipe has one measured phase")
    return measured[0] if measured else body.table("phases")


def _workload(body: Table, phase: Table, places: _Places, scenario: str | None) -> dict[str, Any]:
    dataset, *others = [*body.tables("dataset"), *body.tables("datasets")] or [
        body.table("dataset")
    ]
    for other in others:
        other.abandon("a recipe has one data set")
    dataset.raw("name")
    if not (traces := _traces(dataset, places)):
        dataset.abandon("only Weka traces are replayed, so the recipe has builtin:smoke")
    if scenario:
        dataset.expect("sampling", "traces play in the corpus's order", "sequential")
    else:
        dataset.expect("sampling", "traces are dealt from a seeded shuffle")
    dataset.expect("cache_bust", "every session's prompt gets a salt of its own in any case")
    return {
        "traces": traces or "builtin:smoke",
        "tokenizer": _tokenizer(body.table("tokenizer"), places),
        "max_context": dataset.take("max_context_length", Count),
        "idle_cap_s": dataset.take("trace_idle_gap_cap_seconds", Seconds),
        "run_idle_cap_s": phase.take("system_idle_gap_cap_seconds", Seconds),
    }


def _traces(dataset: Table, places: _Places) -> str | None:
    kind, name = dataset.peek("type"), str(dataset.peek("dataset"))
    if kind == "file" and dataset.peek("format") in ("weka_trace", None) and "path" in dataset:
        place = dataset.take("path", keeps_blanks=True)
        traces = place and places.moved(place)
    elif kind == "public" and name == "weka_hf":
        place = dataset.take("hf_weka_dataset", keeps_blanks=True)
        traces = place and (places.moved(place) if places.has(place) else f"hf://datasets/{place}")
    elif kind == "public" and name.startswith(_CORPUS_PREFIX):
        variant = name.removeprefix(_CORPUS_PREFIX)
        variant = _CORPUS_ALIASES.get(variant, variant).replace("_", "-")
        traces = f"hf://datasets/semianalysisai/cc-traces-weka{variant}"
    else:
        return None
    for key in ("type", "format", "dataset"):
        dataset.raw(key)
    return traces or None


def _tokenizer(tokenizer: Table, places: _Places) -> str | None:
    if tokenizer.peek("name") == "builtin":
        return None
    name: str | None = tokenizer.take("name")
    if name is None or places.has(name):
        return name and places.moved(name)
    revision = tokenizer.take("revision")
    return name if revision in (None, "main") else f"{name}@{revision}"


def _rungs(top: Table, phase: Table) -> list[int]:
    rungs = [phase.take("concurrency", SmallCount) or 1]
    parameters = (
        top.peek("sweep").get("parameters") if isinstance(top.peek("sweep"), dict) else None
    )
    if isinstance(parameters, dict) and "concurrency" in parameters:
        sweep = top.table("sweep")
        sweep.expect("type", "only a grid over concurrency is carried over", "grid")
        rungs = sweep.table("parameters").take("concurrency", list[SmallCount]) or rungs
    if max(rungs) > HOSTED_MAX_IN_FLIGHT:
        phase.leave(
            "concurrency",
            f"an arm that is not owned takes at most {HOSTED_MAX_IN_FLIGHT}; if the server is "
            f"yours, set owned = true and concurrency = {rungs}",
        )
    return list(dict.fromkeys(min(lanes, HOSTED_MAX_IN_FLIGHT) for lanes in rungs))


def _load(phase: Table, rungs: list[int], scenario: str | None) -> dict[str, Any]:
    phase.expect("type", "sessions are played in a closed loop, at no fixed rate", "concurrency")
    phase.expect("requests", "a run is as long as `duration_s` or `sessions` says")
    replays = scenario or phase.peek("timing_mode") == "agentic_replay"
    phase.expect("timing_mode", "traces are replayed with their own timing", "agentic_replay")
    usual_s, usual_ratios = _SCENARIOS.get(scenario or "", (None, _HARNESS_START_RATIOS))
    ends = (phase.take(f"trajectory_start_{end}_ratio", Share) for end in ("min", "max"))
    ratios = [usual if end is None else end for end, usual in zip(ends, usual_ratios, strict=True)]
    duration_s, sessions = phase.take("duration", Duration), phase.take("sessions", Count)
    if duration_s and sessions:
        phase.leave("sessions", "a recipe has either `duration_s` or `sessions`")
    elif sessions and sessions < max(rungs):
        phase.leave("sessions", "it is raised, to fill every lane")
    duration_s = duration_s or (None if sessions else usual_s)
    if duration_s and "grace_period" not in phase:
        reason = "it is not set, so the harness cancels at once; a recipe waits for `grace_s`"
        phase.leave("grace_period", reason)
    return {
        "concurrency": rungs,
        "rounds": 1,
        "duration_s": duration_s,
        "sessions": None if duration_s else max(sessions or 0, *rungs),
        "start_ratio": ratios if replays else None,
        "warmup_requests": phase.take("warmup_requests_per_lane", _Whole),
        "grace_s": phase.take("grace_period", Seconds),
        "max_error_rate": phase.take("failed_request_threshold", Share),
    }
