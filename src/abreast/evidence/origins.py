"""Remember, outside the run folder, where a run's recipe and data lie on this machine.

A run folder holds no absolute path, yet `reproduce` should find the traces without being told.
"""

import contextlib
import os
from pathlib import Path

import msgspec

from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.recipe.load import RecipeFile
from abreast.recipe.portable import PATH_PREFIX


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


def recall_origin(run_id: str) -> Origin | None:
    """Return the origin of a run that was made on this machine."""
    try:
        return msgspec.json.decode(_file_of(run_id).read_bytes(), type=Origin)
    except (OSError, RuntimeError, msgspec.DecodeError):
        return None


def _file_of(run_id: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "abreast/origins" / f"{layout.file_name(run_id)}.json"
