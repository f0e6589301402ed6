"""Switchyard as a gateway: a release in an environment of its own, or a user's build."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from abreast.evidence.receipt import revision_of
from abreast.integrations.switchyard import serve
from abreast.integrations.switchyard.routes_file import read_routes
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Service
from abreast.recipe.placeholders import VARIABLE, fill, placed_strings
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.target import host_of
from abreast.services.gateway import GatewayService
from abreast.services.tool_environment import ToolEnvironment, install, interpreter_of

_COPY_NAME = "routes.toml"
_ROOT = "http://127.0.0.1:{port}"
_FLAGS = ("--config", f"{{scratch}}/{_COPY_NAME}", "--host", "127.0.0.1", "--port", "{port}")


class Switchyard:
    """A `Gateway` whose every process gets a copy of the user's routes file."""

    def __init__(self, source: RecipeFile, service: Service, keys: Keys) -> None:
        assert service.switchyard
        self._source, self._service, self._settings = source, service, service.switchyard
        self._keys = (*keys, "switchyard")
        place = (*self._keys, "routes")
        self._routes = read_routes(source.path(self._settings.routes, place), place)
        # Of what it means, whatever its layout or comments.
        meaning = json.dumps(self._routes.document, sort_keys=True, default=str).encode()
        self.file_digests = {self._settings.routes: hashlib.sha256(meaning).hexdigest()}
        self.secrets, self.variables = self._routes.secrets, self._routes.variables
        self.check = self._routes.check

    def actions(self) -> Iterator[str]:
        """Say which Switchyard would run, and which variables its routes send where."""
        own = self._settings
        python = f" with {own.python}" if own.python else ""
        program = f"install and run nemo-switchyard {own.version}{python}"
        yield f"run: {own.binary}" if own.binary else program
        texts = list(placed_strings(self._routes.document, ()))
        clients = {keys[:-1]: host_of(text) for keys, text in texts if keys[-1] == "base_url"}
        hosts = " or ".join(dict.fromkeys(clients.values()))
        yield f"have Switchyard send requests to {hosts}, as {own.routes} says"
        for keys, text in texts:
            named = [text] if keys[-1] == "api_key_env" else VARIABLE.findall(text)
            yield from (f"send ${name} to {clients.get(keys[:2], hosts)}" for name in named)

    def install(self, say: Callable[[str], None]) -> ToolEnvironment | None:
        """Return the environment of the pinned release, or None for a user's own build."""
        if (version := self._settings.version) is None:
            return None
        python = interpreter_of(self._source, self._settings.python, (*self._keys, "python"))
        return install(f"nemo-switchyard=={version}", python=python, keys=self._keys, say=say)

    def provenance(self) -> list[str]:
        """Return the digest of a user's build, and what is known of its revision."""
        if self._settings.binary is None:
            return []
        binary = self._binary().resolve()
        with binary.open("rb") as file:
            facts = [f"sha256 {hashlib.file_digest(file, 'sha256').hexdigest()}"]
        if self._settings.revision:
            facts.append(f"stated revision {self._settings.revision}")
        # Any other repository around the file says nothing about how it was built.
        checkout = next((folder for folder in binary.parents if (folder / ".git").exists()), None)
        is_its_own = checkout and (checkout / "crates/switchyard-server").is_dir()
        if is_its_own and (found := revision_of(binary.parent)):
            changes = " with changes" if found.dirty else ""
            facts.append(f"in a checkout at {found.revision}{changes}")
        return facts

    def service(self, *, prompt_cache: bool = True) -> GatewayService:
        """Return its command, pages and routes, under whatever the recipe sets itself."""
        own, tool = self._service, self.install(say=lambda _: None)
        program = [tool.program("python"), "-I", serve.__file__] if tool else [str(self._binary())]
        routes = self._routes.document if prompt_cache else self._routes.without_prompt_cache()
        settings: dict[str, Any] = asdict(own) | {
            "command": (*program, *_FLAGS),
            "version_command": own.version_command or (*program, "--version"),
            "ready_url": own.ready_url or f"{_ROOT}/health",
            "stats_url": own.stats_url or f"{_ROOT}/v1/stats",
            "metrics_url": own.metrics_url or f"{_ROOT}/metrics",
            # Its default level. Another could hide the verdicts, or show prompts.
            "env": {"RUST_LOG": "info,opentelemetry=warn", "NO_COLOR": "1"} | own.env,
        }
        return GatewayService(**settings, documents={_COPY_NAME: routes})

    def _binary(self) -> Path:
        """Return a user's own build: a path from the recipe's folder, or a command on PATH."""
        source, keys, setting = self._source, (*self._keys, "binary"), self._settings.binary or ""
        path, name = source.path(setting, keys), fill(setting, source.variables, {}, keys)
        if "/" not in name and not os.path.isfile(path):  # noqa: PTH113
            path = Path(shutil.which(name) or path).absolute()
        if not (os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):  # noqa: PTH113
            fix = "Name your switchyard-server; a relative path starts at the recipe's folder."
            raise SettingError(keys, f"{path} is not a program that can be read and run", fix)
        return path
