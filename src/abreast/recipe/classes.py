"""Run a recipe in a lower class than it declares, which shortens it."""

from msgspec.structs import replace

from abreast.errors import InputError, suggest
from abreast.recipe.model import Recipe, RunClass

_RANK: dict[RunClass, int] = {"smoke": 0, "fast": 1, "canonical": 2}
_MOST_ROUNDS_AND_SECONDS = {"smoke": (2, 20.0), "fast": (4, 180.0)}
_MOST_TASKS = {"smoke": 20, "fast": 200}


def lowered(recipe: Recipe, run_class: RunClass | None) -> Recipe:
    """Return the recipe as a run of `run_class`. A class can be lowered but never raised."""
    if run_class is None or run_class == recipe.run_class:
        return recipe
    if run_class not in _RANK:
        fix = suggest(run_class, _RANK)
        raise InputError(f"there is no class `{run_class}`", place="--class", fix=fix)
    if _RANK[run_class] > _RANK[recipe.run_class]:
        raise InputError(
            f"a {recipe.run_class} recipe cannot be raised to {run_class}",
            place="--class",
            fix="Change `class` in the recipe itself.",
        )
    rounds, seconds = _MOST_ROUNDS_AND_SECONDS[run_class]
    load = recipe.load
    duration_s = load.duration_s and min(load.duration_s, seconds)
    load = replace(load, rounds=min(load.rounds, rounds), duration_s=duration_s)
    workload, most = recipe.workload, _MOST_TASKS[run_class]
    if workload.tasks:
        workload = replace(workload, limit=min(workload.limit or most, most))
    return replace(recipe, run_class=run_class, load=load, workload=workload)
