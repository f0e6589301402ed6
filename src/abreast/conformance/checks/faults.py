"""When the upstream fails or the client leaves, does the other side learn of it?"""

import asyncio
import contextlib
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic
from typing import Any

from abreast.conformance import upstream
from abreast.conformance.outgoing import SHOW_REPLY, Outgoing, Request
from abreast.conformance.paths import compact
from abreast.conformance.probe import TIMEOUT_S, Check, Exchange, Probe
from abreast.conformance.results import Finding, ObstructedError
from abreast.serving.dialects import DIALECTS
from abreast.wire.readers import READERS
from abreast.wire.reading import read_reply, retry_after_s

_LISTEN_S = 1  # before the client hangs up, by when a slow gateway too has begun to relay
_500, _429, _400 = "server-error", "rate-limit", "too-long"
_CANNOT_COMPACT = "The agent does not learn that its context is full, so it fails or tries again."
_RETRY_COUNT_HEADER = re.compile(r"attempted-retries|retry-(attempt-)?count")


async def _stream_error(probe: Probe) -> Finding:
    exchange = await probe.send(Request("stream-error", stream=True))
    error = DIALECTS[probe.upstream_api].stream_error(upstream.ERROR_WORDS)
    sent = f"four words, then {compact(error)}"
    evidence = exchange.reply_evidence(sent)
    if sign := _sign_of_failure(exchange):
        return evidence.passed(f"the client got {sign}")
    if exchange.reading.error:
        return evidence.failed("the error has no `event: error` line, so Anthropic's SDK skips it")
    fate = "ends like a finished answer" if _looks_finished(exchange) else "just stops"
    return evidence.failed(f"the error was swallowed, and the reply {fate}")


async def _stream_cut(probe: Probe) -> Finding:
    exchange = await probe.send(Request("stream-cut", stream=True))
    evidence = exchange.reply_evidence("four words, then the connection closes")
    if sign := _sign_of_failure(exchange):
        return evidence.passed(f"the client got {sign}")
    if _looks_finished(exchange):
        return evidence.failed("half a reply was given the ending of a finished answer")
    if exchange.timed_out:
        return evidence.failed(f"the client was still waiting for more after {TIMEOUT_S:g} s")
    return evidence.passed("the reply has no ending, by which a careful client can tell")


def _sign_of_failure(exchange: Exchange) -> str | None:
    response = exchange.response
    if response.status not in (None, 200):
        return f"HTTP {response.status}"
    if exchange.reading.error and not exchange.reading.skips_error:
        return "an error event"
    was_cut = response.failure and not exchange.timed_out
    return "a broken connection" if was_cut and not _looks_finished(exchange) else None


def _looks_finished(exchange: Exchange) -> bool:
    """Half an ending is enough for many clients, a benchmark included: `[DONE]` alone, say."""
    api = READERS[exchange.outgoing.endpoint.api]
    return exchange.reading.ended or read_reply(exchange.response, api).failure is None


