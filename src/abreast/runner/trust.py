"""Do nothing for a run from elsewhere until the user has seen what that is, and agreed."""

import shlex
from collections.abc import Iterator

from abreast.errors import UntrustedError
from abreast.evidence.origins import is_own
from abreast.evidence.stored import StoredRun
from abreast.recipe.grading import as_service, judge_route
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Service, Tap
from abreast.recipe.placeholders import VARIABLE, placed_strings, strings_in
from abreast.recipe.places import spell
from abreast.recipe.portable import PATH_PREFIX
from abreast.recipe.proxies import AUTO, NONE
from abreast.recipe.routes import Route, routes_of, services_of
from abreast.recipe.target import host_of
from abreast.runner.providers import load_provider
from abreast.services.environment import variables_named_in, variables_passed
from abreast.services.gateway import GatewayOf

_PAGES = ("ready_url", "stats_url", "metrics_url")


def require_trust(run: StoredRun, actions: Iterator[str], *, trust: bool) -> None:
    """Raise `UntrustedError` with the actions, unless the run is trusted or the user's own."""
    if not (trust or is_own(run)):
        raise UntrustedError(str(run.folder), list(dict.fromkeys(actions)))


def actions_of(source: RecipeFile, gateway_of: GatewayOf) -> Iterator[str]:
    """Yield what running a recipe would start, read and send. Variables are named, never filled."""
    recipe = source.recipe
    with source.locating_errors():
        if recipe.engine != "native":
            tool = recipe.agentx if recipe.engine == "agentx" else recipe.gym
            python = f" with {tool.python}" if tool.python else ""
            yield f"install and run {recipe.engine} {tool.version}{python}"
        for name, service, keys in services_of(recipe):
            if gateway := gateway_of(source, service, keys):
                yield from gateway.actions()
            yield from _of_service(name, service, variables_passed(recipe, service))
        for route in routes_of(recipe):
            yield from _of_route(route, recipe.workload.source)
        if judge := recipe.judge:
            route = judge_route(recipe, judge, source.variables)
            yield from _of_route(route, f"{recipe.workload.source} and the replies, for judging,")
        if checker := recipe.checker:
            program = as_service(checker)
            yield from _of_service("checker", program, sorted(variables_named_in(program)))
        if tap := recipe.tap:
            yield from (*_sent_with(tap.url), *_sent_with(tap.proxy))
            yield f"pass all that is sent to the tap, keys included, on to {_far_end(tap)}"
        yield from provider_actions(source)
        if recipe.ray:
            yield f"send the arms' keys to the Ray cluster at {recipe.ray}"
        for keys, text in placed_strings(recipe.workload, ("workload",)):
            yield from (f"use ${name} in {spell(keys)}" for name in _variables_in(text))


def provider_actions(source: RecipeFile) -> Iterator[str]:
    """Yield what the recipe's provider would send, and where."""
    if provider := load_provider(source.recipe.provider, source.variables):
        yield from provider.actions()


def _of_service(name: str, service: Service, passed: list[str]) -> Iterator[str]:
    settings = [f"{variable}={shlex.quote(value)}" for variable, value in service.env.items()]
    for command in filter(None, (service.version_command, service.command)):
        yield f"run: {' '.join([*settings, shlex.join(command)])}"
    if service.switchyard and settings:
        yield f"set for the service `{name}`: {' '.join(settings)}"
    if service.files:
        yield f"write for the service `{name}`, as recipe.toml has them: {', '.join(service.files)}"
    for variable in passed:
        if not variable.startswith(PATH_PREFIX):
            yield f"give ${variable} to the service `{name}`"
    for setting in _PAGES:
        yield from _sent_with(getattr(service, setting))


def _of_route(route: Route, data: str) -> Iterator[str]:
    arm, host = route.arm, host_of(route.arm.url) if route.arm.url else "the provider"
    if route.tap and route.is_at_tap:
        host = f"{_far_end(route.tap)}, by way of the tap"
    if arm.proxy not in (AUTO, NONE):
        yield from _sent_with(arm.proxy)
        host += f" through the proxy {host_of(arm.proxy)}"
    yield f"send requests made from {data} to {host}"
    named = [*filter(None, [arm.api_key_env]), *arm.headers_env.values()]
    texts = strings_in([arm.url, route.requested_model, arm.headers, arm.extra_body])
    for variable in (*named, *(name for text in texts for name in _variables_in(text))):
        yield f"send ${variable} to {host}"
    yield from _sent_with(arm.router_url)
    yield from _sent_with(arm.ledger.prometheus if arm.ledger else None)


def _far_end(tap: Tap) -> str:
    proxy = "" if tap.proxy in (AUTO, NONE) else f" through the proxy {host_of(tap.proxy)}"
    return host_of(tap.url) + proxy


def _sent_with(url: str | None) -> list[str]:
    return [f"send ${name} to {host_of(url)}" for name in _variables_in(url)] if url else []


def _variables_in(text: str) -> list[str]:
    return [name for name in VARIABLE.findall(text) if not name.startswith(PATH_PREFIX)]
