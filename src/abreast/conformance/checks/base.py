"""What a check is, and what it may conclude."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

from abreast.analysis.summary import Difference
from abreast.conformance.outgoing import SHOW_REPLY
from abreast.conformance.paths import compact
from abreast.conformance.probe import Exchange, ObstructedError, Probe
from abreast.conformance.results import Outcome
from abreast.serving.neutral import Api

API_NAMES: dict[Api, str] = {"chat": "chat", "responses": "Responses", "messages": "Messages"}


class Phase(IntEnum):
    """When a check runs. Faults come last and in turn, since a gateway may cool down after one."""

    UNTIMED = 1
    PACED = 2
    TIMED = 3
    BROKEN_STREAMS = 4
    SERVER_ERROR = 5
    RATE_LIMIT = 6


@dataclass(frozen=True)
class Finding:
    """A conclusion and its evidence, not yet redacted."""

    outcome: Outcome = "not tested"
    reason: str = ""
    sent: str | None = None
    arrived: str | None = None
    curl: str | None = None
    added_ms: Difference | None = None
    streamed_added_ms: Difference | None = None
    applies: bool = True
    obstructed: bool = False

    def passed(self, reason: str) -> Self:
        """Conclude from this evidence that the gateway is faithful."""
        return replace(self, outcome="pass", reason=reason)

    def failed(self, reason: str) -> Self:
        """Conclude from this evidence that it is not."""
        return replace(self, outcome="fail", reason=reason)

    def untested(self, reason: str) -> Self:
        """Conclude nothing from this evidence."""
        return replace(self, outcome="not tested", reason=reason)


class ConcludedError(Exception):
    """Ends a check early with its finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Check:
    """A promise that a faithful gateway keeps. Its name is public: waivers depend on it."""

    name: str
    run: Callable[[Probe], Awaitable[Finding]]
    phase: Phase = Phase.UNTIMED


def need_counterpart(probe: Probe, thing: str, apis: Container[Api]) -> None:
    """End a check unless both the client's API and the upstream's are among those with a thing."""
    ours, theirs = API_NAMES[probe.api], API_NAMES[probe.upstream_api]
    if probe.api not in apis:
        raise ConcludedError(Finding(reason=f"{ours} has no {thing}", applies=False))
    if probe.upstream_api not in apis:
        reason = f"the gateway translates {ours} to {theirs}, which has no {thing}"
        raise ConcludedError(Finding(reason=reason))


def need_arrival(exchange: Exchange) -> None:
    """End a check unless its request reached the upstream. A gateway that refused it fails."""
    if exchange.arrivals:
        return
    if exchange.answered_elsewhere or exchange.turned_away:
        raise ObstructedError(f"the request never reached the upstream: {exchange.summary}")
    outgoing, status = exchange.outgoing, exchange.response.status
    reason = f"the gateway refused the request itself, with HTTP {status}"
    evidence = Finding(sent=outgoing.shown_body, arrived=exchange.summary, curl=outgoing.curl())
    raise ConcludedError(evidence.failed(reason))


def request_evidence(exchange: Exchange) -> Finding:
    """Return a request as it was sent and as it arrived, or end the check if it did not."""
    need_arrival(exchange)
    outgoing, arrived = exchange.outgoing, compact(exchange.arrivals[-1].body)
    return Finding(sent=outgoing.shown_body, arrived=arrived, curl=outgoing.curl())


def reply_evidence(exchange: Exchange, sent: str, showing: str = SHOW_REPLY) -> Finding:
    """Return a reply as it was sent and as it arrived, or end the check if none was sent."""
    need_arrival(exchange)
    return Finding(sent=sent, arrived=exchange.summary, curl=exchange.outgoing.curl(showing))


def need_success(exchange: Exchange, evidence: Finding) -> None:
    """End a check with a failure unless a good reply reached the client as one."""
    status, reading = exchange.response.status, exchange.reading
    if status != 200:
        problem = f"HTTP {status}" if status else "no reply"
    elif reading.error:
        problem = "an error"
    elif not reading.ended:
        problem = "a reply without its ending"
    else:
        return
    reason = f"the upstream answered well, and the client got {problem}"
    raise ConcludedError(replace(evidence, arrived=exchange.summary).failed(reason))
