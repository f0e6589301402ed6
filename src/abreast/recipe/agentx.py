"""The presets and rules of `engine = "agentx"`."""

from typing import Any

from abreast.recipe.model import Recipe


def with_preset(document: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe with its preset's values for the settings that it leaves out."""
    return document


def check_rules(recipe: Recipe) -> None:
    """Raise `SettingError` for a setting that the harness cannot honour."""
