"""Run the checks on each gateway, in an order that keeps them from disturbing each other."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from time import monotonic

from msgspec.structs import asdict

from abreast.conformance.agent_requests import inexpressible
from abreast.conformance.checks import CHECKS, PHASES
from abreast.conformance.harms import usual_harm
from abreast.conformance.outgoing import Outgoing, Request
from abreast.conformance.probe import API_NAMES, Exchange, Probe, Traffic
from abreast.conformance.results import (
    ApiRoute,
    CheckReport,
    CheckResult,
    ConcludedError,
    Defect,
    Finding,
    GatewayResult,
    ObstructedError,
    Verdict,
)
from abreast.conformance.rig import CheckRig, raise_if_stopped
from abreast.conformance.settings import Gateway, matches
from abreast.conformance.upstream import ERROR_DELAY_S
from abreast.errors import InputError
from abreast.serving.neutral import Api

BUDGET_S = 56.0

RunLoop = Callable[[Coroutine[None, None, GatewayResult]], GatewayResult]

_LONGEST_REASON, _LONGEST_EVIDENCE = 400, 2400
_MOST_DEFECTS = 40  # of one check; its reason counts them all
_POLL_S = 0.25
_NOT_SENT = {
    "connect": "Start the gateway, or correct its URL. --wait gives it longer to start.",
    "tls": "Name its certificate's issuer as `ca_file`, or in SSL_CERT_FILE.",
    "proxy": "Check the proxy's URL, and what the proxy allows.",
}
_STARTING = (502, 503)  # not 504, which may be a slow model at work
_NO_SUCH_ROUTE = (400, 404, 405, 422, 501)
_WORST_FIRST: tuple[Verdict, ...] = ("fail", "incomplete", "pass")


def run_checks(
    rig: CheckRig,
    only: Sequence[str],
    waive: Sequence[str],
    wait_s: float,
    run: RunLoop = asyncio.run,
) -> CheckReport:
    """Check a rig's gateways in turn. Raise `InputError` for one that leads to no upstream."""
    started = datetime.now(UTC).isoformat(timespec="seconds")
    results = [run(_Run(rig, g, only, waive).check(wait_s)) for g in rig.gateways]
    unneeded = list(_unneeded(waive, results))
    for gateway, result in zip(rig.gateways, results, strict=True):
        unneeded += (f"{name} ({gateway.name})" for name in _unneeded(gateway.waive, [result]))
    return CheckReport(
        abreast_version=version("abreast"),
        started=started,
        verdict=min((result.verdict for result in results), key=_WORST_FIRST.index),
        only=list(only),
        unneeded_waivers=unneeded,
        gateways=results,
    )


