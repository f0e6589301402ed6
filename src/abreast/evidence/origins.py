"""Remember, outside the run folder, where a run's recipe and data lie on this machine.

A run folder holds no absolute path, yet `reproduce` should find the traces without being told.
"""

import contextlib
import dataclasses
import os
import re
from pathlib import Path

import msgspec

from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.recipe.load import RecipeFile, load_recipe
from abreast.recipe.placeholders import strings_in
from abreast.recipe.portable import PATH_PREFIX

_PATH_BLANK = re.compile(rf"\$\{{({PATH_PREFIX}\d+)\}}/([^/]*)")


class Origin(msgspec.Struct):
    """The recipe's folder, and the values of its `${ABREAST_PATH_n}` blanks."""

    folder: str
    paths: dict[str, str]


def remember_origin(run_id: str, source: RecipeFile) -> None:
    """Save a run's origin. Without it `reproduce` asks for the folder, so failing is harmless."""
    paths = {k: v for k, v in source.private_values.items() if k.startswith(PATH_PREFIX)}
    with contextlib.suppress(EvidenceError, RuntimeError, UnicodeError):
        origin = Origin(str(source.folder), paths)
        layout.write_atomically(_file_of(run_id), msgspec.json.encode(origin))


def forget_origin(run_id: str) -> None:
    """Delete the origin of a run that is not kept."""
    with contextlib.suppress(OSError, RuntimeError):
        _file_of(run_id).unlink()


def recall_origin(run_id: str) -> Origin | None:
    """Return the origin of a run that was made on this machine."""
    try:
        return msgspec.json.decode(_file_of(run_id).read_bytes(), type=Origin)
    except (OSError, RuntimeError, msgspec.DecodeError):
        return None


def restored(stored: RecipeFile, run_id: str, recipe_dir: Path | None) -> RecipeFile:
    """Return a stored recipe with its folder, and with what can be found for its blanks.

    A variable that the user has set comes first, then `recipe_dir`, then the run's origin.
    """
    origin = recall_origin(run_id) or Origin(".", {})
    folder = (recipe_dir or Path(origin.folder if os.path.isdir(origin.folder) else ".")).absolute()  # noqa: PTH112
    values = _values_of_original(stored, folder) | origin.paths
    for text in strings_in(stored.recipe):
        for blank, name in _PATH_BLANK.findall(text):
            is_lost = blank not in values or not os.path.exists(f"{values[blank]}/{name}")  # noqa: PTH110
            if (recipe_dir or is_lost) and os.path.exists(folder / name):  # noqa: PTH110
                values[blank] = str(folder)
    unset = {blank: value for blank, value in values.items() if not os.environ.get(blank)}
    return dataclasses.replace(stored, folder=folder, private_values=unset)


def _values_of_original(stored: RecipeFile, folder: Path) -> dict[str, str]:
    """Return the secrets and paths of the recipe file that the run came from, if it is there.

    Files that differ only in such a value cannot be told apart, and a guess may bill the wrong key.
    """
    alike = []
    for path in sorted(folder.glob("*.toml")):
        with contextlib.suppress(InputError):
            original = load_recipe(path)
            if original.recipe == stored.recipe and original.private_values:
                alike.append(original.private_values)
    values = alike[0].items() if alike else ()
    return {blank: value for blank, value in values if all(a.get(blank) == value for a in alike)}


def _file_of(run_id: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "abreast/origins" / f"{layout.file_name(run_id)}.json"
