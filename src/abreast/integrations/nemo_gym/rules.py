"""The rules of `engine = "nemo-gym"`."""

import re

from abreast.recipe.model import Arm, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import API_PATHS, Route, complete_url, routes_of
from abreast.recipe.workloads import changed

FIRST_VERSION = (0, 7)  # with the Switchyard adapter

_NATIVE = "or remove `engine` to use the native one"
_NO_KEYS = f"Give keys and headers to Switchyard in its routes file, {_NATIVE}."
_ITS_OWN_API = f"It always speaks the Responses API, unstreamed. Remove it, {_NATIVE}."
_NOT_SENT = {
    "api_key_env": _NO_KEYS,
    "headers": _NO_KEYS,
    "headers_env": _NO_KEYS,
    # Gym speaks the Responses API, from which Switchyard drops the fields that it does not know.
    "extra_body": f"Move it to the target's `extra_body` in the routes file, {_NATIVE}.",
    "ca_file": f"Reach Switchyard over plain HTTP, {_NATIVE}.",
    "consent": f"Remove it, {_NATIVE}.",
    "api": _ITS_OWN_API,
    "stream": _ITS_OWN_API,
    "gzip": f"Remove it, {_NATIVE}.",
    "output_limit_field": f"Remove it, {_NATIVE}.",
}


def check_rules(recipe: Recipe) -> None:
    """Raise `SettingError` for a setting that NeMo Gym cannot honour."""
    if tuple(map(int, re.findall(r"\d+", recipe.gym.version)[:2])) < FIRST_VERSION:
        problem = f"NeMo Gym {recipe.gym.version} is too old for abreast"
        raise SettingError(("gym", "version"), problem, 'Set version = "0.7.0" or later.')
    for table in ("provider", "budget"):
        if getattr(recipe, table) is not None:
            problem = f"NeMo Gym sends and retries by itself, so abreast cannot hold a [{table}]"
            fix = f"Run it against servers that you own, without [{table}], {_NATIVE}."
            raise SettingError((table,), problem, fix)
    for route in routes_of(recipe):
        _check_route(route)
        if recipe.workload.prompt_cache == "off" and not _is_ready_switchyard(route, recipe):
            raise SettingError(
                route.keys_of("url"),
                "NeMo Gym's requests cannot turn the prompt cache off, and abreast does not write "
                f"the routes file of arm `{route.arm.name}`",
                'Give the arm a `switchyard` service, or set prompt_cache = "on" in [workload].',
            )


def _is_ready_switchyard(route: Route, recipe: Recipe) -> bool:
    url = route.arm.url or ""
    reached = [each for each in recipe.services if f"{{{each.name}.port}}" in url]
    return any(service and service.switchyard for service in (route.arm.service, *reached))


def _check_route(route: Route) -> None:
    arm = route.arm
    for setting in changed(arm, Arm(name=arm.name), _NOT_SENT):
        problem = f"NeMo Gym's requests would go without `{setting}`"
        raise SettingError(route.keys_of(setting), problem, _NOT_SENT[setting])
    if "${" not in (arm.url or "") and not base_url_of(arm.url or ""):
        raise unusable_url(route)


def base_url_of(url: str) -> str | None:
    """Return the URL to which Gym adds `/responses`, or None if it cannot use this one."""
    whole, path = complete_url(url), API_PATHS["chat"]
    usable = whole.endswith(f"/v1{path}") and "@" not in whole
    return whole.removesuffix(path) if usable else None


def unusable_url(route: Route) -> SettingError:
    """Describe a URL that has no `base_url_of`."""
    problem = "NeMo Gym needs Switchyard's base URL, without a login or a query"
    return SettingError(route.keys_of("url"), problem, "Write it like http://127.0.0.1:4000/v1.")
