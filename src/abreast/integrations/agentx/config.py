"""Translate a recipe into the harness's configuration, or refuse what it cannot honour."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from abreast.integrations.agentx.inputs import TOKENIZER_NAME, alias_of
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import VARIABLE, fill, map_strings, placed_strings
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, routes_of
from abreast.recipe.target import Target
from abreast.records import RoundKey

TEMPLATE = re.compile(r"\{\{|\{%")  # what the harness would work out in its config

_USE_RELAY = "Set `relay = true` in [agentx], which sends it as written."
_USE_NATIVE = "Remove it, or use the native engine."
_UNSUPPORTED = {
    "merge_roles": "the harness cannot merge adjacent messages",
    "tools": "the harness sends no tools",
    "keep_replies": "replies cannot be kept from a run of the harness",
}
_HARNESS_HEADERS = ("accept", "content-type", "x-request-id")
SCENARIO = "inferencex-agentx-mvp"
SCENARIO_RUN_IDLE_CAP_S = 10
TRACES = "traces"

_SCENARIO_SHORTEST_S = 900
_WARMUP_GRACE_S = 1800
# The scenario gives a run without a duration 30 minutes, which could cut its sessions short.
_ENDLESS_S = 10_000_000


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


@dataclass
class Endpoint:
    """The config's `endpoint` table, and the variables that it names in place of secrets."""

    table: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    def reference(self, value: str) -> str:
        """Return what stands for a value in the config."""
        name = f"ABREAST_VALUE_{len(self.variables)}"
        self.variables[name] = value
        # The harness turns a lone reference to "123" or "true" into a number or a Boolean.
        return f"${{{name}}}${{ABREAST_NOTHING:}}"


def direct_endpoint(route: Route, target: Target, variables: Mapping[str, str]) -> Endpoint:
    """Point the harness at an arm itself."""
    arm, endpoint, url = route.arm, Endpoint(), urlsplit(target.url)
    address = urlunsplit(url._replace(path="", fragment="")), url.path
    origin, path = map(endpoint.reference, address) if VARIABLE.search(arm.url or "") else address

    def extra(text: str, keys: tuple[str | int, ...]) -> str:
        filled = fill(text, variables, {}, keys)
        return text if filled == text else endpoint.reference(filled)

    endpoint.table = {
        "urls": [origin],
        "path": path,
        # Spelled as the harness spells them, so that they replace its own and do not double them.
        "headers": {
            name.title().replace("-Id", "-ID"): endpoint.reference(value)
            for name, value in target.credentials.items()
        },
        "extra": map_strings(arm.extra_body, extra, route.keys_of("extra_body")),
        "timeout": arm.timeout_s,
    }
    if target.ca_file:
        endpoint.variables["SSL_CERT_FILE"] = target.ca_file
    return endpoint


def relayed_endpoint(route: Route, url: str, token: str) -> Endpoint:
    """Point the harness at the relay, which adds the arm's own settings and keeps its time."""
    endpoint, parts = Endpoint(), urlsplit(url)
    endpoint.table = {
        "urls": [urlunsplit(parts._replace(path=""))],
        "path": parts.path,
        "api_key": endpoint.reference(token),
        # The relay does not pass on what the scenario forces, and the harness has to know that.
        "extra": {"ignore_eos": route.arm.extra_body.get("ignore_eos") is True},
        "timeout": _ENDLESS_S,
    }
    return endpoint


def harness_config(
    recipe: Recipe,
    key: RoundKey,
    route: Route,
    model: str,
    endpoint: Endpoint,
    *,
    official: str | None,
    has_system: bool,
) -> tuple[dict[str, Any], list[str]]:
    """Return the config for one arm's share of a round, and each way it breaks the scenario."""
    workload, load = recipe.workload, recipe.load
    local = {"type": "file", "format": "weka_trace", "path": TRACES}
    dataset = ({"type": "public", "dataset": alias_of(official)} if official else local) | {
        "name": "default",
        "sampling": "sequential",
        "trace_idle_gap_cap_seconds": workload.idle_cap_s,
        # The scenario's marker comes after the system message, which all arms would then share.
        "cache_bust": {"target": "system_prefix" if has_system else "first_turn_prefix"},
    }
    phase = {
        "name": "profiling",
        "type": "concurrency",
        "timing_mode": "agentic_replay",
        "concurrency": key.concurrency,
        "duration": load.round_s or _ENDLESS_S,
        "sessions": load.sessions,
        "grace_period": load.grace_s,
        "trajectory_start_min_ratio": load.start_ratio[0],
        "trajectory_start_max_ratio": load.start_ratio[1],
        "warmup_requests_per_lane": load.warmup_requests or None,
        "agentic_warmup_grace_period": _WARMUP_GRACE_S,
        "system_idle_gap_cap_seconds": workload.run_idle_cap_s,
        "failed_request_threshold": load.max_error_rate if recipe.agentx.preset else None,
    }
    caps_otherwise = workload.run_idle_cap_s not in (None, SCENARIO_RUN_IDLE_CAP_S)
    is_short = (load.round_s or 0) < _SCENARIO_SHORTEST_S
    heeds_eos = endpoint.table["extra"].get("ignore_eos", True) is not True
    rules = {
        "the traces are not an official corpus": not official,
        "the cache marker opens the system message": has_system,
        f"a round is not timed to at least {_SCENARIO_SHORTEST_S} s": is_short,
        f"`run_idle_cap_s` is not {SCENARIO_RUN_IDLE_CAP_S}": caps_otherwise,
        "an arm does not get `ignore_eos`": heeds_eos,
    }
    broken = [words for words, is_broken in rules.items() if is_broken]
    usual = {
        "type": "chat",
        "streaming": True,
        "use_server_token_count": True,
        "use_legacy_max_tokens": route.arm.output_limit_field == "max_tokens",
    }
    benchmark = {
        "scenario": SCENARIO,
        "unsafe_override": bool(broken),
        "models": [model],
        "tokenizer": {"name": TOKENIZER_NAME},
        "endpoint": usual | endpoint.table,
        "datasets": [_without_unset(dataset)],
        "phases": [_without_unset(phase)],
        "gpu_telemetry": {"enabled": False},
        "server_metrics": {"enabled": False, "discovery": {"mode": "disabled"}},
        "runtime": {"ui": "none"},
    }
    return {"random_seed": recipe.seed + key.round, "benchmark": benchmark}, broken


def _without_unset(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if value is not None}
