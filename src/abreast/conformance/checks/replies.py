"""Does each scripted reply reach the client whole, and does each stream keep to its grammar?

The checks share the same few replies. Each fails for its own share of what was changed in them.
"""

import functools
from collections.abc import AsyncIterator

from msgspec.structs import replace

from abreast.conformance import reply_changes
from abreast.conformance.checks.requests import TOOLS
from abreast.conformance.outgoing import Request
from abreast.conformance.paths import compact
from abreast.conformance.probe import Check, Exchange, Probe
from abreast.conformance.reply_changes import CALLS, COUNTS, REASONING, REST, STOP, TEXT
from abreast.conformance.results import ConcludedError, Finding
from abreast.conformance.upstream import SCRIPTS
from abreast.serving import neutral
from abreast.serving.dialects import DIALECTS

GRAMMAR = "reply.grammar"

# Smallest first, so that a failure comes with the smallest request that shows it. Each has the
# check that fails if the client gets no reply at all.
_SCRIPTS = {
    "text": TEXT,
    "limit": STOP,
    "stop-sequence": STOP,
    "filtered": STOP,
    "reasoning": REASONING,
    "encrypted": REASONING,
    "tools": CALLS,
    "agent-turn": REST,
}
_ENDINGS = {
    "limit": "at the output limit, ",
    "stop-sequence": "at a stop sequence, ",
    "filtered": "when a content filter stops the reply, ",
}
_PASSES = {
    TEXT: "the text arrived intact",
    REASONING: "the reasoning arrived intact",
    CALLS: "the tool calls arrived intact",
    STOP: "each reason for stopping was told as such",
    REST: "nothing else was dropped, added, changed or reordered",
    **dict.fromkeys(COUNTS, "the count is right in every reply"),
}


def _request(script: str, api: neutral.Api, stream: bool) -> Request:
    """Ask for what the script answers with, or a gateway might rightly keep it back."""
    reply = SCRIPTS[script].reply
    fields: neutral.Json = {}
    if api == "responses" and any(part.kind == "reasoning" for part in reply.parts):
        fields["include"] = ["reasoning.encrypted_content"]
    if reply.stop_sequence and api != "responses":
        fields["stop" if api == "chat" else "stop_sequences"] = [reply.stop_sequence]
    return Request(script, stream, tools=TOOLS if reply.calls else (), fields=fields)


@functools.cache
def _shown(script: str, api: neutral.Api) -> str:
    """Return what the upstream answers, as a whole reply. Its id, model and time vary."""
    asked = neutral.Request("MODEL", stream=False, reply_id="ID", created=0)
    return compact(DIALECTS[api].whole(asked, SCRIPTS[script].reply))


async def _replies(
    check: str, stream: bool, probe: Probe
) -> AsyncIterator[tuple[str, Exchange, Finding]]:
    """Yield each script whose reply the client got, and the evidence so far."""
    for script, owner in _SCRIPTS.items():
        reply = SCRIPTS[script].reply
        if reply.stop_sequence and probe.upstream_api != "messages":
            continue  # the others tell it as any end
        exchange = await probe.send_shared(_request(script, probe.api, stream))
        reading = exchange.reading
        if script == "filtered" and reading.text and reply.parts[0].pieces[0] not in reading.text:
            await _beware_of_fallback(probe, stream)
        try:
            evidence = exchange.reply_evidence(_shown(script, probe.upstream_api))
            if check != GRAMMAR or not reading.breaches or reading.error:
                exchange.need_success(evidence)
        except ConcludedError:
            if check == owner or script == "text":  # no check passes for want of any reply
                raise
        else:
            yield script, exchange, evidence


async def _beware_of_fallback(probe: Probe, stream: bool) -> None:
    """A gateway may put a filtered request to another model, unless it garbles every text."""
    plain = await probe.send_shared(_request("text", probe.api, stream))
    if plain.reading.text == SCRIPTS["text"].reply.text("text"):
        probe.halt()


async def _intact(check: str, stream: bool, probe: Probe) -> Finding:
    if count := COUNTS.get(check):
        probe.need_counterpart(count.thing, count.apis(probe.api, probe.upstream_api))
    evidence = Finding()
    async for script, exchange, evidence in _replies(check, stream, probe):
        if check == TEXT and exchange.reading.is_stream != stream:
            words = f"the reply was {'not ' * stream}streamed, against the request"
            return evidence.failed(words, "The agent's client cannot read the reply.")
        found = reply_changes.defects(script, probe.upstream_api, exchange.reading)
        if check in found:
            first, *rest = found[check]
            when = _ENDINGS.get(script, "")
            return evidence.failed_by([replace(first, problem=when + first.problem), *rest])
    return evidence.passed(_PASSES[check] + _inexpressible(check, probe))


def _inexpressible(check: str, probe: Probe) -> str:
    if probe.api == probe.upstream_api:
        return ""
    if check == REASONING and not reply_changes.carries_signatures(probe.api, probe.upstream_api):
        return "; chat has no standard place for signatures or encrypted reasoning"
    if check == STOP:
        return "; only Messages can name a stop sequence"
    return "; the gateway translates, so only meaning was compared" * (check == REST)


async def _grammar(probe: Probe) -> Finding:
    evidence = Finding()
    async for _, exchange, evidence in _replies(GRAMMAR, True, probe):
        if not exchange.reading.is_stream:
            return evidence.untested("the reply was not streamed")
        if exchange.reading.breaches:
            return evidence.failed_by(exchange.reading.breaches)
    return evidence.passed("every stream kept to its API's grammar")


def _both(checks: tuple[str, ...]) -> dict[str, Check]:
    return {
        f"{check}.{kind}": functools.partial(_intact, check, stream)
        for check in checks
        for kind, stream in (("whole", False), ("streamed", True))
    }


CHECKS = {**_both((TEXT, REASONING, CALLS, STOP, REST)), GRAMMAR: _grammar, **_both(tuple(COUNTS))}
