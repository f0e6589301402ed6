"""The variables that a run uses, and which of their values are secrets."""

import base64
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from abreast.recipe.credentials import exposes_secret, is_stand_in, looks_secret, secrets_in
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import PORT_OF_SERVICE, VARIABLE, fill, placed_strings
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import SECRET_PREFIX, key_in_command
from abreast.recipe.routes import routes_of, services_of
from abreast.recipe.target import resolve_target
from abreast.services.gateway import Gateway

# A shorter value is as likely to be an ordinary word or setting as a key.
_SHORTEST_UNMISTAKABLE = 8


def run_variables(source: RecipeFile) -> dict[str, str]:
    """Return the environment, with a new random key for each `random_env` that is not set."""
    variables = source.variables
    for _, service, _ in services_of(source.recipe):
        for name in service.random_env:
            variables[name] = variables.get(name) or f"sk-{secrets.token_hex(24)}"
    return variables


def check_environment(
    source: RecipeFile, variables: Mapping[str, str], gateways: Iterable[Gateway] = ()
) -> set[str]:
    """Check that every blank can be filled, and return the values that must never be written."""
    recipe = source.recipe
    used = {*_sent_secrets(source, variables), *_secrets_in_settings(recipe, variables)}
    for _, service, _ in services_of(recipe):
        used.update(variables.get(name, "") for name in service.random_env)
    used.update(secret for gateway in gateways for secret in gateway.secrets(variables))
    used.update(value for name, value in variables.items() if name.startswith(SECRET_PREFIX))
    # A key that is also the name of an arm or a model is in every report anyway.
    names = {name for route in routes_of(recipe) for name in (*route.key, route.requested_model)}
    found = {value.strip() for value in used | inherited_secrets(variables)} - names - {recipe.name}
    found = {value for value in found if not is_stand_in(value)}
    _refuse_exposure(recipe, variables, found, used)
    return found


def inherited_secrets(variables: Mapping[str, str]) -> set[str]:
    """Return the values of the variables whose names announce a key."""
    return {
        value
        for name, value in variables.items()
        if looks_secret(name) and len(value) >= _SHORTEST_UNMISTAKABLE and not is_stand_in(value)
    }


def _sent_secrets(source: RecipeFile, variables: Mapping[str, str]) -> Iterator[str]:
    for route in routes_of(source.recipe):
        arm = route.arm
        any_ports = {match[0][1:-1]: "1" for match in PORT_OF_SERVICE.finditer(arm.url or "")}
        target = resolve_target(source, route, variables, any_ports)
        yield target.credentials.get("authorization", "").partition(" ")[2]
        yield from (variables[name] for name in arm.headers_env.values())


def _secrets_in_settings(recipe: Recipe, variables: Mapping[str, str]) -> Iterator[str]:
    """Fill each setting that takes blanks, and look for credentials in what results."""
    parts: list[tuple[Any, Keys]] = [(service, keys) for _, service, keys in services_of(recipe)]
    for route in routes_of(recipe):
        for setting in ("url", "headers", "extra_body", "ledger", "router_url"):
            parts.append((getattr(route.arm, setting), route.keys_of(setting)))
    for value, place in parts:
        for keys, text in placed_strings(value, place):
            filled = fill(text, variables, {}, keys)
            found = secrets_in(filled, keys)
            yield from found
            if len(found) > 1 and (login := ":".join(found[:2])) + "@" in filled:
                yield base64.b64encode(login.encode(errors="replace")).decode()
            if "headers" in keys:
                yield from (variables[name] for name in VARIABLE.findall(text))


def _refuse_exposure(
    recipe: Recipe, variables: Mapping[str, str], found: set[str], used: set[str]
) -> None:
    unmistakable = {secret for secret in found if len(secret) >= _SHORTEST_UNMISTAKABLE}
    for _, service, keys in services_of(recipe):
        for setting in ("command", "version_command"):
            written = getattr(service, setting) or ()
            command = [fill(word, variables, {}, keys) for word in written]
            names = [name for word in written for name in VARIABLE.findall(word)]
            if (
                exposes_secret(command)
                or any(variables[name].strip() in found for name in names)
                or any(secret in word for secret in unmistakable & used for word in command)
            ):
                raise key_in_command((*keys, setting))
    for keys, text in placed_strings(recipe, ()):
        if any(secret in text for secret in unmistakable & used if not secret.isalpha()):
            fix = "The recipe is stored with the run: remove the key, or write ${VARIABLE} for it."
            raise SettingError(keys, "this text holds a key that the run uses", fix)
