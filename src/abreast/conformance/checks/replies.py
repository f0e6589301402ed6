"""Does what the upstream says reach the client intact, streamed and not?"""

import functools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from abreast.conformance import scripts
from abreast.conformance.checks.base import Check, Finding, need_success, on_the_way_down
from abreast.conformance.checks.prompts import TOOLS
from abreast.conformance.conversation import Ask, Call, Heard
from abreast.conformance.dialects import DIALECTS
from abreast.conformance.paths import compact, parsed
from abreast.conformance.probe import Probe


def streamed_and_not(
    name: str, run: Callable[[bool, Probe], Awaitable[Finding]]
) -> Iterator[Check]:
    """Yield a check of a whole reply, and its twin for a streamed one."""
    yield Check(f"{name}.whole", functools.partial(run, False))
    yield Check(f"{name}.streamed", functools.partial(run, True))


async def hear(probe: Probe, script: str, stream: bool) -> tuple[Heard, Finding]:
    """Return a script's reply and the evidence so far, or end the check if it is no success."""
    exchange = await probe.play(Ask(script, stream, tools=TOOLS if script == "tools" else ()))
    evidence = on_the_way_down(exchange, f"the script `{script}`")
    need_success(exchange, evidence)
    return exchange.heard, evidence


def _compare(evidence: Finding, subject: str, sent: Any, arrived: Any) -> Finding:
    evidence = replace(evidence, sent=compact(sent), arrived=compact(arrived))
    if arrived == sent:
        return evidence.passed(f"{subject} arrived intact")
    return evidence.failed(f"{subject} arrived changed" if arrived else f"{subject} never arrived")


def _compare_both(
    evidence: Finding, subject: str, sent: Any, heard: Heard, part: Callable[[Heard], Any]
) -> Finding:
    """Agents read either a Responses stream's pieces or its last event, so both must be right."""
    finding = _compare(evidence, subject, sent, part(heard))
    if finding.outcome == "pass" and heard.restated and part(heard.restated) != sent:
        return _compare(evidence, f"in the last event, {subject}", sent, part(heard.restated))
    return finding


async def _text(stream: bool, probe: Probe) -> Finding:
    heard, evidence = await hear(probe, "text", stream)
    reading = (await probe.play(Ask("text", stream))).reading
    if reading.is_stream != stream:
        return evidence.failed(f"the reply was {'not ' * stream}streamed, against the request")
    if reading.skipped:
        return evidence.failed("events have no `event:` line, so Anthropic's SDK skips them")
    sent = scripts.SCRIPTS["text"].whole("text")
    return _compare_both(evidence, "the text", sent, heard, lambda reply: reply.text)


async def _reasoning(stream: bool, probe: Probe) -> Finding:
    heard, evidence = await hear(probe, "reasoning", stream)
    sent = scripts.SCRIPTS["reasoning"].whole("reasoning")
    finding = _compare(evidence, "the reasoning", sent, heard.reasoning)
    # The next turn is refused without the signature. It means nothing in another API.
    is_signed = probe.api == probe.upstream_api != "chat"
    # A gateway may wrap it in an envelope of its own, which it takes off on the way back.
    if finding.outcome == "pass" and is_signed and scripts.SIGNATURE not in heard.signature:
        return _compare(evidence, "the reasoning's signature", scripts.SIGNATURE, heard.signature)
    return finding


async def _tool_calls(stream: bool, probe: Probe) -> Finding:
    heard, evidence = await hear(probe, "tools", stream)

    def described(call: Call) -> list[Any]:
        # A translation may need ids of another form, and JSON may be spaced anew.
        id = call.id if probe.api == probe.upstream_api else "(an id)" if call.id else ""
        return [id, call.name, parsed(call.arguments) or call.arguments]

    def calls_in(reply: Heard) -> list[Any]:
        return list(map(described, reply.calls.values()))

    sent = list(map(described, scripts.SCRIPTS["tools"].calls))
    return _compare_both(evidence, "the two tool calls", sent, heard, calls_in)


async def _stop_reason(stream: bool, probe: Probe) -> Finding:
    for script in ("text", "tools", "limit"):
        heard, evidence = await hear(probe, script, stream)
        stop = scripts.SCRIPTS[script].stop
        sent, wanted = (DIALECTS[api].STOPS[stop] for api in (probe.upstream_api, probe.api))
        evidence = replace(evidence, sent=compact(sent), arrived=compact(heard.stop))
        if heard.stop != wanted:
            return evidence.failed(f"the client should be told `{wanted}`, not {evidence.arrived}")
    return evidence.passed("an end, a tool call and the output limit were each told as such")


CHECKS = (
    *streamed_and_not("reply.text", _text),
    *streamed_and_not("reply.reasoning", _reasoning),
    *streamed_and_not("reply.tool_calls", _tool_calls),
    *streamed_and_not("reply.stop_reason", _stop_reason),
)
