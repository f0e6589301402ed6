"""Can the upstream's prompt cache work behind the gateway, and is the reply really its own?"""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from abreast.conformance.checks.base import Check, Finding, need_counterpart, request_evidence
from abreast.conformance.checks.requests import (
    CALL,
    CONVERSATION,
    QUESTION,
    REMARK,
    RESULT,
    SYSTEM,
    TOOLS,
    alike,
    turns_of,
)
from abreast.conformance.outgoing import Request, Text
from abreast.conformance.paths import at, compact, walk
from abreast.conformance.probe import Exchange, ObstructedError, Probe
from abreast.serving.neutral import Api, Json

_ANTHROPIC, _OPENAI = "cache_control", "prompt_cache_breakpoint"
_MARKERS: dict[str, Json] = {_ANTHROPIC: {"type": "ephemeral"}, _OPENAI: {"mode": "explicit"}}
_LONG_LIFETIMES = {_ANTHROPIC: "1h", _OPENAI: "12h"}
_OPENAI_APIS: tuple[Api, ...] = ("chat", "responses")

# Long enough for a clock in the prompt to tick, and for a gateway to store a reply.
_BETWEEN_TURNS_S = 1.1
_CONTEXT = 60  # characters around a difference


@dataclass(frozen=True)
class _Marker:
    """A cache marker on the block that holds `anchor`, or on the request itself."""

    position: str
    anchor: str | None
    openai_apis: tuple[Api, ...] = _OPENAI_APIS  # those whose own marker may stand there
    long_lived: bool = False

    async def __call__(self, probe: Probe) -> Finding:
        # Chat clients of a Claude model write Anthropic's marker, and gateways carry it over.
        if probe.api == "messages" or (probe.api, probe.upstream_api) == ("chat", "messages"):
            need_counterpart(probe, f"`{_ANTHROPIC}`", ("messages", probe.api))
            return await self.trace(probe, _ANTHROPIC)
        need_counterpart(probe, f"`{_OPENAI}` on {self.position}", self.openai_apis)
        return await self.trace(probe, _OPENAI)

    async def trace(self, probe: Probe, key: str) -> Finding:
        """Send the marker under this key, and look for it."""
        marker = _MARKERS[key] | ({"ttl": _LONG_LIFETIMES[key]} if self.long_lived else {})
        if self.anchor is None:
            exchange = await probe.send(Request(fields={key: marker}))
        else:
            exchange = await probe.send(replace(CONVERSATION, marks={self.anchor: {key: marker}}))
        evidence, subject = request_evidence(exchange), f"`{key}` on {self.position}"
        values = list(walk(exchange.arrivals[-1].body))
        in_place = [v[key] for path, v in values if at(v, key) and self._is_at(path, v)]
        if marker in in_place:
            return evidence.passed(f"{subject} arrived")
        if in_place:
            return evidence.failed(f"{subject} was changed to {compact(in_place[0])}")
        for path, found in values:
            if found == marker:
                return evidence.failed(f"{subject} was moved or renamed to `{path}`")
        return evidence.failed(f"{subject} was dropped")

    def _is_at(self, path: str, block: Json) -> bool:
        if self.anchor is None or not path:
            return self.anchor is None and not path
        if self.anchor == CALL.id:  # its result names it too
            return block.get("id") == CALL.id
        is_tool = self.anchor == TOOLS[-1].name
        return path.startswith("tools") == is_tool and compact(self.anchor) in compact(block)


async def _anthropic_marker_on_chat(probe: Probe) -> Finding:
    need_counterpart(probe, f"custom of passing `{_ANTHROPIC}` to a chat upstream", ("chat",))
    return await _Marker("a user's text", QUESTION.text).trace(probe, _ANTHROPIC)


async def _stable_prefix(probe: Probe) -> Finding:
    first = await probe.send(CONVERSATION)
    request_evidence(first)
    await asyncio.sleep(_BETWEEN_TURNS_S)
    more = (Text("assistant", "It is empty."), Text("user", "Open the other."))
    longer = replace(CONVERSATION, turns=(*CONVERSATION.turns, *more))
    second = await probe.send(longer, first.outgoing.nonce)
    evidence = replace(request_evidence(second), curl=_in_turn(first, second))
    before, after = (_prompt_of(turn.arrivals[-1].body) for turn in (first, second))
    if after.startswith(before):
        return evidence.passed("the second turn's prompt began with all of the first's")
    shared = next(n for n, letter in enumerate(before) if letter != after[n : n + 1])
    around = slice(max(0, shared - _CONTEXT), shared + _CONTEXT)
    evidence = replace(evidence, arrived=f"turn 1: {before[around]}\nturn 2: {after[around]}")
    return evidence.failed(f"the two turns' prompts differ from character {shared:,} on")


def _prompt_of(body: Json) -> str:
    """Write a prompt in the order that it is cached in. The order of keys counts."""
    parts = [body.get("tools"), body.get("system"), body.get("instructions"), *turns_of(body)]
    return "".join(compact(_unmarked(part)) for part in parts if part)


def _unmarked(value: Any) -> Any:
    """Undo what it takes to add a cache marker, which a gateway may move from turn to turn."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key not in _MARKERS}
    if not isinstance(value, list):
        return value
    items = list(map(_unmarked, value))
    is_one_text = len(items) == 1 and isinstance(items[0], dict) and {*items[0]} == {"type", "text"}
    return items[0]["text"] if is_one_text else items


async def _own_cache(probe: Probe) -> Finding:
    first = await probe.send(Request())
    request_evidence(first)
    await asyncio.sleep(_BETWEEN_TURNS_S)
    second = await probe.send_once(Exchange(first.outgoing), may_be_cached=True)
    evidence = Finding(
        sent=f"twice: {first.outgoing.shown_body}",
        arrived=f"{'twice' if second.arrivals else 'once'}; the second reply: {second.summary}",
        curl=_in_turn(first, second),
    )
    if second.arrivals:
        return evidence.passed("a repeated request reached the upstream again")
    if second.reading.ended and second.reading.text == first.reading.text:
        return evidence.failed("a repeated request was answered from the gateway's own cache")
    if second.answered_elsewhere:
        probe.halt()
    raise ObstructedError(f"the second request never reached the upstream: {second.summary}")


def _in_turn(first: Exchange, second: Exchange) -> str:
    return f"{first.outgoing.curl()}; sleep 2; {second.outgoing.curl()}"


_POSITIONS = {
    "tool": _Marker("a tool's definition", TOOLS[-1].name, ()),
    "system": _Marker("the system prompt", SYSTEM),
    "user": _Marker("a user's text", QUESTION.text),
    "assistant": _Marker("an assistant's text", REMARK.text, ("chat",)),
    "tool_call": _Marker("a tool call", CALL.id, ()),
    "tool_result": _Marker("a tool's result", RESULT.text),
    "top_level": _Marker("the request itself", None, ()),
    "lifetime": _Marker("a user's text, with a long `ttl`,", QUESTION.text, long_lived=True),
}

CHECKS = (
    *(Check(f"cache.marker.{name}", marker) for name, marker in _POSITIONS.items()),
    Check("cache.marker.anthropic_on_chat", _anthropic_marker_on_chat),
    Check("cache.key", alike("prompt_cache_key", "session-4217", _OPENAI_APIS)),
    Check("cache.options", alike("prompt_cache_options", {"mode": "explicit"}, _OPENAI_APIS)),
    Check("cache.stable_prefix", _stable_prefix),
    Check("cache.own_replies", _own_cache),
)
