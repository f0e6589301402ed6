"""The points, comparisons, findings and standing gates of one model at one concurrency."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from abreast.analysis.arranged import Analysis
from abreast.analysis.findings.buffering import find_buffering
from abreast.analysis.findings.cache import find_cache_faults, find_lost_discount
from abreast.analysis.findings.harness import find_unrecorded_requests
from abreast.analysis.findings.replies import find_reply_faults
from abreast.analysis.findings.rollouts import find_rollout_faults, find_uneven_cache
from abreast.analysis.findings.routing import find_router_faults, find_same_routes
from abreast.analysis.findings.saturation import find_client_saturation, find_upstream_saturation
from abreast.analysis.findings.streaming import find_unlike_streaming
from abreast.analysis.gates import standing_gates
from abreast.analysis.pairing import Pairs, compare, pair
from abreast.analysis.points import describe_point
from abreast.analysis.quality.mix import mix_for
from abreast.analysis.quality.points import with_quality
from abreast.analysis.quality.rewards import by_subject, reward_difference
from abreast.analysis.routing import calls_by_model, describe_routing, has_classifier, router_counts
from abreast.analysis.summary import Comparison, Finding, GateResult, LedgerCheck, Point
from abreast.analysis.table import PointData
from abreast.recipe.routes import routes_of


@dataclass
class Parts:
    """The lists of a summary, as they grow."""

    points: list[Point] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    gates: list[GateResult] = field(default_factory=list)


class Rung:
    """Every arm of a rung, the baseline first. Lighter rungs must be in `parts` already."""

    def __init__(
        self, analysis: Analysis, arms: list[PointData], ledgers: list[LedgerCheck], parts: Parts
    ) -> None:
        self._analysis, self._arms, self._ledgers, self._parts = analysis, arms, ledgers, parts
        self._recipe, self._prices = analysis.run.recipe, analysis.run.prices
        self._routes = {route.key: route for route in routes_of(self._recipe)}
        self._baseline, self._expected_tasks = arms[0], analysis.expected_tasks
        self._buffered: set[str] = set()

    def add(self) -> None:
        """Add all that the rung shows."""
        parts, saturation = self._parts, self._saturation()
        points, comparisons = [], []
        for data in self._arms:
            is_baseline = data is self._baseline
            pairs = None if is_baseline else pair(self._baseline.measured, data.measured)
            points.append(point := self._add_point(data, pairs))
            if pairs is not None:
                comparisons.append(self._compare(data, pairs, saturated=bool(saturation)))
                parts.findings += filter(None, [find_same_routes(point, pairs, self._analysis)])
        if self._expected_tasks:
            sides = list(zip(self._arms, points, strict=True))
            mixes = (mix_for(side, sides) for side in sides[1:])
            comparisons = [replace(c, mix=mix) for c, mix in zip(comparisons, mixes, strict=True)]
            parts.findings += find_uneven_cache(self._arms)
        else:
            apis = {self._routes[data.key[:2]].arm.api for data in self._arms}
            parts.findings += find_cache_faults(
                self._arms, self._prices, by_markers="messages" in apis
            )
        parts.points += points
        parts.comparisons += comparisons
        parts.findings += filter(None, [saturation])

    def _saturation(self) -> Finding | None:
        key, found = self._baseline.key, self._parts.findings
        lightest = key._replace(concurrency=min(self._recipe.load.concurrency))
        queued = ("upstream_saturated", key.model)
        lighter = next((each for each in found if (each.code, each.model) == queued), None)
        return find_upstream_saturation(self._baseline, self._analysis.points[lightest], lighter)

    def _add_point(self, data: PointData, pairs: Pairs | None) -> Point:
        """Add an arm's findings and gates, and return its figures."""
        findings, route = self._parts.findings, self._routes[data.key[:2]]
        findings += self._settle_with_ledgers(data, pairs)
        baseline = self._routes[self._baseline.key[:2]].arm
        findings += filter(None, [find_unlike_streaming(data.key, pairs, route.arm, baseline)])
        # Two models pace their tokens differently, so only a replay's twins can show buffering.
        twins = None if self._expected_tasks or not baseline.stream else pairs
        buffering = None
        if route.arm.stream:
            baseline_buffers = baseline.name in self._buffered
            buffering = find_buffering(data, twins, baseline_buffers=baseline_buffers)
        if buffering:
            self._buffered.add(data.key.arm)
        point = self._describe(data)
        self._parts.gates += [*standing_gates(point, self._recipe), *self._record_gates(data)]
        saturation = find_client_saturation(point, data, self._analysis.finished[data.key])
        findings += filter(None, [buffering, saturation])
        any_model = bool(self._expected_tasks) or has_classifier(point)
        findings += find_reply_faults(
            data, pairs, route, [*self._routes.values()], any_model=any_model
        )
        findings += filter(None, [find_unrecorded_requests(data.key, point.harness)])
        findings += find_router_faults(point, has_router=route.has_router)
        if self._expected_tasks:
            findings += find_rollout_faults(point, data, self._analysis.finished[data.key].values())
        return point

    def _settle_with_ledgers(self, data: PointData, pairs: Pairs | None) -> Iterator[Finding]:
        model, arm, lanes = data.key
        for check in self._ledgers:
            if (check.model, check.arm) == (model, arm) and check.concurrency in (None, lanes):
                # What the meter really charged is no mere bound.
                data.tally.cost_is_upper_bound &= not check.confirms_cost
                price = self._prices.price(model, arm, None)
                if check.source == "provider":  # its arm's own price may lack the listed discount
                    price = self._routes[model, arm].model.price or price
                yield from filter(None, [find_lost_discount(data, pairs, check, price)])

    def _describe(self, data: PointData) -> Point:
        finished = self._analysis.finished[data.key]
        point = describe_point(
            data, self._arms, finished, self._recipe.load.round_s, no_tpot=self._no_tpot(data)
        )
        # The router's counts cover whole rounds, and must not pass for those of more records.
        whole = np.isin(data.measured.round, list(finished)).all()
        counts = router_counts(finished.values()) if whole else None
        if counts or self._expected_tasks:
            point = replace(
                point,
                by_model=list(calls_by_model(data, counts, self._analysis.names, self._prices)),
                routing=counts and describe_routing(data, counts, self._prices),
            )
        if self._expected_tasks:
            has_router = self._routes[data.key[:2]].has_router
            point = with_quality(
                point, data, self._arms, self._expected_tasks, has_router=has_router
            )
        return point

    def _no_tpot(self, data: PointData) -> bool:
        # Where one arm shows hidden reasoning, one that drops the count divides by too many tokens.
        hides = any(arm.notes["hidden_reasoning"] for arm in self._arms)
        uncounted = hides and bool(np.isnan(data.measured.reasoning_tokens).all())
        unstreamed = not self._routes[data.key[:2]].arm.stream
        return uncounted or unstreamed or data.key.arm in self._buffered

    def _compare(self, data: PointData, pairs: Pairs, *, saturated: bool) -> Comparison:
        baseline = self._baseline
        no_tpot = self._no_tpot(baseline) or self._no_tpot(data)
        comparison = replace(
            compare(baseline, data, pairs, no_tpot=no_tpot, saturated=saturated),
            counterbalanced=len(self._analysis.finished[data.key]) > 1,
        )
        if expected_tasks := self._expected_tasks:
            comparison = replace(
                comparison,
                reward=reward_difference(baseline.measured, data.measured, expected_tasks.expected),
                by_subject=by_subject(baseline.measured, data.measured, expected_tasks),
            )
        return comparison

    def _record_gates(self, data: PointData) -> Iterator[GateResult]:
        records = data.measured
        flaws = (
            (
                "no request is counted twice",
                len(records) - len(np.unique(records.identities())),
                "repeat another's round, session, stream and turn",
            ),
            (
                "every rollout was asked for",
                self._expected_tasks.strays(records) if self._expected_tasks else 0,
                "are of a task or repeat that the receipt does not list, or lists once",
            ),
        )
        for name, count, words in flaws:
            if count:
                message = f"{count:,} records {words}"
                yield GateResult(
                    kind="evidence",
                    name=name,
                    **data.key._asdict(),
                    passed=False,
                    value=count,
                    message=message,
                )
