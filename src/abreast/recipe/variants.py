"""The recipe as a run plays it: shortened to a lower class, and with a provider's models.

What a provider made of it is frozen into the receipt, so reading a run needs none.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from abreast.errors import InputError, suggest
from abreast.recipe.model import Model, Recipe, RunClass

_RANK: dict[RunClass, int] = {"smoke": 0, "fast": 1, "canonical": 2}
_MOST_ROUNDS_AND_SECONDS = {"smoke": (2, 20.0), "fast": (4, 180.0)}
_MOST_TASKS = {"smoke": 20, "fast": 200}
_MOST_REQUESTS = {"smoke": 10, "fast": 50}  # in a round, unless it has more lanes
Catalog = dict[str, dict[str, Any]]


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
    load = replace(load, rounds=min(load.rounds, rounds), duration_s=duration_s, precision_ms=None)
    if load.requests:
        enough = max(_MOST_REQUESTS[run_class], *load.concurrency)
        load = replace(load, requests=min(load.requests, enough))
    workload, most = recipe.workload, _MOST_TASKS[run_class]
    if workload.tasks:
        workload = replace(workload, limit=min(workload.limit or most, most))
    return replace(recipe, run_class=run_class, load=load, workload=workload)


class Expansion(Struct, frozen=True, kw_only=True):
    """The models to run in place of the recipe's own, and what they were made from."""

    provider: str
    origin: str
    billed_arm: str  # the provider's own: its price is the whole truth, even where it has none
    models: tuple[Model, ...]
    catalog: Catalog  # the provider's own entries, as it listed them
    notes: list[str]


def expanded(recipe: Recipe, expansion: Expansion | None) -> Recipe:
    """Return the recipe with the provider's models."""
    return recipe if expansion is None else replace(recipe, models=expansion.models)
