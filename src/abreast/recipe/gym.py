"""The rules of `engine = "nemo-gym"`."""

from abreast.recipe.model import Recipe


def check_rules(recipe: Recipe) -> None:
    """Raise `SettingError` for a setting that NeMo Gym cannot honour."""
