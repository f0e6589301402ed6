"""The rules of `engine = "agentx"`."""

import re

from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import placed_strings
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, routes_of

TEMPLATE = re.compile(r"\{\{|\{%")  # what the harness would work out in its config

_USE_RELAY = "Set `relay = true` in [agentx], which sends it as written."
_USE_NATIVE = "Remove it, or use the native engine."
_UNSUPPORTED = {
    "merge_roles": "the harness cannot merge adjacent messages",
    "tools": "the harness sends no tools",
    "keep_replies": "replies cannot be kept from a run of the harness",
}
_HARNESS_HEADERS = ("accept", "content-type", "x-request-id")


def is_relayed(recipe: Recipe) -> bool:
    """Tell whether the relay stands in front of every arm, to hold limits, budget and keys.

    It also translates, for the harness speaks streamed chat only.
    """
    if recipe.agentx.relay or recipe.budget or recipe.provider:
        return True
    return any(
        route.max_in_flight is not None or route.arm.api != "chat" or not route.arm.stream
        for route in routes_of(recipe)
    )


def check_rules(recipe: Recipe) -> None:
    """Raise `SettingError` for a setting that the harness cannot honour."""
    for name, problem in _UNSUPPORTED.items():
        if getattr(recipe.workload, name):
            raise SettingError(("workload", name), problem, _USE_NATIVE)
    if not is_relayed(recipe):
        for route in routes_of(recipe):
            _check_direct(route)


def _check_direct(route: Route) -> None:
    for table in ("headers", "headers_env"):
        for name in getattr(route.arm, table):
            if name.lower() in _HARNESS_HEADERS:
                keys = (*route.keys_of(table), name)
                raise SettingError(keys, "the harness sets this header itself", _USE_RELAY)
    for setting in ("url", "headers", "extra_body"):
        for keys, text in placed_strings(getattr(route.arm, setting), route.keys_of(setting)):
            if TEMPLATE.search(text):
                raise SettingError(keys, "the harness would read this as a template", _USE_RELAY)
