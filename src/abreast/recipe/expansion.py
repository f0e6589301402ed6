"""What a provider made of a recipe. It is frozen into the receipt, so reading a run needs none."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from abreast.recipe.model import Model, Recipe

Catalog = dict[str, dict[str, Any]]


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