async def _disconnect(probe: Probe) -> Finding:
    exchange = Exchange(Outgoing(probe.endpoint, Request("slow", stream=True)))
    sending: asyncio.Future[Any] = asyncio.create_task(probe.send_once(exchange))
    await asyncio.wait([sending, exchange.arrived], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([sending], timeout=_LISTEN_S)
    hung_up = sending.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await sending
    exchange.request_evidence()
    curl = exchange.outgoing.curl(f"{SHOW_REPLY} --max-time {_LISTEN_S}")
    arrival = exchange.arrivals[-1]
    if not arrival.body.get("stream"):
        return Finding(reason="the gateway did not ask the upstream for a stream", curl=curl)
    pieces = len(upstream.SCRIPTS["slow"].parts[0].pieces)
    if not hung_up or arrival.pieces_sent > pieces // 2:
        raise ObstructedError("the reply ended before the client could hang up")
    sent = f"the client hung up after {arrival.pieces_sent} of {pieces} words"
    await asyncio.wait([arrival.over], timeout=TIMEOUT_S)
    evidence = Finding(sent=sent, arrived=f"the upstream sent {arrival.pieces_sent}", curl=curl)
    if arrival.finished or not arrival.over.done():
        return evidence.failed("the upstream kept generating for a client that had left")
    return evidence.passed("the upstream was told, and stopped")


async def _on_refusals(
    judge: Callable[[Exchange], Finding], refusals: Sequence[str], probe: Probe
) -> Finding:
    """Judge refusals of whole and of streamed replies, which take other ways through a gateway."""
    passes = []
    for script in refusals:
        requests = (Request(script), Request(script, stream=True))
        for exchange in await asyncio.gather(*map(probe.send_shared, requests)):
            if (finding := judge(exchange)).outcome == "pass":
                passes.append(finding)
            elif exchange.outgoing.request.stream:
                return finding._replace(reason=f"when a stream was asked for, {finding.reason}")
            else:
                return finding
    return passes[0]


def _error_status(exchange: Exchange) -> Finding:
    if exchange.outgoing.request.script == _400:
        return _full_context(exchange)
    evidence = exchange.reply_evidence("HTTP 500")
    if changed := _changed_status(exchange, range(500, 1000)):
        return evidence.failed(changed)
    return evidence.passed(f"the client got {exchange.status_words}")


def _full_context(exchange: Exchange) -> Finding:
    evidence = exchange.reply_evidence(f"HTTP 400: {upstream.TOO_LONG}")
    if changed := _changed_status(exchange, range(400, 401)):
        return evidence.failed(changed, _CANNOT_COMPACT)
    if upstream.TOO_LONG not in exchange.reading.body:
        return evidence.failed(f"a 400 lost its message, `{upstream.TOO_LONG}`", _CANNOT_COMPACT)
    return evidence.passed("a 400 kept its message")


def _hidden_retries(exchange: Exchange) -> Finding:
    evidence, attempts = exchange.request_evidence(), len(exchange.arrivals)
    status = upstream.SCRIPTS[exchange.outgoing.request.script].status
    arrived = f"{attempts} at the upstream, each answered with HTTP {status}"
    evidence = evidence._replace(sent="1 request", arrived=arrived)
    if attempts == 1:
        return evidence.passed("a request that failed was sent once")
    for name, value in exchange.response.headers.items():
        if _RETRY_COUNT_HEADER.search(name) and value.strip() == str(attempts - 1):
            return evidence.passed(f"it was sent {attempts} times, and `{name}` says so")
    fate = "got a 429" if status == 429 else "failed"
    return evidence.failed(
        f"a request that {fate} was sent {attempts} times, unknown to the client"
    )


def _retry_after(exchange: Exchange) -> Finding:
    asked = upstream.RETRY_AFTER_S
    evidence = exchange.reply_evidence(f"HTTP 429, retry-after: {asked}")
    if changed := _changed_status(exchange, range(429, 430)):
        return evidence.failed(changed)
    headers = exchange.response.headers
    related = {name: value for name, value in headers.items() if "retry-after" in name}
    lines = [f"{name}: {value}" for name, value in related.items()] or ["no retry-after"]
    evidence = evidence._replace(arrived=", ".join(["HTTP 429", *lines]))
    arrived_at = datetime.now(UTC) - timedelta(seconds=monotonic() - exchange.response.ended)
    wait_s = retry_after_s(headers, arrived_at)
    if wait_s is None:
        fate = f"renamed to `{next(iter(related))}`, which no SDK reads" if related else "dropped"
        return evidence.failed(f"Retry-After was {fate}")
    # A date is exact only to the second, and has aged by the time that it is read.
    is_date = ":" in headers.get("retry-after", "")
    if abs(wait_s - asked) > (1.9 if is_date else 0.5):
        return evidence.failed(f"Retry-After was changed from {asked} s to {wait_s:g} s")
    return evidence.passed("the 429 kept its Retry-After")


def _changed_status(exchange: Exchange, faithful: range) -> str | None:
    """Say what became of the upstream's status, the first of these, unless it is one of them."""
    if exchange.timed_out and (attempts := len(exchange.arrivals)) > 1:
        words = f"after {TIMEOUT_S:g} s and {attempts} attempts it was still retrying"
        raise ObstructedError(words)
    if exchange.response.status in faithful:
        return None
    return f"the upstream's HTTP {faithful[0]} reached the client as {exchange.status_words}"


CHECKS: dict[str, Check] = {
    "fault.disconnect": _disconnect,
    "fault.stream_error": _stream_error,
    "fault.stream_cut": _stream_cut,
    "fault.error_status": partial(_on_refusals, _error_status, [_500, _400]),
    "fault.hidden_retries": partial(_on_refusals, _hidden_retries, [_500, _429]),
    "fault.retry_after": partial(_on_refusals, _retry_after, [_429]),
}