class _Run:
    """The checking of one gateway."""

    def __init__(
        self, rig: CheckRig, gateway: Gateway, only: Sequence[str], waive: Sequence[str]
    ) -> None:
        self._rig, self._gateway, self._traffic = rig, gateway, Traffic(gateway.max_added_ms)
        self._only, self._waive = only or ["*"], (*waive, *gateway.waive)

    async def check(self, wait_s: float) -> GatewayResult:
        rig, traffic = self._rig, self._traffic
        async with (
            rig.upstream(traffic.take) as traffic.upstream_url,
            rig.running(self._gateway, traffic.upstream_url, traffic.stop) as running,
        ):
            probes = [Probe(endpoint, traffic) for endpoint in running.endpoints]
            try:
                return await self._check(probes, wait_s, running.version)
            finally:
                for probe in probes:
                    probe.close()
                raise_if_stopped(traffic.stop)  # which explains whatever else went wrong

    async def _check(self, probes: list[Probe], wait_s: float, build: str | None) -> GatewayResult:
        unserved = await self._reach_upstream(probes, wait_s)
        began = monotonic()
        self._traffic.deadline = began + BUDGET_S
        chosen = [(name, p) for name in CHECKS for p in probes if matches(self._only, p.api, name)]
        found = {(name, p): unserved[p] for name, p in chosen if p in unserved}
        served = [(name, p) for name, p in chosen if p not in unserved]
        for prefixes, activity, at_once, refuses in PHASES:
            due = [(name, p) for name, p in served if name.startswith(prefixes)]
            if due and activity:
                self._rig.say(f"{self._gateway.name}: checking {activity}")
            turns = asyncio.Semaphore(at_once or len(due))
            checking = asyncio.gather(*(_finding(name, p, turns) for name, p in due))
            if due and refuses:
                await _send_good_requests(due[0][1], until=checking)
            findings = await checking
            found.update(zip(due, findings, strict=True))
        checks = [self._result(name, p.api, found[name, p]) for name, p in chosen]
        return GatewayResult(
            name=self._gateway.name,
            version=build and self._brief(build),
            verdict=_verdict(checks),
            seconds=round(monotonic() - began, 1),
            routes=[_route(probe, is_served=probe not in unserved) for probe in probes],
            checks=checks,
        )

    async def _reach_upstream(self, probes: list[Probe], wait_s: float) -> dict[Probe, Finding]:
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
        return {probe: self._unserved(probe, exchange) for probe, exchange in unreached}

    async def _first_exchange(self, probe: Probe, deadline: float) -> Exchange:
        has_said = False
        while True:
            exchange = await probe.send_once(Exchange(Outgoing(probe.endpoint, Request())))
            response = exchange.response
            is_down = response.failure is not None and response.failure[0] == "connect"
            has_forwarded = exchange.arrivals or exchange.other_paths
            is_starting = not has_forwarded and (is_down or response.status in _STARTING)
            if not is_starting or (left_s := deadline - monotonic()) <= 0:
                return exchange
            if not has_said:
                url = probe.endpoint.shown_url
                self._rig.say(f"Waiting up to {left_s:.0f} s for the gateway at {url}")
                has_said = True
            await asyncio.sleep(_POLL_S if is_down else 4 * _POLL_S)

    def _unserved(self, probe: Probe, exchange: Exchange) -> Finding:
        name, got = API_NAMES[probe.api], exchange.summary
        if not exchange.other_paths and exchange.response.status in _NO_SUCH_ROUTE:
            reason = f"the gateway does not serve {name} for this model: {got}"
            return Finding(reason=reason, obstructed=bool(self._gateway.apis))  # asked for by name
        reason = f"no {name} request reached the upstream's APIs: {got}"
        return Finding(reason=reason, obstructed=True)

    def _result(self, name: str, api: Api, finding: Finding) -> CheckResult:
        shown = finding._replace(
            reason=self._brief(finding.reason),
            sent=finding.sent and self._brief(finding.sent, _LONGEST_EVIDENCE),
            arrived=finding.arrived and self._brief(finding.arrived, _LONGEST_EVIDENCE),
            harm=finding.harm or (usual_harm(name) if finding.outcome == "fail" else None),
            defects=tuple(map(self._shown, finding.defects[:_MOST_DEFECTS])),
        )
        waived = (shown.outcome == "fail" or shown.obstructed) and matches(self._waive, api, name)
        return CheckResult(name=name, api=api, waived=waived, **shown._asdict())

    def _shown(self, defect: Defect) -> Defect:
        return Defect(**{key: text and self._brief(text) for key, text in asdict(defect).items()})

    def _brief(self, text: str, longest: int = _LONGEST_REASON) -> str:
        """Redact, and only then shorten: half a key would get past the redaction."""
        text = self._rig.redactor.clean_reply(text)
        if len(text) <= longest:
            return text
        half, left_out = longest // 2, len(text) - longest
        return f"{text[:half]} [{left_out:,} characters left out] {text[-half:]}"


def _route(probe: Probe, *, is_served: bool) -> ApiRoute:
    endpoint, upstream_api = probe.endpoint, probe.upstream_api if is_served else None
    return ApiRoute(
        api=probe.api,
        url=endpoint.shown_url,
        model=endpoint.model,
        upstream_api=upstream_api,
        proxy=endpoint.proxy.named_by if endpoint.proxy else None,
        inexpressible=inexpressible(probe.api, probe.upstream_api),
    )


async def _finding(name: str, probe: Probe, turns: asyncio.Semaphore) -> Finding:
    try:
        async with turns:
            return await CHECKS[name](probe)
    except ConcludedError as concluded:
        return concluded.finding
    except ObstructedError as error:
        return Finding(reason=str(error), obstructed=True)


async def _send_good_requests(probe: Probe, until: asyncio.Future[list[Finding]]) -> None:
    """Put successes between errors, since ten failures in a row open a router's circuit breaker."""
    with contextlib.suppress(ObstructedError):  # the checks meet the same, and report it
        while not (await asyncio.wait([until], timeout=ERROR_DELAY_S / 2))[0]:
            await probe.send_once(Exchange(Outgoing(probe.endpoint, Request())))


def _unneeded(patterns: Sequence[str], results: list[GatewayResult]) -> Iterator[str]:
    """Yield the waivers that excuse nothing, although a check that they name passed."""
    for pattern in dict.fromkeys(patterns):
        checks = [c for r in results for c in r.checks if matches([pattern], c.api, c.name)]
        if any(c.outcome == "pass" for c in checks) and not any(c.waived for c in checks):
            yield pattern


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
    if exchange.other_paths and not exchange.answered_elsewhere:
        path = redact(exchange.other_paths[-1])
        problem = f"the gateway asked the scripted upstream for {path}, which is none of its APIs"
    elif exchange.answered_elsewhere:
        problem = (
            "the gateway answered, but the request never arrived at the scripted upstream. "
            "A real model may be behind it, so nothing more was sent"
        )
    elif failure and failure[0] in _NOT_SENT:
        problem, fix = got, _NOT_SENT[failure[0]]
    else:
        problem = f"no request arrived at the scripted upstream, and the gateway's answer is: {got}"
        if status in (401, 403):
            how = "with --api-key-env or `api_key_env`"
            fix = f"Name the variable that holds its key, {how}. {fix}"
    if proxy := probe.endpoint.proxy:
        fix += f" The request had {proxy} in its path. {proxy.way_round}"
    return InputError(problem, place=probe.endpoint.shown_url, fix=fix)
