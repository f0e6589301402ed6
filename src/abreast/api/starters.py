"""Write a recipe to start from."""

from importlib.resources import files
from pathlib import Path

from abreast.api.results import AnyPath
from abreast.errors import InputError
from abreast.workload.corpus import open_corpus


def init(path: AnyPath = "recipe.toml") -> Path:
    """Write a commented recipe to start from. An existing file is never replaced."""
    path = Path(path)
    with open_corpus("builtin:smoke") as corpus:
        text = bundled_recipe("starter.toml").replace("DIGEST", corpus.sha256)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        fix = "Name a new file in an existing folder."
        raise InputError(error.strerror or "cannot be written", place=str(path), fix=fix) from None
    return path


def bundled_recipe(name: str) -> str:
    """Return the text of a recipe that comes with abreast."""
    return files("abreast.recipe").joinpath(name).read_text(encoding="utf-8")
