"""Run the checks on one gateway, in an order that keeps them from disturbing each other."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from abreast.conformance.checks import CHECKS
from abreast.conformance.checks.base import API_NAMES, Check, ConcludedError, Finding, Phase
from abreast.conformance.outgoing import Endpoint, Request
from abreast.conformance.probe import Exchange, ObstructedError, Probe, Traffic
from abreast.conformance.results import ApiRoute, CheckResult, GatewayResult, Verdict
from abreast.conformance.settings import matches
from abreast.errors import InputError
from abreast.evidence.redaction import Redactor
from abreast.serving.neutral import Api

BUDGET_S = 56.0

# Few at once where they are many, so that no gateway's own rate limit is met; timing needs quiet.
_AT_ONCE = {Phase.UNTIMED: 6, Phase.TIMED: 1}
_ACTIVITIES = {
    Phase.UNTIMED: "requests, caching, replies and usage",
    Phase.PACED: "buffering",
    Phase.TIMED: "added latency",
    Phase.BROKEN_STREAMS: "faults",
}
_LONGEST_REASON, _LONGEST_EVIDENCE = 400, 2400
_POLL_S = 0.25
_STARTING = (502, 503)  # not 504, which may be a slow model at work
_NO_SUCH_ROUTE = (400, 404, 405, 422, 501)


@dataclass(frozen=True)
class Run:
    """The checking of one gateway."""

    name: str
    traffic: Traffic
    redactor: Redactor
    only: Sequence[str]
    waivers: Sequence[str]
    say: Callable[[str], None]
    needs_each_api: bool  # they were asked for by name, so one that is not served is no pass

    async def check(
        self, endpoints: list[Endpoint], wait_s: float, version: str | None
    ) -> GatewayResult:
        """Check these APIs. Raise `InputError` unless one of them leads to the upstream."""
        with contextlib.ExitStack() as stack:
            probes = [
                stack.enter_context(contextlib.closing(Probe(e, self.traffic))) for e in endpoints
            ]
            unserved = await self._reach_upstream(probes, wait_s)
            began = monotonic()
            self.traffic.deadline = began + BUDGET_S
            chosen = [(c, p) for c in CHECKS for p in probes if self._is_chosen(c, p.api)]
            found = {(c.name, p.api): unserved[p.api] for c, p in chosen if p.api in unserved}
            for phase in Phase:
                due = [(c, p) for c, p in chosen if c.phase == phase and p.api not in unserved]
                found |= await self._run_phase(phase, due)
        checks = [self._result(c.name, p.api, found[c.name, p.api]) for c, p in chosen]
        return GatewayResult(
            name=self.name,
            version=version and self._brief(version),
            verdict=_verdict(checks),
            seconds=round(monotonic() - began, 1),
            routes=[_route(probe, is_served=probe.api not in unserved) for probe in probes],
            checks=checks,
        )

    async def _reach_upstream(self, probes: list[Probe], wait_s: float) -> dict[Api, Finding]:
        """Send one tiny request on each API in turn, and note the API that it arrives in.

        Return, for each API that does not lead there, why its checks are not tested.
        """
        deadline, unreached = monotonic() + wait_s, []
        for probe in probes:
            exchange = await self._first_exchange(probe, deadline)
            if exchange.arrivals and (api := exchange.arrivals[-1].api):
                probe.upstream_api, deadline = api, 0
                continue
            # Either may be a model at work, and a second request would double its bill.
            if exchange.answered_elsewhere or exchange.timed_out:
                raise _not_reached(probe, exchange, self._brief)
            unreached.append((probe, exchange))
        if len(unreached) == len(probes):
            telling = (pair for pair in unreached if pair[1].response.status not in (404, 405))
            raise _not_reached(*next(telling, unreached[0]), self._brief)
        return {probe.api: self._unserved(probe, exchange) for probe, exchange in unreached}

    async def _first_exchange(self, probe: Probe, deadline: float) -> Exchange:
        has_said = False
        while True:
            exchange = await probe.send_once(Exchange(probe.prepare(Request())))
            response = exchange.response
            is_down = response.failure is not None and response.failure[0] == "connect"
            if exchange.arrivals or not (is_down or response.status in _STARTING):
                return exchange
            if (left_s := deadline - monotonic()) <= 0:
                return exchange
            if not has_said:
                url = probe.endpoint.shown_url
                self.say(f"Waiting up to {left_s:.0f} s for the gateway at {url}")
                has_said = True
            await asyncio.sleep(_POLL_S if is_down else 4 * _POLL_S)

    def _unserved(self, probe: Probe, exchange: Exchange) -> Finding:
        name, got = API_NAMES[probe.api], exchange.summary
        if not exchange.arrivals and exchange.response.status in _NO_SUCH_ROUTE:
            reason = f"the gateway does not serve {name} for this model: {got}"
            return Finding(reason=reason, obstructed=self.needs_each_api)
        reason = f"no {name} request reached the upstream's APIs: {got}"
        return Finding(reason=reason, obstructed=True)

    async def _run_phase(
        self, phase: Phase, due: list[tuple[Check, Probe]]
    ) -> dict[tuple[str, Api], Finding]:
        turns = asyncio.Semaphore(_AT_ONCE.get(phase, len(due)))

        async def run(check: Check, probe: Probe) -> Finding:
            try:
                async with turns:
                    return await check.run(probe)
            except ConcludedError as concluded:
                return concluded.finding
            except ObstructedError as error:
                return Finding(reason=str(error), obstructed=True)

        if due and phase in _ACTIVITIES:
            self.say(f"{self.name}: checking {_ACTIVITIES[phase]}")
        findings = await asyncio.gather(*(run(check, probe) for check, probe in due))
        return {(c.name, p.api): found for (c, p), found in zip(due, findings, strict=True)}

    def _is_chosen(self, check: Check, api: Api) -> bool:
        return not self.only or any(matches(pattern, api, check.name) for pattern in self.only)

    def _result(self, name: str, api: Api, finding: Finding) -> CheckResult:
        is_waived = any(matches(pattern, api, name) for pattern in self.waivers)
        return CheckResult(
            name=name,
            api=api,
            outcome=finding.outcome,
            reason=self._brief(finding.reason),
            sent=finding.sent and self._brief(finding.sent, _LONGEST_EVIDENCE),
            arrived=finding.arrived and self._brief(finding.arrived, _LONGEST_EVIDENCE),
            curl=finding.curl,
            applies=finding.applies,
            obstructed=finding.obstructed,
            waived=is_waived and (finding.outcome == "fail" or finding.obstructed),
            added_ms=finding.added_ms,
            streamed_added_ms=finding.streamed_added_ms,
        )

    def _brief(self, text: str, longest: int = _LONGEST_REASON) -> str:
        """Redact, and only then shorten: half a key would get past the redaction."""
        text = self.redactor.clean_reply(text)
        if len(text) <= longest:
            return text
        half, left_out = longest // 2, len(text) - longest
        return f"{text[:half]} [{left_out:,} characters left out] {text[-half:]}"


def _route(probe: Probe, *, is_served: bool) -> ApiRoute:
    endpoint, upstream_api = probe.endpoint, probe.upstream_api if is_served else None
    return ApiRoute(
        api=probe.api, url=endpoint.shown_url, model=endpoint.model, upstream_api=upstream_api
    )


def _verdict(checks: list[CheckResult]) -> Verdict:
    counted = [check for check in checks if not check.waived]
    if any(check.outcome == "fail" for check in counted):
        return "fail"
    none_tested = all(check.outcome == "not tested" for check in checks)
    return "incomplete" if none_tested or any(check.obstructed for check in counted) else "pass"


def _not_reached(probe: Probe, exchange: Exchange, redact: Callable[[str], str]) -> InputError:
    status, failure = exchange.response.status, exchange.response.failure
    upstream, got = probe.traffic.upstream_url, redact(exchange.summary)
    fix = f"Have the gateway send the model `{probe.endpoint.model}` to {upstream}, and only there."
    if exchange.arrivals:
        path = redact(exchange.arrivals[-1].path)
        problem = f"the gateway asked the scripted upstream for {path}, which is none of its APIs"
    elif exchange.answered_elsewhere:
        problem = (
            "the gateway answered, but the request never arrived at the scripted upstream. "
            "A real model may be behind it, so nothing more was sent"
        )
    elif failure and failure[0] in ("connect", "tls"):
        problem = got
        fix = "Start the gateway, or correct its URL. --wait gives it longer to start."
        fix = fix if failure[0] == "connect" else "Name its certificate's issuer as `ca_file`."
    else:
        problem = f"no request arrived at the scripted upstream, and the gateway's answer is: {got}"
        if status in (401, 403):
            how = "with --api-key-env or `api_key_env`"
            fix = f"Name the variable that holds its key, {how}. {fix}"
    return InputError(problem, place=probe.endpoint.shown_url, fix=fix)
