"""Does a stream reach the client as the upstream sends it?

The upstream pauses four times. What it sent before a pause must arrive before that pause ends, so
the verdict rests on the order of events and not on a measured delay.
"""

from dataclasses import dataclass, replace

from abreast.conformance import scripts
from abreast.conformance.checks.base import (
    Check,
    Finding,
    Phase,
    SettledError,
    need_success,
    on_the_way_down,
)
from abreast.conformance.conversation import Ask
from abreast.conformance.outgoing import SHOW_ARRIVALS
from abreast.conformance.probe import Probe

_LOOKAHEAD = 2  # pieces that a translator may keep in hand
_PAUSES_TO_CONVICT = 2  # one may be a stall of a busy machine

_TEXT = Ask("paced-text", stream=True)
_COMPRESSIBLE = replace(_TEXT, headers={"accept-encoding": "gzip"})
_TOOL = Ask("paced-tool", stream=True, tools=(scripts.WRITE_FILE,))


@dataclass(frozen=True)
class _Flow:
    evidence: Finding
    pauses: int
    held_in: int  # the pauses that ended while text was still held back
    nothing_early: bool
    encoding: str | None

    @property
    def is_held(self) -> bool:
        return self.held_in >= _PAUSES_TO_CONVICT

    @property
    def words(self) -> str:
        if self.nothing_early:
            return "nothing arrived until the upstream had finished"
        return f"held back through {self.held_in} of the upstream's {self.pauses} pauses"


async def _flow(probe: Probe, ask: Ask) -> _Flow:
    exchange, answer = await probe.play(ask), scripts.SCRIPTS[ask.script]
    pieces = answer.parts[0].pieces
    sent = ", ".join(str(len("".join(pieces[:count]))) for count in answer.pauses_after)
    sent = f"characters sent before each pause of {scripts.PAUSE_S:g} s: {sent}"
    evidence = on_the_way_down(exchange, sent, SHOW_ARRIVALS)
    need_success(exchange, evidence)
    if not (pauses_ended := exchange.arrivals[-1].pauses_ended):
        reason = "the gateway asked the upstream for a reply that is not streamed"
        raise SettledError(evidence.failed(reason) if ask is _TEXT else evidence.untested(reason))
    growth = exchange.reading.growth
    sizes = [max((size for at, size in growth if at <= end), default=0) for end in pauses_ended]
    due = [len("".join(pieces[: count - _LOOKAHEAD])) for count in answer.pauses_after]
    # Text that never came must not pass for text that was held back.
    lost = max(0, len("".join(pieces)) - exchange.heard.size)
    arrived = f"characters there when each pause ended: {', '.join(map(str, sizes))}"
    evidence = replace(evidence, arrived=arrived)
    if lost > len("".join(pieces)) // 2:
        raise SettledError(evidence.untested("most of the reply was lost: see the reply checks"))
    return _Flow(
        evidence,
        pauses=len(sizes),
        held_in=sum(size + lost < wanted for size, wanted in zip(sizes, due, strict=False)),
        nothing_early=not any(sizes),
        encoding=exchange.response.headers.get("content-encoding"),
    )


async def _whole_body(probe: Probe) -> Finding:
    flow = await _flow(probe, _TEXT)
    if flow.nothing_early:
        return flow.evidence.failed(flow.words)
    return flow.evidence.passed("text arrived while the upstream was still sending")


async def _blocks(probe: Probe) -> Finding:
    try:
        flow = await _flow(probe, _TEXT)
    except SettledError as settled:
        return settled.finding.untested(settled.finding.reason)
    if flow.nothing_early:
        return flow.evidence.untested("the whole body is held back, which hides any blocks")
    if flow.is_held:
        return flow.evidence.failed(f"text is {flow.words}, until more of it comes")
    return flow.evidence.passed("text arrived as it was sent")


async def _unlike_plain_text(probe: Probe, ask: Ask, subject: str) -> Finding:
    flow = await _flow(probe, ask)
    if flow.encoding:
        subject += f", sent as {flow.encoding}"
    if not flow.is_held:
        return flow.evidence.passed(f"{subject}: arrived as sent")
    if (await _flow(probe, _TEXT)).is_held:
        return flow.evidence.untested("plain text is held back too, which hides this cause")
    return flow.evidence.failed(f"{subject}: {flow.words}")


async def _compression(probe: Probe) -> Finding:
    return await _unlike_plain_text(probe, _COMPRESSIBLE, "text for a client that accepts gzip")


async def _tool_arguments(probe: Probe) -> Finding:
    return await _unlike_plain_text(probe, _TOOL, "a tool's arguments")


CHECKS = (
    Check("buffering.whole_body", _whole_body, Phase.PACED),
    Check("buffering.blocks", _blocks, Phase.PACED),
    Check("buffering.compression", _compression, Phase.PACED),
    Check("buffering.tool_arguments", _tool_arguments, Phase.PACED),
)
