"""Does a stream reach the client as the upstream sends it?

The upstream pauses four times. What it sent before a pause must arrive before that pause ends, so
the verdict rests on the order of events and not on a measured delay.
"""

from dataclasses import dataclass, replace
from functools import partial

from abreast.conformance import upstream
from abreast.conformance.checks.base import (
    Check,
    ConcludedError,
    Finding,
    Phase,
    need_success,
    reply_evidence,
)
from abreast.conformance.checks.requests import WRITE_FILE
from abreast.conformance.outgoing import SHOW_ARRIVALS, Request
from abreast.conformance.probe import Probe

_LOOKAHEAD = 2  # pieces that a translator may keep in hand
_PAUSES_TO_FAIL = 2  # one may be a stall of a busy machine

_TEXT = Request("paced-text", stream=True)
_COMPRESSIBLE = replace(_TEXT, headers={"accept-encoding": "gzip"})
_TOOL = Request("paced-tool", stream=True, tools=(WRITE_FILE,))


@dataclass(frozen=True)
class _Buffering:
    evidence: Finding
    pauses: int
    held_in: int  # the pauses that ended while text was still held back
    nothing_early: bool
    encoding: str | None

    @property
    def is_held(self) -> bool:
        return self.held_in >= _PAUSES_TO_FAIL

    @property
    def words(self) -> str:
        if self.nothing_early:
            return "nothing arrived until the upstream had finished"
        return f"held back through {self.held_in} of the upstream's {self.pauses} pauses"


async def _watch(probe: Probe, request: Request) -> _Buffering:
    exchange, script = await probe.send_shared(request), upstream.SCRIPTS[request.script]
    pieces = script.parts[0].pieces
    sent = ", ".join(str(len("".join(pieces[:count]))) for count in script.pauses_after)
    sent = f"characters sent before each pause of {upstream.PAUSE_S:g} s: {sent}"
    evidence = reply_evidence(exchange, sent, SHOW_ARRIVALS)
    need_success(exchange, evidence)
    if not (pauses_ended := exchange.arrivals[-1].pauses_ended):
        reason = "the gateway asked the upstream for a reply that is not streamed"
        conclude = evidence.failed if request is _TEXT else evidence.untested
        raise ConcludedError(conclude(reason))
    growth = exchange.reading.growth
    sizes = [max((size for at, size in growth if at <= end), default=0) for end in pauses_ended]
    due = [len("".join(pieces[: count - _LOOKAHEAD])) for count in script.pauses_after]
    # Text that never came must not pass for text that was held back.
    lost = max(0, len("".join(pieces)) - exchange.reading.size)
    arrived = f"characters there when each pause ended: {', '.join(map(str, sizes))}"
    evidence = replace(evidence, arrived=arrived)
    if lost > len("".join(pieces)) // 2:
        raise ConcludedError(evidence.untested("most of the reply was lost: see the reply checks"))
    return _Buffering(
        evidence,
        pauses=len(sizes),
        held_in=sum(size + lost < wanted for size, wanted in zip(sizes, due, strict=False)),
        nothing_early=not any(sizes),
        encoding=exchange.response.headers.get("content-encoding"),
    )


async def _whole_body(probe: Probe) -> Finding:
    seen = await _watch(probe, _TEXT)
    if seen.nothing_early:
        return seen.evidence.failed(seen.words)
    return seen.evidence.passed("text arrived while the upstream was still sending")


async def _blocks(probe: Probe) -> Finding:
    try:
        seen = await _watch(probe, _TEXT)
    except ConcludedError as concluded:
        return concluded.finding.untested(concluded.finding.reason)
    if seen.nothing_early:
        return seen.evidence.untested("the whole body is held back, which hides any blocks")
    if seen.is_held:
        return seen.evidence.failed(f"text is {seen.words}, until more of it comes")
    return seen.evidence.passed("text arrived as it was sent")


async def _unlike_plain_text(request: Request, subject: str, probe: Probe) -> Finding:
    seen = await _watch(probe, request)
    if seen.encoding:
        subject += f", sent as {seen.encoding}"
    if not seen.is_held:
        return seen.evidence.passed(f"{subject}: arrived as sent")
    if (await _watch(probe, _TEXT)).is_held:
        return seen.evidence.untested("plain text is held back too, which hides this cause")
    return seen.evidence.failed(f"{subject}: {seen.words}")


_gzip = partial(_unlike_plain_text, _COMPRESSIBLE, "text for a client that accepts gzip")
_arguments = partial(_unlike_plain_text, _TOOL, "a tool's arguments")

CHECKS = (
    Check("buffering.whole_body", _whole_body, Phase.PACED),
    Check("buffering.blocks", _blocks, Phase.PACED),
    Check("buffering.compression", _gzip, Phase.PACED),
    Check("buffering.tool_arguments", _arguments, Phase.PACED),
)
