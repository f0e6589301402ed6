"""Does each parameter reach the upstream, under a name that the upstream's API reads?"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from abreast.conformance import scripts
from abreast.conformance.checks.base import (
    API_NAMES,
    Check,
    Finding,
    need_counterpart,
    on_the_way_up,
)
from abreast.conformance.conversation import APIS, Api, Ask, Json
from abreast.conformance.paths import at, compact, nested, walk
from abreast.conformance.probe import Probe

_WITH_TOOLS = Ask(tools=(scripts.WRITE_FILE, scripts.LIST_FILES))
_LIMIT = 37


class Spelling(NamedTuple):
    """A path in a request's body and the value there. None stands for any value that is on."""

    path: str
    value: Any


@dataclass(frozen=True)
class Parameter:
    """A parameter in each API that has it. Its first spelling is sent, and any may arrive."""

    thing: str
    spellings: Mapping[Api, tuple[Spelling, ...]]
    sent_on: tuple[Api, ...] = APIS
    ask: Ask = field(default_factory=Ask)

    async def __call__(self, probe: Probe) -> Finding:
        """Send it alone, and look for it."""
        if probe.api not in self.sent_on:
            return Finding(reason=f"{API_NAMES[probe.api]} has no {self.thing}", applies=False)
        need_counterpart(probe, self.thing, self.spellings)
        sent = self.spellings[probe.api][0]
        ask = replace(self.ask, fields=self.ask.fields | nested(*sent))
        exchange = await probe.send(ask)
        evidence = on_the_way_up(exchange)
        arrival = exchange.arrivals[-1]
        accepted = self.spellings.get(arrival.api or probe.upstream_api, ())
        if arrival.api == probe.api:  # only a translation may be approximate
            accepted = tuple(spelling for spelling in accepted if spelling.value is not None)
        return _judge(sent, accepted, arrival.body, probe.prepare(self.ask).head, evidence)


def _judge(
    sent: Spelling, accepted: tuple[Spelling, ...], body: Json, without: str, evidence: Finding
) -> Finding:
    name = f"`{sent.path}`"
    for path, value in accepted:
        found = at(body, path)
        if _is_on(found) if value is None else _same(found, value):
            if (path, found) == sent:
                return evidence.passed(f"{name} arrived")
            return evidence.passed(f"{name} was renamed: it arrived as `{path}`: {compact(found)}")
    for path, _ in accepted:
        if (found := at(body, path)) is not None:
            return evidence.failed(f"{name} was changed: `{path}` arrived as {compact(found)}")
    last_word = sent.path.rpartition(".")[2]
    for path, found in walk(body):
        # A value such as `true` could belong to anything, unless the name or the place is new.
        is_new = f'"{path.rpartition(".")[2]}"' not in without
        is_telling = not isinstance(found, bool) or last_word in path
        if is_new and is_telling and _same(found, sent.value):
            return evidence.failed(f"{name} was renamed to `{path}`, which is not read there")
    return evidence.failed(f"{name} was dropped")


def _same(found: Any, value: Any) -> bool:
    if isinstance(value, float) and isinstance(found, float):
        return abs(found - value) < 1e-6  # a gateway may keep it in 32 bits
    if isinstance(value, list) and isinstance(found, str):
        return value == [found]
    return bool(found == value) and isinstance(found, bool) == isinstance(value, bool)


def _is_on(value: Any) -> bool:
    return bool(value) and value != "none" and at(value, "type") != "disabled"


def alike(path: str, value: Any, apis: tuple[Api, ...] = APIS) -> Parameter:
    """Describe a parameter that these APIs spell alike."""
    return Parameter(f"`{path}`", dict.fromkeys(apis, (Spelling(path, value),)))


def _limits(*chat_names: str) -> dict[Api, tuple[Spelling, ...]]:
    return {
        "chat": tuple(Spelling(name, _LIMIT) for name in chat_names),
        "responses": (Spelling("max_output_tokens", _LIMIT),),
        "messages": (Spelling("max_tokens", _LIMIT),),
    }


