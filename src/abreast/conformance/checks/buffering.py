"""Does a stream reach the client as the upstream sends it?

The upstream pauses four times. What it sent before a pause must arrive before that pause ends, so
the verdict rests on the order of events and not on a measured delay.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from abreast.conformance import upstream
from abreast.conformance.checks.requests import WRITE_FILE
from abreast.conformance.outgoing import SHOW_ARRIVALS, Request
from abreast.conformance.probe import Check, Probe
from abreast.conformance.results import ConcludedError, Finding

_LOOKAHEAD = 2  # pieces that a translator may keep in hand
_PAUSES_TO_FAIL = 2  # one may be a stall of a busy machine

_TEXT = Request("paced-text", stream=True)
_GZIP = replace(_TEXT, headers={"accept-encoding": "gzip"})
_TOOL = Request("paced-tool", stream=True, tools=(WRITE_FILE,))


class _Buffering(NamedTuple):
    evidence: Finding
    is_held: bool
    nothing_early: bool
    words: str  # how it was held
    encoding: str | None


async def _watch(probe: Probe, request: Request) -> _Buffering:
    exchange, script = await probe.send_shared(request), upstream.SCRIPTS[request.script]
    pieces = script.parts[0].pieces
    sent = ", ".join(str(len("".join(pieces[:count]))) for count in script.pauses_after)
    sent = f"characters sent before each pause of {upstream.PAUSE_S:g} s: {sent}"
    evidence = exchange.reply_evidence(sent, SHOW_ARRIVALS)
    exchange.need_success(evidence)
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
    evidence = evidence._replace(arrived=arrived)
    if lost > len("".join(pieces)) // 2:
        raise ConcludedError(evidence.untested("most of the reply was lost: see the reply checks"))
    held_in = sum(size + lost < wanted for size, wanted in zip(sizes, due, strict=False))
    words = f"held back through {held_in} of the upstream's {len(sizes)} pauses"
    if nothing_early := not any(sizes):
        words = "nothing arrived until the upstream had finished"
    encoding = exchange.response.headers.get("content-encoding")
    return _Buffering(evidence, held_in >= _PAUSES_TO_FAIL, nothing_early, words, encoding)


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


async def _unlike_text(request: Request, subject: str, probe: Probe) -> Finding:
    seen = await _watch(probe, request)
    if seen.encoding:
        subject += f", sent as {seen.encoding}"
    if not seen.is_held:
        return seen.evidence.passed(f"{subject}: arrived as sent")
    if (await _watch(probe, _TEXT)).is_held:
        return seen.evidence.untested("plain text is held back too, which hides this cause")
    return seen.evidence.failed(f"{subject}: {seen.words}")


CHECKS: dict[str, Check] = {
    "buffering.whole_body": _whole_body,
    "buffering.blocks": _blocks,
    "buffering.compression": partial(_unlike_text, _GZIP, "text for a client that accepts gzip"),
    "buffering.tool_arguments": partial(_unlike_text, _TOOL, "a tool's arguments"),
}
