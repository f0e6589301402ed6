"""The variables that a run uses, and which of their values are secrets."""

import base64
import secrets
from collections.abc import Iterator, Mapping

from abreast.engine.target import resolve_target
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe, Service
from abreast.recipe.placeholders import PORT_OF_SERVICE, VARIABLE, fill, strings_in
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import SECRET_PREFIX, looks_secret
from abreast.recipe.routes import routes_of

# Below this, a value of a variable that the recipe does not name is more likely a setting.
_SHORTEST_INHERITED_SECRET = 8


def services_of(recipe: Recipe) -> Iterator[tuple[str, Service, Keys]]:
    """Yield every service with a name for it and its place in the recipe."""
    for index, service in enumerate(recipe.services):
        yield service.name or "", service, ("services", index)
    for route in routes_of(recipe):
        if route.arm.service:
            yield ".".join(route.key), route.arm.service, route.keys_of("service")


def run_variables(source: RecipeFile) -> dict[str, str]:
    """Return the environment, with a new random key for each `random_env` that is not set."""
    variables = source.variables
    for _, service, _ in services_of(source.recipe):
        for name in service.random_env:
            variables[name] = variables.get(name) or f"sk-{secrets.token_hex(24)}"
    return variables


def check_environment(source: RecipeFile, variables: Mapping[str, str]) -> set[str]:
    """Check that every blank can be filled, and return the values that must never be written."""
    recipe = source.recipe
    names = _secret_names(recipe)
    found = {variables.get(name, "").strip() for name in names}
    found |= {
        value.strip()
        for name, value in variables.items()
        if looks_secret(name) and len(value) >= _SHORTEST_INHERITED_SECRET
    }
    for route in routes_of(recipe):
        any_ports = {match[0][1:-1]: "1" for match in PORT_OF_SERVICE.finditer(route.arm.url or "")}
        target = resolve_target(source, route, variables, any_ports)
        scheme, _, token = target.credentials.get("authorization", "").partition(" ")
        found.add(token)
        if scheme == "Basic":
            found.add(_password_in(token))
        for text in strings_in(route.arm.ledger):
            fill(text, variables, {}, route.keys_of("ledger"))
    for _, service, keys in services_of(recipe):
        for text in strings_in(service):
            fill(text, variables, {}, keys)
        for word in (*service.command, *(service.version_command or ())):
            for name in VARIABLE.findall(word):
                if name in names or looks_secret(name):
                    problem = f"the secret in {name} would be on a command line"
                    raise SettingError((*keys, "command"), problem, "Pass it through `env`.")
    return found - {""}


def _secret_names(recipe: Recipe) -> set[str]:
    names = {name for _, service, _ in services_of(recipe) for name in service.random_env}
    for text in strings_in(recipe):
        names.update(name for name in VARIABLE.findall(text) if name.startswith(SECRET_PREFIX))
    for route in routes_of(recipe):
        arm = route.arm
        names.update(filter(None, [arm.api_key_env, *arm.headers_env.values()]))
        for text in strings_in([arm.url, arm.headers, arm.extra_body]):
            names.update(VARIABLE.findall(text))
    return names


def _password_in(token: str) -> str:
    try:
        return base64.b64decode(token).decode().partition(":")[2]
    except ValueError:
        return ""