_PARAMETERS = {
    "output_limit": Parameter("output limit", _limits("max_completion_tokens", "max_tokens")),
    "legacy_max_tokens": Parameter(
        "older name for its output limit",
        _limits("max_tokens", "max_completion_tokens"),
        sent_on=("chat",),
        ask=Ask(fields={"max_completion_tokens": None}),
    ),
    "stop": Parameter(
        "stop sequences",
        {
            "chat": (Spelling("stop", ["HALT"]),),
            "messages": (Spelling("stop_sequences", ["HALT"]),),
        },
    ),
    "temperature": alike("temperature", 0.375),
    "top_p": alike("top_p", 0.625),
    "seed": alike("seed", 4217, ("chat",)),
    "reasoning_effort": Parameter(
        "reasoning effort",
        {
            "chat": (Spelling("reasoning_effort", "low"),),
            "responses": (Spelling("reasoning.effort", "low"),),
            "messages": (Spelling("output_config.effort", "low"), Spelling("thinking", None)),
        },
    ),
    "thinking_budget": Parameter(
        "thinking budget",
        {
            "chat": (Spelling("reasoning_effort", None),),
            "responses": (Spelling("reasoning.effort", None),),
            "messages": (Spelling("thinking", {"type": "enabled", "budget_tokens": 1024}),),
        },
        sent_on=("messages",),
        ask=Ask(fields={"max_tokens": 1025}),
    ),
    "tool_choice": Parameter(
        "tool choice",
        {
            "chat": (
                Spelling("tool_choice", {"type": "function", "function": {"name": "list_files"}}),
            ),
            "responses": (Spelling("tool_choice", {"type": "function", "name": "list_files"}),),
            "messages": (Spelling("tool_choice", {"type": "tool", "name": "list_files"}),),
        },
        ask=_WITH_TOOLS,
    ),
    "parallel_tool_calls": Parameter(
        "switch for parallel calls",
        {
            "chat": (Spelling("parallel_tool_calls", False),),
            "responses": (Spelling("parallel_tool_calls", False),),
            "messages": (
                Spelling("tool_choice", {"type": "auto", "disable_parallel_tool_use": True}),
            ),
        },
        ask=_WITH_TOOLS,
    ),
    # No API defines these two, and servers read such fields on all: translation is no excuse.
    "ignore_eos": alike("ignore_eos", True),
    "unknown_field": alike("abreast_new_field", {"level": 7919}),
}

_BETA_HEADERS: dict[Api, tuple[str, str]] = {
    "chat": ("openai-beta", "abreast=v1"),
    "responses": ("openai-beta", "abreast=v1"),
    # One that gateways know, and one that is newer than any of them.
    "messages": ("anthropic-beta", "context-management-2025-06-27,abreast-2099-01-01"),
}


async def _beta_header(probe: Probe) -> Finding:
    name, value = _BETA_HEADERS[probe.api]
    need_counterpart(probe, f"`{name}` header", [a for a in APIS if _BETA_HEADERS[a][0] == name])
    exchange = await probe.send(Ask(headers={name: value}))
    evidence, headers = on_the_way_up(exchange), exchange.arrivals[-1].headers
    arrived = f"{name}: {headers[name]}" if name in headers else f"only {', '.join(headers)}"
    evidence = replace(evidence, sent=f"{name}: {value}", arrived=arrived)
    kept = {flag.strip() for flag in headers.get(name, "").split(",")}
    if not (lost := [flag for flag in value.split(",") if flag not in kept]):
        return evidence.passed(f"`{name}` arrived")
    if other := next((key for key, text in headers.items() if text == value), None):
        return evidence.failed(f"`{name}` was renamed to `{other}`, which is not read there")
    fate = f"lost {', '.join(lost)}" if name in headers else "was dropped"
    return evidence.failed(f"`{name}` {fate}")


CHECKS = (
    *(Check(f"request.{name}", parameter) for name, parameter in _PARAMETERS.items()),
    Check("request.beta_header", _beta_header),
)
