"""What the choice of an engine means for the rest of a recipe."""

from typing import Any

from abreast.recipe.model import AgentX, Gym, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.workers import check_workers

_WORKLOAD_OF = {"agentx": "traces", "nemo-gym": "tasks"}
# InferenceX's settings. Its fast mode differs in the two that follow.
_WORKLOAD = {"idle_cap_s": 300}
_ARM = {"timeout_s": 21_600}
_LOAD = {"start_ratio": [0.25, 0.75], "grace_s": 30, "max_error_rate": 0.1}
_PRESETS = {
    "canonical": {"duration_s": 3600, "warmup_requests": 10},
    "fast": {"duration_s": 1200, "warmup_requests": 1},
}


def with_engine_defaults(document: dict[str, Any]) -> dict[str, Any]:
    """Return a well-shaped recipe with what its engine supplies for settings that it leaves out."""
    engine = document.get("engine", "native")
    if engine == "native":
        return document
    # Each round starts the tool anew, which takes most of a minute.
    document = document | {"load": {"rounds": 1} | document.get("load", {})}
    return _with_preset(document) if engine == "agentx" else document


def _with_preset(document: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe with its preset's values for the settings that it leaves out."""
    preset = _PRESETS.get(document.get("agentx", {}).get("preset"))
    if preset is None:
        return document
    load = _LOAD | preset | document["load"]
    if "sessions" in load and "duration_s" not in document["load"]:
        del load["duration_s"]
    return document | {
        "workload": _WORKLOAD | document["workload"],
        "load": load,
        "arms": [_ARM | arm for arm in document["arms"]],
    }


def check_engine(recipe: Recipe) -> None:
    """Raise `SettingError` for a table or a workload that is not for the recipe's engine."""
    for table, engine, default in (("agentx", "agentx", AgentX()), ("gym", "nemo-gym", Gym())):
        if recipe.engine != engine and getattr(recipe, table) != default:
            fix = f'Set engine = "{engine}" at the top of the recipe, or remove the table.'
            raise SettingError((table,), f"these settings are for the engine `{engine}`", fix)
    if (needed := _WORKLOAD_OF.get(recipe.engine)) and not getattr(recipe.workload, needed):
        problem = f"the engine `{recipe.engine}` takes `{needed}` only"
        raise SettingError(("engine",), problem, "Remove `engine`: the native one takes both.")
    check_workers(recipe)
