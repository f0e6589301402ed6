"""Switchyard as a gateway: a release in an environment of its own, or a user's build."""

import hashlib
import json
import os
import secrets
import shutil
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from abreast.errors import InputError, suggest
from abreast.evidence.receipt import revision_of
from abreast.files.text import decode, with_line_feeds
from abreast.integrations.switchyard import serve
from abreast.recipe.credentials import secrets_in
from abreast.recipe.load import MAX_BYTES, RecipeFile
from abreast.recipe.model import Service
from abreast.recipe.placeholders import PORT_OF_SERVICE, VARIABLE, fill, placed_strings, variable
from abreast.recipe.places import Keys, SettingError, spell
from abreast.recipe.routes import Route
from abreast.recipe.target import host_of
from abreast.services.environment import variables_named_in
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
        self._keys, self._routes_keys = (*keys, "switchyard"), (*keys, "switchyard", "routes")
        self._file = source.path(self._settings.routes, self._routes_keys)
        self._routes = _read_routes(self._file, self._routes_keys)
        self.variables = variables_named_in(self._routes)
        # Of what it means, whatever its layout or comments.
        meaning = json.dumps(self._routes, sort_keys=True, default=str).encode()
        self.file_digests = {self._settings.routes: hashlib.sha256(meaning).hexdigest()}

    def check(self, services: Collection[str], route: Route | None) -> None:
        """Refuse a port that none of these services has, and an arm's `model` that is no route."""
        for place, text in placed_strings(self._routes, ()):
            for name in (name for name in PORT_OF_SERVICE.findall(text) if name not in services):
                why = f"no service `{name}` has started by then" if name else "no service is named"
                fix = "Write {NAME.port} for one of [[services]]."
                fix = suggest(name, services) if name and services else fix
                problem = f"{spell(place)} in {self._file.name}: {why}"
                raise SettingError(self._routes_keys, problem, fix)
        ids = [str(table["id"]) for table in _tables(self._routes, "routes") if "id" in table]
        wanted = route.requested_model if route else ""
        if route and ids and wanted not in ids and not any(map(VARIABLE.search, (wanted, *ids))):
            problem = f"{self._file.name} has no route with the id `{wanted}`"
            fix = f"Set the arm's `model` to one. {suggest(wanted, ids)}"
            raise SettingError(route.keys_of("model"), problem, fix)

    def secrets(self, variables: Mapping[str, str]) -> Iterator[str]:
        """Check that every variable is set, and yield the credentials that its routes lead to."""
        for place, text in placed_strings(self._routes, ()):
            filled, name = fill(text, variables, {}, self._routes_keys), str(place[-1])
            if name == "api_key_env":
                yield variable(filled, variables, self._routes_keys)
            elif "extra_headers" in place:
                yield from secrets_in(filled, ("headers", name))
                yield from (variables[blank] for blank in VARIABLE.findall(text))
            elif name == "base_url":
                yield from secrets_in(filled, ("url",))
            else:
                # The names of clients, targets and routes are the user's, and announce nothing.
                yield from secrets_in(filled, ("extra_body", *(place[2:] or place)))
            yield from (key for name in place for key in secrets_in(str(name), ("name",)))

    def actions(self) -> Iterator[str]:
        """Say which Switchyard would run, and which variables its routes send where."""
        own = self._settings
        python = f" with {own.python}" if own.python else ""
        program = f"install and run nemo-switchyard {own.version}{python}"
        yield f"run: {own.binary}" if own.binary else program
        texts = list(placed_strings(self._routes, ()))
        clients = {keys[:-1]: host_of(text) for keys, text in texts if keys[-1] == "base_url"}
        hosts = " or ".join(dict.fromkeys(clients.values()))
        yield f"have Switchyard send requests to {hosts}, as {own.routes} says"
        for keys, text in texts:
            named = [text] if keys[-1] == "api_key_env" else VARIABLE.findall(text)
            yield from (f"send ${name} to {clients.get(keys[:2], hosts)}" for name in named)

    def install(self, say: Callable[[str], None]) -> list[ToolEnvironment]:
        """Return the environment of the pinned release, or none for a user's own build."""
        if (version := self._settings.version) is None:
            return []
        python = interpreter_of(self._source, self._settings.python, (*self._keys, "python"))
        return [install(f"nemo-switchyard=={version}", python=python, keys=self._keys, say=say)]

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
        own, pythons = self._service, [t.program("python") for t in self.install(lambda _: None)]
        program = [*pythons, "-I", serve.__file__] if pythons else [str(self._binary())]
        routes = self._routes if prompt_cache else self._without_prompt_cache()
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

    def _without_prompt_cache(self) -> dict[str, Any]:
        """Return routes in which every target asks its server to reuse no earlier prompt.

        A request cannot ask that itself: the judge gets none of its fields, and a Responses
        request loses unknown ones. llama-server knows the first field, vLLM and SGLang the second.
        """
        copy = deepcopy(self._routes)
        salt = secrets.token_hex(8)  # one for all: two targets of one model must stay alike
        for target in _tables(copy, "targets"):
            if isinstance(body := target.setdefault("extra_body", {}), dict):
                body.update(cache_prompt=False, cache_salt=salt)
        return copy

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


def _tables(document: dict[str, Any], section: str) -> list[dict[str, Any]]:
    found = tables.values() if isinstance(tables := document.get(section), dict) else ()
    return [table for table in found if isinstance(table, dict)]


def _read_routes(path: Path, keys: Keys) -> dict[str, Any]:
    """Return a routes file with its blanks unfilled. Switchyard checks its settings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        fix = "Name Switchyard's routes file; a relative path starts at the recipe's folder."
        raise SettingError(keys, f"{path} cannot be read ({error.strerror})", fix) from None
    if len(data) > MAX_BYTES:
        raise SettingError(keys, f"{path.name} is over 1 MiB", "Name Switchyard's routes file.")
    try:
        document = tomllib.loads(with_line_feeds(decode(data, path, "UTF-8").text))
    except InputError:
        raise SettingError(keys, f"{path.name} is not UTF-8 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        fix = (
            "Look there for a Markdown fence, a curly quote or a non-breaking space. "
            "A blank such as ${NAME} must stand inside quotes."
        )
        raise SettingError(keys, f"{path.name} is not valid TOML: {error}", fix) from None
    if "routes" not in document:
        fix = "Name Switchyard's own configuration, which has [targets] and [routes]."
        raise SettingError(keys, f"{path.name} defines no routes", fix)
    return document
