"""Install a pinned outside tool into a cached environment of its own, with uv."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError

_STAMP = "abreast.json"
_MOST_WORDS = 600


class ToolEnvironment(msgspec.Struct, frozen=True, kw_only=True):
    """An installed environment."""

    requirement: str
    folder: str
    python_version: str
    packages: dict[str, str]

    @property
    def version(self) -> str:
        """The version that was asked for."""
        return self.requirement.partition("==")[2]

    def program(self, name: str) -> str:
        """Return the path of one of its commands, such as `python`."""
        return str(Path(self.folder, "bin", name))


def interpreter_of(source: RecipeFile, setting: str | None, keys: Keys) -> str | None:
    """Return a `python` setting as uv takes it: a version, a command or an absolute path."""
    if setting is None:
        return None
    name = fill(setting, source.variables, {}, keys)
    return str(source.path(setting, keys)) if "/" in name else name


def install(
    requirement: str,
    *,
    python: str | None,
    keys: Keys,
    say: Callable[[str], None],
    also: Sequence[str] = (),
) -> ToolEnvironment:
    """Return the environment for `NAME==VERSION`, which is built on first use.

    `python` defaults to abreast's own version. `keys` name the table that a failure is blamed on.
    """
    python = python or f"{sys.version_info.major}.{sys.version_info.minor}"
    digest = hashlib.sha256(repr((requirement, python, *also)).encode()).hexdigest()[:8]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / "abreast/tools" / f"{requirement.replace('==', '-')}-{digest}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with Path(f"{folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a second run waits, and then finds it built
            if ready := _ready(folder):
                return ready
            say(f"Installing {requirement} into an environment of its own. This happens once.")
            return _build(folder, [requirement, *also], python, keys)
    except OSError as error:
        problem = f"{requirement} cannot be installed in {folder.parent} ({error.strerror})"
        raise SettingError(keys, problem, "Make room, or set XDG_CACHE_HOME.") from None


def _ready(folder: Path) -> ToolEnvironment | None:
    """Return an environment that was finished, has not been moved, and still has its Python."""
    try:
        tool = msgspec.json.decode((folder / _STAMP).read_bytes(), type=ToolEnvironment)
    except (OSError, msgspec.DecodeError):
        return None
    usable = tool.folder == str(folder) and Path(tool.program("python")).exists()
    return tool if usable else None


def _build(folder: Path, requirements: list[str], python: str, keys: Keys) -> ToolEnvironment:
    def run(command: list[str], problem: str, fix: str) -> bytes:
        # In the cache, so that the user's own project settings do not apply.
        done = subprocess.run(
            command, cwd=folder.parent, stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            shutil.rmtree(folder, ignore_errors=True)
            words = " ".join(done.stderr.decode(errors="replace").split())
            raise SettingError(keys, f"{problem}: {words[:_MOST_WORDS]}", fix)
        return done.stdout

    uv, inside = _find_uv(keys), str(folder / "bin/python")
    shutil.rmtree(folder, ignore_errors=True)
    run(
        [uv, "venv", "--quiet", "--no-project", "--python", python, str(folder)],
        f"no Python {python} was found for {requirements[0]}",
        "Install one, and name it with `python` in this table.",
    )
    problem = f"{requirements[0]} cannot be installed"
    fix = "Check `version` and the network, or name another interpreter with `python`."
    pip = [uv, "--quiet", "pip"]
    run([*pip, "install", "--compile-bytecode", "--python", inside, *requirements], problem, fix)
    listed = run([uv, "pip", "list", "--format=json", "--python", inside], problem, fix)
    tool = ToolEnvironment(
        requirement=requirements[0],
        folder=str(folder),
        python_version=run([inside, "--version"], problem, fix).decode().split()[-1],
        packages={each["name"]: each["version"] for each in msgspec.json.decode(listed)},
    )
    (folder / _STAMP).write_bytes(msgspec.json.encode(tool))
    return tool


def _find_uv(keys: Keys) -> str:
    beside_us = shutil.which("uv", path=str(Path(sys.executable).parent))
    if uv := os.environ.get("UV") or beside_us or shutil.which("uv"):
        return uv
    raise SettingError(keys, "uv is needed to install this tool", "Install it: pip install uv")
