"""Send requests through a gateway, and pair each with what the upstream saw of it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar, cast

from abreast.conformance import strict_reader
from abreast.conformance.harms import REFUSED
from abreast.conformance.outgoing import SHOW_REPLY, Endpoint, Outgoing, Request
from abreast.conformance.paths import compact
from abreast.conformance.results import ConcludedError, Finding, ObstructedError
from abreast.conformance.upstream import SCRIPTS, Arrival
from abreast.control import Stop
from abreast.serving.dialects import DIALECTS
from abreast.serving.neutral import Api
from abreast.wire.http import Client, Response

TIMEOUT_S = 15.0
API_NAMES: dict[Api, str] = {"chat": "chat", "responses": "Responses", "messages": "Messages"}

_SHORTEST_TIMEOUT_S = 6.0  # the longest script takes 5 s
_NOT_NOW = (408, 429, 502, 503, 504, 529)
_RECOVERY_S, _RECOVERY_POLL_S = 7.0, 0.5  # LiteLLM's cool-down is 5 s

_Kept = TypeVar("_Kept")


@dataclass
class Exchange:
    """A request, each time that it reached the upstream, and what came back."""

    outgoing: Outgoing
    response: Response = field(default_factory=Response)
    arrivals: list[Arrival] = field(default_factory=list)
    other_paths: list[str] = field(default_factory=list)  # that it was sent to, such as /tokenize
    arrived: asyncio.Future[None] = field(default_factory=asyncio.Future)

    @functools.cached_property
    def reading(self) -> strict_reader.Reading:
        """What a client makes of the response."""
        return strict_reader.read(self.response, self.outgoing.endpoint.api)

    @property
    def summary(self) -> str:
        """The status and body, or why there are none."""
        status, failure = self.response.status, self.response.failure
        answer = [] if status is None else [f"HTTP {status} {self.reading.body}".strip()]
        return " ".join(answer + ([f"({failure[1]})" if answer else failure[1]] if failure else []))

    @property
    def status_words(self) -> str:
        """The status, for a reason to name."""
        return f"HTTP {self.response.status}" if self.response.status else "no reply"

    @property
    def timed_out(self) -> bool:
        """Whether we gave up waiting."""
        return self.response.failure is not None and self.response.failure[0] == "timeout"

    @property
    def turned_away(self) -> bool:
        """Whether the gateway kept it from the upstream for a reason that may pass."""
        return not self.arrivals and self.response.status in (None, *_NOT_NOW)

    @property
    def answered_elsewhere(self) -> bool:
        """Whether something other than the upstream may have answered, and may bill for it."""
        if self.response.status is None or self.response.status >= 300:
            return False
        if not self.arrivals:
            return True
        fell_back = SCRIPTS[self.outgoing.request.script].status != 200
        return fell_back and bool(self.reading.text) and self.reading.error is None

    def request_evidence(self) -> Finding:
        """Return the request as it was sent and as it arrived, or end the check if it did not."""
        evidence = self.reply_evidence(self.outgoing.shown_body)
        return evidence._replace(arrived=compact(self.arrivals[-1].body))

    def reply_evidence(self, sent: str, showing: str = SHOW_REPLY) -> Finding:
        """Return the reply as it was sent and as it arrived, or end the check if none was sent."""
        if self.arrivals:
            return Finding(sent=sent, arrived=self.summary, curl=self.outgoing.curl(showing))
        if self.answered_elsewhere or self.turned_away:
            raise ObstructedError(f"the request never reached the upstream: {self.summary}")
        reason = f"the gateway refused the request itself, with HTTP {self.response.status}"
        sent, curl = self.outgoing.shown_body, self.outgoing.curl()
        raise ConcludedError(Finding("fail", reason, sent, self.summary, curl, harm=REFUSED))

    def need_success(self, evidence: Finding) -> None:
        """End the check with a failure unless a good reply reached the client as one."""
        if self.response.status != 200:
            problem = self.status_words
        elif self.reading.error or not self.reading.ended:
            problem = "an error" if self.reading.error else "a reply without its ending"
        else:
            return
        reason = f"the upstream answered well, and the client got {problem}"
        raise ConcludedError(evidence._replace(arrived=self.summary).failed(reason))


class Traffic:
    """What the probes of one gateway share: the requests under way, and when to stop sending."""

    def __init__(self, max_added_ms: float) -> None:
        self.max_added_ms = max_added_ms
        self.upstream_url = ""
        self.deadline = float("inf")
        self.halted: str | None = None  # why nothing more may be sent
        self.stop = Stop()  # requested if the gateway's service ends
        self.awaited: dict[str, Exchange] = {}

    def take(self, arrival: Arrival) -> None:
        """Hand an arrival to the exchange that caused it."""
        if not (exchange := self.awaited.get(arrival.nonce or "")):
            return
        if arrival.api is None:
            exchange.other_paths.append(arrival.path)
            return
        exchange.arrivals.append(arrival)
        if not exchange.arrived.done():
            exchange.arrived.set_result(None)


class Probe:
    """Speaks one API to one endpoint."""

    def __init__(self, endpoint: Endpoint, traffic: Traffic) -> None:
        self.endpoint, self.traffic = endpoint, traffic
        self.api: Api = endpoint.api
        self.upstream_api: Api = endpoint.api  # until the first request tells
        self._shared: dict[str, asyncio.Task[Exchange]] = {}
        self._kept: dict[object, Any] = {}
        self._client = Client(
            endpoint.url,
            {"user-agent": "abreast-check", "accept": "*/*"} | endpoint.headers,
            ca_file=endpoint.ca_file,
            proxy=endpoint.proxy,
            has_ended=lambda _: False,
        )

    def direct(self) -> "Probe":
        """Return a probe that speaks the same API to the upstream itself, and has no key."""
        url = self.traffic.upstream_url + DIALECTS[self.api].PATH
        return Probe(Endpoint(self.api, self.endpoint.model, url, {}, url, {}), self.traffic)

    def need_counterpart(self, thing: str, apis: Container[Api]) -> None:
        """End the check unless both the client's API and the upstream's have a thing."""
        ours, theirs = API_NAMES[self.api], API_NAMES[self.upstream_api]
        if self.api not in apis:
            raise ConcludedError(Finding(reason=f"{ours} has no {thing}", applies=False))
        if self.upstream_api not in apis:
            reason = f"the gateway translates {ours} to {theirs}, which has no {thing}"
            raise ConcludedError(Finding(reason=reason))

    async def send(self, request: Request, nonce: str | None = None) -> Exchange:
        """Send a request. A gateway that is cooling down or busy gets some seconds to recover."""
        outgoing, give_up_at = Outgoing(self.endpoint, request, nonce), monotonic() + _RECOVERY_S
        while (exchange := await self.send_once(Exchange(outgoing))).turned_away:
            if monotonic() > give_up_at:
                raise ObstructedError(f"the request never reached the upstream: {exchange.summary}")
            await asyncio.sleep(_RECOVERY_POLL_S)
        return exchange

    async def send_once(self, exchange: Exchange, *, may_be_cached: bool = False) -> Exchange:
        """Send an exchange's request and fill in the rest. Cancelling this hangs up."""
        traffic, outgoing = self.traffic, exchange.outgoing
        timeout_s = min(TIMEOUT_S, round(traffic.deadline - monotonic(), 1))
        if traffic.halted or traffic.stop.reason or timeout_s < _SHORTEST_TIMEOUT_S:
            raise ObstructedError(traffic.halted or traffic.stop.reason or "the time ran out")
        traffic.awaited[outgoing.nonce] = exchange
        try:
            await self._client.post(outgoing.body, outgoing.headers, timeout_s, exchange.response)
        finally:
            del traffic.awaited[outgoing.nonce]
        if exchange.answered_elsewhere and not may_be_cached:
            self.halt()
        if exchange.timed_out and timeout_s < TIMEOUT_S:
            raise ObstructedError("the time ran out")
        return exchange

    def halt(self) -> None:
        """Send nothing more to this gateway, because it has another source of answers."""
        self.traffic.halted = (
            f"the gateway answered a {self.api} request from somewhere other than the scripted "
            "upstream, which may cost money, so nothing more was sent"
        )

    async def send_shared(self, request: Request) -> Exchange:
        """Send a request once, for all the checks that judge the same reply."""
        if (key := repr(request)) not in self._shared:
            self._shared[key] = asyncio.create_task(self.send(request))
        return await self._shared[key]

    def kept(self, make: Callable[["Probe"], _Kept]) -> _Kept:
        """Return what `make` makes of this probe, which is made once for all the checks."""
        if make not in self._kept:
            self._kept[make] = make(self)
        return cast(_Kept, self._kept[make])

    def close(self) -> None:
        """Close the idle connections."""
        self._client.close()


# A promise that a faithful gateway keeps. Its name is public: waivers depend on it.
Check = Callable[[Probe], Awaitable[Finding]]
