"""Remember, outside the run folder, that this user made a run, and where its recipe and data lie.

A run folder holds no absolute path, and anyone can write one, so it can tell neither itself.
"""

import contextlib
import dataclasses
import hashlib
import os
import re
from pathlib import Path

import msgspec

from abreast.errors import EvidenceError, InputError
from abreast.evidence import layout
from abreast.evidence.stored import StoredRun, read_whole
from abreast.files.compression import locate
from abreast.recipe.load import RecipeFile, blanked_again, load_recipe, with_defaults_of
from abreast.recipe.placeholders import strings_in
from abreast.recipe.portable import PATH_PREFIX, values_by_place

_PATH_BLANK = re.compile(rf"\$\{{({PATH_PREFIX}\d+)\}}/([^/]*)")
_DEFINING = (layout.RECIPE, layout.RECEIPT)  # all that a run does follows from these


class Origin(msgspec.Struct):
    """The recipe's folder, and the values of its `${ABREAST_PATH_n}` blanks."""

    folder: str
    paths: dict[str, str]
    sha256: str | None = None  # of the run's recipe and receipt; unknown for a run of format 1
    fingerprints: dict[str, str] = {}  # those that the receipt may not hold


def remember_origin(run: StoredRun, source: RecipeFile, fingerprints: dict[str, str]) -> None:
    """Save a new run's origin. Without it `reproduce` only asks for more, so it may fail."""
    paths = {k: v for k, v in source.private_values.items() if k.startswith(PATH_PREFIX)}
    with contextlib.suppress(EvidenceError, RuntimeError, UnicodeError):
        origin = Origin(str(source.folder), paths, _digest(run), fingerprints)
        layout.write_atomically(_file_of(run.receipt.run_id), msgspec.json.encode(origin))


def forget_origin(run_id: str) -> None:
    """Delete the origin of a run that is not kept."""
    with contextlib.suppress(OSError, RuntimeError):
        _file_of(run_id).unlink()


def known_fingerprints(run: StoredRun) -> dict[str, str]:
    """Return the fingerprints in a run's receipt and, if it was made here, in its origin."""
    origin = _recall(run.receipt.run_id)
    return run.receipt.fingerprints | (origin.fingerprints if origin else {})


def is_own(run: StoredRun) -> bool:
    """Tell whether this user made a run. Its id would not tell: anyone can copy a published one."""
    run_id = run.receipt.run_id
    if (origin := _recall(run_id)) is None:
        return False
    if origin.sha256:
        return origin.sha256 == _digest(run)
    # The origin was noted just after both were written, and no copy can backdate its ctime.
    files = (locate(run.folder, name) or run.folder for name in _DEFINING)
    return all(file.stat().st_ctime_ns <= _file_of(run_id).stat().st_mtime_ns for file in files)


def _digest(run: StoredRun) -> str:
    contents = (read_whole(run.folder, name) for name in _DEFINING)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def _recall(run_id: str) -> Origin | None:
    try:
        return msgspec.json.decode(_file_of(run_id).read_bytes(), type=Origin)
    except (OSError, RuntimeError, msgspec.DecodeError):
        return None


def restored(stored: RecipeFile, run_id: str, recipe_dir: Path | None) -> RecipeFile:
    """Return a stored recipe with its folder, and with what can be found for its blanks.

    A variable that the user has set comes first, then `recipe_dir`, then the run's origin.
    """
    stored, origin = blanked_again(stored), _recall(run_id) or Origin(".", {})
    folder = (recipe_dir or Path(origin.folder if os.path.isdir(origin.folder) else ".")).absolute()  # noqa: PTH112
    values = _values_of_original(stored, folder) | origin.paths
    for text in strings_in(stored.recipe):
        for blank, name in _PATH_BLANK.findall(text):
            is_lost = blank not in values or not os.path.exists(f"{values[blank]}/{name}")  # noqa: PTH110
            if (recipe_dir or is_lost) and os.path.exists(folder / name):  # noqa: PTH110
                values[blank] = str(folder)
    unset = {blank: value for blank, value in values.items() if not os.environ.get(blank)}
    return dataclasses.replace(
        stored, folder=folder, private_values={**unset, **stored.private_values}
    )


def _values_of_original(stored: RecipeFile, folder: Path) -> dict[str, str]:
    """Return the secrets and paths of the recipe file that the run came from, if it is there.

    Files that differ only in such a value cannot be told apart, and a guess may bill the wrong key.
    """
    alike = []
    for path in sorted(folder.glob("*.toml")):
        with contextlib.suppress(InputError):
            original = load_recipe(path)
            known, own = stored.private_values, original.private_values
            as_then = with_defaults_of(stored.recipe, original)
            if found := values_by_place(stored.recipe, known, as_then, own):
                alike.append(found)
    values = alike[0].items() if alike else ()
    return {blank: value for blank, value in values if all(a.get(blank) == value for a in alike)}


def _file_of(run_id: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "abreast/origins" / f"{layout.file_name(run_id)}.json"
