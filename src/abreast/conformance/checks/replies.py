"""Do the upstream's reply and its counts of tokens reach the client intact, streamed and not?"""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from abreast.conformance.checks.requests import TOOLS
from abreast.conformance.outgoing import Call, Request
from abreast.conformance.paths import at, compact, parsed, walk
from abreast.conformance.probe import Probe
from abreast.conformance.results import Finding
from abreast.conformance.strict_reader import Reading
from abreast.conformance.upstream import SCRIPTS, SIGNATURE, USAGE
from abreast.serving.dialects import APIS, DIALECTS
from abreast.serving.neutral import Json

_INPUT_BUCKETS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


async def _read(probe: Probe, script: str, stream: bool) -> tuple[Reading, Finding]:
    """Return a script's reply and the evidence so far, or end the check if it is no success."""
    tools = TOOLS if script == "tools" else ()
    exchange = await probe.send_shared(Request(script, stream, tools=tools))
    evidence = exchange.reply_evidence(f"the script `{script}`")
    exchange.need_success(evidence)
    return exchange.reading, evidence


def _compare(evidence: Finding, subject: str, sent: Any, arrived: Any) -> Finding:
    evidence = evidence._replace(sent=compact(sent), arrived=compact(arrived))
    if arrived == sent:
        return evidence.passed(f"{subject} arrived intact")
    return evidence.failed(f"{subject} arrived changed" if arrived else f"{subject} never arrived")


def _compare_both(
    evidence: Finding, subject: str, sent: Any, reading: Reading, part: Callable[[Reading], Any]
) -> Finding:
    """Agents read either a Responses stream's pieces or its last event, so both must be right."""
    finding = _compare(evidence, subject, sent, part(reading))
    if finding.outcome == "pass" and reading.restated and part(reading.restated) != sent:
        return _compare(evidence, f"in the last event, {subject}", sent, part(reading.restated))
    return finding


async def _text(stream: bool, probe: Probe) -> Finding:
    reading, evidence = await _read(probe, "text", stream)
    if reading.is_stream != stream:
        return evidence.failed(f"the reply was {'not ' * stream}streamed, against the request")
    if reading.skips_events:
        return evidence.failed("events have no `event:` line, so Anthropic's SDK skips them")
    sent = SCRIPTS["text"].reply.text("text")
    return _compare_both(evidence, "the text", sent, reading, lambda reply: reply.text)


async def _reasoning(stream: bool, probe: Probe) -> Finding:
    reading, evidence = await _read(probe, "reasoning", stream)
    sent = SCRIPTS["reasoning"].reply.text("reasoning")
    finding = _compare(evidence, "the reasoning", sent, reading.reasoning)
    # The next turn is refused without the signature. It means nothing in another API.
    is_signed = probe.api == probe.upstream_api != "chat"
    # A gateway may wrap it in an envelope of its own, which it takes off on the way back.
    if finding.outcome == "pass" and is_signed and SIGNATURE not in reading.signature:
        return _compare(evidence, "the reasoning's signature", SIGNATURE, reading.signature)
    return finding


async def _tool_calls(stream: bool, probe: Probe) -> Finding:
    reading, evidence = await _read(probe, "tools", stream)

    def described(call: Call) -> list[Any]:
        # A translation may need ids of another form, and JSON may be spaced anew.
        id = call.id if probe.api == probe.upstream_api else "(an id)" if call.id else ""
        return [id, call.name, parsed(call.arguments) or call.arguments]

    def calls_in(reply: Reading) -> list[Any]:
        return list(map(described, reply.calls.values()))

    sent = [described(Call(c.call_id, c.name, c.text)) for c in SCRIPTS["tools"].parts]
    return _compare_both(evidence, "the two tool calls", sent, reading, calls_in)


async def _stop_reason(stream: bool, probe: Probe) -> Finding:
    for script in ("text", "tools", "limit"):
        reading, evidence = await _read(probe, script, stream)
        stop = SCRIPTS[script].stop
        sent, wanted = (DIALECTS[api].STOPS[stop] for api in (probe.upstream_api, probe.api))
        evidence = evidence._replace(sent=compact(sent), arrived=compact(reading.stop))
        if reading.stop != wanted:
            return evidence.failed(f"the client should be told `{wanted}`, not {evidence.arrived}")
    return evidence.passed("an end, a tool call and the output limit were each told as such")


@dataclass(frozen=True)
class _Count:
    """A usage field, by its path in each API that has it."""

    chat: str | None
    responses: str | None
    messages: str | None
    thing: str = "such count"
    is_derived: bool = False  # a gateway can work it out from any API
    is_translatable: bool = True

    async def __call__(self, stream: bool, probe: Probe) -> Finding:
        apis = [api for api in APIS if getattr(self, api)]
        if probe.api in apis and self.is_derived:
            apis.append(probe.upstream_api)
        elif probe.api in apis and not self.is_translatable:
            apis = [probe.api]
        probe.need_counterpart(self.thing, apis)
        reading, evidence = await _read(probe, "reasoning", stream)
        sent = DIALECTS[probe.upstream_api].usage(USAGE)
        evidence = evidence._replace(sent=compact(sent), arrived=compact(reading.usage))
        path, expected = getattr(self, probe.api), DIALECTS[probe.api].usage(USAGE)
        wanted, found = at(expected, path), at(reading.usage, path)
        if found == wanted:
            return evidence.passed(f"`{path}` arrived as {compact(found)}")
        if (probe.api, path) == ("messages", "input_tokens") and _adds_up(reading.usage):
            return evidence.passed(f"`{path}` and the cache fields add up to {USAGE.input}")
        for other, value in walk(reading.usage):
            if value == wanted and at(expected, other) is None:
                return evidence.failed(f"`{path}` was renamed to `{other}`")
        if found is None:
            return evidence.failed(f"`{path}` was dropped")
        return evidence.failed(f"`{path}` is {compact(found)}, and should be {compact(wanted)}")


def _adds_up(usage: Json) -> bool:
    """Tokens that were put in the wrong bucket fail that bucket's check, and need not fail two."""
    counts = [usage.get(name) or 0 for name in _INPUT_BUCKETS]
    return all(isinstance(n, int) for n in counts) and counts[0] > 0 and sum(counts) == USAGE.input


_CHECKS: dict[str, Callable[[bool, Probe], Awaitable[Finding]]] = {
    "reply.text": _text,
    "reply.reasoning": _reasoning,
    "reply.tool_calls": _tool_calls,
    "reply.stop_reason": _stop_reason,
    "usage.input": _Count("prompt_tokens", "input_tokens", "input_tokens"),
    "usage.output": _Count("completion_tokens", "output_tokens", "output_tokens"),
    "usage.total": _Count("total_tokens", "total_tokens", None, "total of tokens", is_derived=True),
    "usage.cache_read": _Count(
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",
    ),
    "usage.cache_write": _Count(
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",
    ),
    "usage.cache_lifetimes": _Count(
        None,
        "input_tokens_details.cache_write_tokens_details",
        "cache_creation",
        thing="such split of cache writes by lifetime",
        is_translatable=False,
    ),
    "usage.reasoning": _Count(
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "output_tokens_details.thinking_tokens",
    ),
}

CHECKS = {
    f"{name}.{kind}": functools.partial(run, stream)
    for name, run in _CHECKS.items()
    for kind, stream in (("whole", False), ("streamed", True))
}
