"""A user's routes file: its secrets, and the copy that each process gets."""

import secrets
import tomllib
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abreast.errors import InputError, suggest
from abreast.files.text import decode, with_line_feeds
from abreast.recipe.credentials import secrets_in
from abreast.recipe.load import MAX_BYTES
from abreast.recipe.placeholders import PORT_OF_SERVICE, VARIABLE, fill, placed_strings, variable
from abreast.recipe.places import Keys, SettingError, spell
from abreast.recipe.routes import Route
from abreast.services.environment import variables_named_in


@dataclass(frozen=True)
class RoutesFile:
    """Switchyard's configuration, with its blanks unfilled. Switchyard checks its settings."""

    name: str
    keys: Keys  # of the setting that names it
    document: dict[str, Any] = field(repr=False)

    @property
    def variables(self) -> set[str]:
        """The variables that it names, which Switchyard is passed."""
        return variables_named_in(self.document)

    def check(self, services: Collection[str], route: Route | None) -> None:
        """Refuse a port that none of these services has, and an arm's `model` that is no route."""
        for place, text in placed_strings(self.document, ()):
            for name in (name for name in PORT_OF_SERVICE.findall(text) if name not in services):
                why = f"no service `{name}` has started by then" if name else "no service is named"
                fix = "Write {NAME.port} for one of [[services]]."
                fix = suggest(name, services) if name and services else fix
                raise SettingError(self.keys, f"{spell(place)} in {self.name}: {why}", fix)
        ids = [str(table["id"]) for table in _tables(self.document, "routes") if "id" in table]
        wanted = route.requested_model if route else ""
        if route and ids and wanted not in ids and not any(map(VARIABLE.search, (wanted, *ids))):
            problem = f"{self.name} has no route with the id `{wanted}`"
            fix = f"Set the arm's `model` to one. {suggest(wanted, ids)}"
            raise SettingError(route.keys_of("model"), problem, fix)

    def secrets(self, variables: Mapping[str, str]) -> Iterator[str]:
        """Check that every variable is set, and yield the credentials that the file leads to."""
        for place, text in placed_strings(self.document, ()):
            filled, name = fill(text, variables, {}, self.keys), str(place[-1])
            if name == "api_key_env":
                yield variable(filled, variables, self.keys)
            elif "extra_headers" in place:
                yield from secrets_in(filled, ("headers", name))
                yield from (variables[blank] for blank in VARIABLE.findall(text))
            elif name == "base_url":
                yield from secrets_in(filled, ("url",))
            else:
                # The names of clients, targets and routes are the user's, and announce nothing.
                yield from secrets_in(filled, ("extra_body", *(place[2:] or place)))
            yield from (key for name in place for key in secrets_in(str(name), ("name",)))

    def without_prompt_cache(self) -> dict[str, Any]:
        """Return a copy in which every target asks its server to reuse no earlier prompt.

        A request cannot ask that itself: the judge gets none of its fields, and a Responses
        request loses unknown ones. llama-server knows the first field, vLLM and SGLang the second.
        """
        copy = deepcopy(self.document)
        salt = secrets.token_hex(8)  # one for all: two targets of one model must stay alike
        for target in _tables(copy, "targets"):
            if isinstance(body := target.setdefault("extra_body", {}), dict):
                body.update(cache_prompt=False, cache_salt=salt)
        return copy


def _tables(document: dict[str, Any], section: str) -> list[dict[str, Any]]:
    found = tables.values() if isinstance(tables := document.get(section), dict) else ()
    return [table for table in found if isinstance(table, dict)]


def read_routes(path: Path, keys: Keys) -> RoutesFile:
    """Read the routes file that the setting at `keys` names."""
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
    return RoutesFile(path.name, keys, document)
