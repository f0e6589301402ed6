"""Lift a run of an older format to today's, in memory. A folder is never rewritten.

When the shape of a run's files changes, raise `FORMAT` and add a step from the format before.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tomlkit

from abreast.evidence.receipt import FORMAT
from abreast.recipe.load import parse_toml


class Opening(NamedTuple):
    """The files that a run begins with."""

    receipt: dict[str, Any]  # as parsed JSON
    recipe_text: str
    recipe_name: str  # the file, as messages name it


def lifted(run: Opening, format: int) -> Opening:
    """Return the files of a run of `format` as today's format has them."""
    for older in range(format, FORMAT):
        run = _STEPS[older](run)
    return run._replace(receipt=run.receipt | {"format": FORMAT})


def _from_1(run: Opening) -> Opening:
    """The receipt held no recipe, and `workers` and `ray` could stand under [load].

    The defaults of format 1 are the first ones, which every receipt's recipe is filled in with.
    """
    text, document = run.recipe_text, parse_toml(run.recipe_text, run.recipe_name)
    if isinstance(load := document.get("load"), dict):
        movable = [name for name in ("workers", "ray") if name in load and name not in document]
        if moved := {name: load.pop(name) for name in movable}:
            text = tomlkit.dumps(document := moved | document)
    return run._replace(receipt={"recipe": document} | run.receipt, recipe_text=text)


_STEPS: dict[int, Callable[[Opening], Opening]] = {1: _from_1}
