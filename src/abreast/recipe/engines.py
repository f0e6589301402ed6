"""What the choice of an engine means for the rest of a recipe."""

from typing import Any

from abreast.recipe import agentx, gym
from abreast.recipe.model import AgentX, Gym, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.workers import check_workers

_WORKLOAD_OF = {"agentx": "traces", "nemo-gym": "tasks"}


def with_engine_defaults(document: dict[str, Any]) -> dict[str, Any]:
    """Return a well-shaped recipe with what its engine supplies for settings that it leaves out."""
    engine = document.get("engine", "native")
    if engine == "native":
        return document
    # Each round starts the tool anew, which takes most of a minute.
    document = document | {"load": {"rounds": 1} | document.get("load", {})}
    return agentx.with_preset(document) if engine == "agentx" else document


def check_engine(recipe: Recipe) -> None:
    """Raise `SettingError` for what the recipe's engine cannot do, or would pass over."""
    for table, engine, default in (("agentx", "agentx", AgentX()), ("gym", "nemo-gym", Gym())):
        if recipe.engine != engine and getattr(recipe, table) != default:
            fix = f'Set engine = "{engine}" at the top of the recipe, or remove the table.'
            raise SettingError((table,), f"these settings are for the engine `{engine}`", fix)
    if (needed := _WORKLOAD_OF.get(recipe.engine)) and not getattr(recipe.workload, needed):
        problem = f"the engine `{recipe.engine}` takes `{needed}` only"
        raise SettingError(("engine",), problem, "Remove `engine`: the native one takes both.")
    check_workers(recipe)
    if recipe.engine == "agentx":
        agentx.check_rules(recipe)
    elif recipe.engine == "nemo-gym":
        gym.check_rules(recipe)
