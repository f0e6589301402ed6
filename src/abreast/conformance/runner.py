"""Run the checks on one gateway, in an order that keeps them from disturbing each other."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from abreast.conformance.checks import CHECKS
from abreast.conformance.checks.base import Check, Finding, Phase, SettledError
from abreast.conformance.contact import make_contact
from abreast.conformance.conversation import Api
from abreast.conformance.outgoing import Endpoint
from abreast.conformance.probe import Bench, ObstructedError, Probe
from abreast.conformance.results import ApiRoute, CheckResult, GatewayResult, Verdict
from abreast.conformance.settings import matches
from abreast.evidence.redaction import Redactor

BUDGET_S = 56.0

# Few at once where they are many, so that no gateway's own rate limit is met; timing needs quiet.
_AT_ONCE = {Phase.CALM: 6, Phase.TIMED: 1}
_ACTIVITIES = {
    Phase.CALM: "requests, caching, replies and usage",
    Phase.PACED: "buffering",
    Phase.TIMED: "added latency",
    Phase.BROKEN_STREAMS: "faults",
}
_LONGEST_REASON, _LONGEST_EVIDENCE = 400, 2400


@dataclass(frozen=True)
class Run:
    """The checking of one gateway."""

    name: str
    bench: Bench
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
                stack.enter_context(contextlib.closing(Probe(e, self.bench))) for e in endpoints
            ]
            unserved = await make_contact(probes, wait_s, self.say, self._brief)
            began = monotonic()
            self.bench.deadline = began + BUDGET_S
            chosen = [(c, p) for c in CHECKS for p in probes if self._is_chosen(c, p.api)]
            found = {}
            for check, probe in chosen:
                if probe.api in unserved:
                    why, obstructed = unserved[probe.api]
                    obstructed |= self.needs_each_api
                    result = self._result(check, probe.api, Finding(reason=why), obstructed)
                    found[check.name, probe.api] = result
            for phase in Phase:
                due = [(c, p) for c, p in chosen if c.phase == phase and p.api not in unserved]
                found |= {(r.name, r.api): r for r in await self._run_phase(phase, due)}
        checks = [found[check.name, probe.api] for check, probe in chosen]
        return GatewayResult(
            name=self.name,
            version=version and self._brief(version),
            verdict=_verdict(checks),
            seconds=round(monotonic() - began, 1),
            routes=[_route(probe, is_served=probe.api not in unserved) for probe in probes],
            checks=checks,
        )

    async def _run_phase(self, phase: Phase, due: list[tuple[Check, Probe]]) -> list[CheckResult]:
        turns = asyncio.Semaphore(_AT_ONCE.get(phase, len(due)))

        async def run(check: Check, probe: Probe) -> CheckResult:
            try:
                async with turns:
                    finding = await check.run(probe)
            except SettledError as settled:
                finding = settled.finding
            except ObstructedError as error:
                return self._result(check, probe.api, Finding(reason=str(error)), obstructed=True)
            return self._result(check, probe.api, finding)

        if due and phase in _ACTIVITIES:
            self.say(f"{self.name}: checking {_ACTIVITIES[phase]}")
        return await asyncio.gather(*(run(check, probe) for check, probe in due))

    def _is_chosen(self, check: Check, api: Api) -> bool:
        return not self.only or any(matches(pattern, api, check.name) for pattern in self.only)

    def _result(
        self, check: Check, api: Api, finding: Finding, obstructed: bool = False
    ) -> CheckResult:
        is_waived = any(matches(pattern, api, check.name) for pattern in self.waivers)
        return CheckResult(
            name=check.name,
            api=api,
            outcome=finding.outcome,
            reason=self._brief(finding.reason),
            sent=finding.sent and self._brief(finding.sent, _LONGEST_EVIDENCE),
            arrived=finding.arrived and self._brief(finding.arrived, _LONGEST_EVIDENCE),
            curl=finding.curl,
            applies=finding.applies,
            obstructed=obstructed,
            waived=is_waived and (finding.outcome == "fail" or obstructed),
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
