"""Switchyard as a ready service: a release in an environment of its own, or a user's build."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from abreast.integrations.switchyard import serve
from abreast.integrations.switchyard.routes_file import RoutesFile, read_routes
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Service, Switchyard
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError
from abreast.services.service import ManagedService
from abreast.services.tool_environment import ToolEnvironment, install, interpreter_of

COPY_NAME = "routes.toml"

_ROOT = "http://127.0.0.1:{port}"
_FLAGS = ("--config", f"{{scratch}}/{COPY_NAME}", "--host", "127.0.0.1", "--port", "{port}")


@dataclass(frozen=True)
class Ready:
    """A Switchyard that can be started any number of times."""

    settings: Service  # spelled out like any other service
    routes: RoutesFile


class SwitchyardService(ManagedService):
    """One process, with a copy of the routes file that no other has."""

    def __init__(
        self,
        name: str,
        ready: Ready,
        folder: Path,
        variables: Mapping[str, str],
        ports: Mapping[str, str],
        *,
        prompt_cache: bool,
    ) -> None:
        super().__init__(name, ready.settings, folder, variables, ports)
        self._routes = ready.routes if prompt_cache else ready.routes.without_prompt_cache()
        self._ports = dict(ports)

    def evidence(self) -> dict[str, str]:
        """Return the copy, in which variables stay blank as they do in the stored recipe."""
        return {COPY_NAME: self._routes.text(None, self._ports)}

    def _files(self) -> dict[str, str]:
        return super()._files() | {COPY_NAME: self._routes.text(self._variables, self._ports)}


def make_ready(source: RecipeFile, service: Service, keys: Keys) -> Ready:
    """Read the routes of the `switchyard` service at these keys, and work out its command."""
    own = service.switchyard
    assert own
    program: tuple[str, ...]
    if tool := install_release(source, own, keys, say=lambda _: None):
        program = (tool.program("python"), "-I", serve.__file__)
    else:
        program = (str(find_binary(source, own, keys)),)
    settings = replace(
        service,
        command=(*program, *_FLAGS),
        version_command=service.version_command or (*program, "--version"),
        ready_url=service.ready_url or f"{_ROOT}/health",
        stats_url=service.stats_url or f"{_ROOT}/v1/stats",
        metrics_url=service.metrics_url or f"{_ROOT}/metrics",
        # Its default level. One from the shell could hide the verdicts, or show prompts.
        env={"RUST_LOG": "info,opentelemetry=warn", "NO_COLOR": "1"} | service.env,
    )
    return Ready(settings, read_routes(source, own, keys))


def install_release(
    source: RecipeFile, settings: Switchyard, service_keys: Keys, say: Callable[[str], None]
) -> ToolEnvironment | None:
    """Return the environment of the pinned release, or None for a user's own build."""
    if settings.version is None:
        return None
    keys = (*service_keys, "switchyard")
    python = interpreter_of(source, settings.python, (*keys, "python"))
    return install(f"nemo-switchyard=={settings.version}", python=python, keys=keys, say=say)


def find_binary(source: RecipeFile, settings: Switchyard, service_keys: Keys) -> Path:
    """Return a user's own build: a path from the recipe's folder, or a command on PATH."""
    keys, setting = (*service_keys, "switchyard", "binary"), settings.binary or ""
    path, name = source.path(setting, keys), fill(setting, source.variables, {}, keys)
    if "/" not in name and not os.path.isfile(path):  # noqa: PTH113
        path = Path(shutil.which(name) or path).absolute()
    if not (os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):  # noqa: PTH113
        fix = "Name your switchyard-server; a relative path starts at the recipe's folder."
        raise SettingError(keys, f"{path} is not a program that can be read and run", fix)
    return path
