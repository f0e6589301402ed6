"""A search's result: the most sessions at which each route's gates held."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from abreast.analysis import causes
from abreast.analysis.bisection import (
    LOOKS,
    boundary,
    clear_ends,
    is_beyond_chance,
    is_clear_percentile,
    next_load,
)
from abreast.analysis.causes import Limit, Overload
from abreast.analysis.findings.timing import MOST_SEND_LAG_MS
from abreast.analysis.gates import gate_name, is_undecided
from abreast.analysis.metrics import USUAL_METRIC, figure_at, gates_on
from abreast.analysis.numbers import percent
from abreast.analysis.statistics import known
from abreast.analysis.summary import Capacity, Finding, GateResult, Trial
from abreast.analysis.table import key_of
from abreast.analysis.view import ArmView, RungView
from abreast.evidence.stored import StoredRun
from abreast.recipe.model import Gate, Recipe
from abreast.recipe.routes import leads_to_tap

COMPLETE = "the search is complete"
MOST_IDLE = 0.1  # a lane that is held back for longer is not the load that it counts as
LEAST_PLAYING = 2 / 3
_LATENCY = re.compile(r"_ms\.(?!count|pairs)")
_PERCENTILE = re.compile(r"((?:ttft|tpot|e2e|longest_stall)_ms)\.p(\d\d)")
_ANSWERED = "something completed"


def search_result(
    run: StoredRun, rungs: Sequence[RungView], gates: list[GateResult], findings: list[Finding]
) -> tuple[list[Capacity], list[GateResult]]:
    """Return each route's capacity, and the gates that decide the run's verdict.

    A gate that fails above the capacity is the answer. It fails the run only where no load held.
    """
    views: dict[tuple[str, str], list[ArmView]] = {}
    for arm in (arm for rung in rungs for arm in rung.arms if run.rounds_of(*arm.data.key)):
        views.setdefault(arm.data.key[:2], []).append(arm)
    routes = {key: _Route(run, arms, gates) for key, arms in views.items()}
    baseline, searched = run.recipe.arms[0].name, _searched_arms(run.recipe)
    capacities = [
        route.capacity(routes[model, baseline], findings)
        for (model, arm), route in routes.items()
        if arm in searched
    ]
    is_over = run.history.search_ended
    words = f"it {'ended' if is_over else 'stopped'} after {len(run.looks)} looks"
    complete = GateResult(kind="evidence", name=COMPLETE, passed=is_over, message=words)
    deciding = (
        gate
        for (_, arm), route in routes.items()
        for gate in route.deciding()
        if arm in searched or not _is_about_load(gate)
    )
    return capacities, [complete, *deciding]


def _searched_arms(recipe: Recipe) -> set[str]:
    """Leave out a baseline that is only the simulator, since the tap shows if that gives way."""
    baseline, *others = recipe.arms
    stands_in = recipe.capacity and recipe.capacity.stand_in
    is_simulator = stands_in and recipe.tap and leads_to_tap(baseline.url or "", recipe.tap)
    return {arm.name for arm in (others if is_simulator and others else recipe.arms)}


def _is_about_load(gate: GateResult) -> bool:
    return gate.kind != "evidence" or gate.name == _ANSWERED


class _Route:
    """One model on one arm, at each load that it was given."""

    def __init__(self, run: StoredRun, arms: list[ArmView], gates: list[GateResult]) -> None:
        self._run, self._arms = run, {arm.point.concurrency: arm for arm in arms}
        self._route = arms[0].data.route
        self._rules = gates_on(run.recipe, *self._route.key)
        self._gates = {
            lanes: [self._by_median(gate, arm) for gate in gates if key_of(gate) == arm.data.key]
            + [*self._on_load(arm)]
            for lanes, arm in self._arms.items()
        }
        self._bound = self._first_bound()
        self._trials = [trial for arm in arms if (trial := self._trial(arm)).looks]
        self.held, self.failed = boundary(self._trials)

    def _by_median(self, gate: GateResult, arm: ArmView) -> GateResult:
        """A slow server may give too few requests for a p90, which is no less than their median."""
        for rule in self._rules if is_undecided(gate) else ():
            figure, _, percentile = (rule.metric or "").rpartition(".")
            if gate_name(rule) == gate.name and percentile in ("p90", "p99"):
                median = figure_at(arm.point, f"{figure}.p50")
                if median is not None and rule.max is not None and median > rule.max:
                    return replace(gate, message=f"even the median is {median:.6g}")
        return gate

    def _on_load(self, arm: ArmView) -> Iterator[GateResult]:
        """Judge what every load must pass, if it is to count as carried."""
        place = arm.data.key._asdict()
        if (idle := causes.idle_share(arm, MOST_SEND_LAG_MS)) is not None:
            yield GateResult(
                kind="errors",
                name=causes.FULL_LOAD,
                **place,
                passed=idle <= MOST_IDLE,
                value=idle,
                message=f"requests were held back for {percent(idle)} of their time",
            )
        # Rounds of so many sessions or requests may end before all their lanes have overlapped.
        if (lanes := arm.point.playing_lanes) and lanes < LEAST_PLAYING * arm.point.concurrency:
            words = f"the figure is unknown, as only {lanes:.1f} sessions overlapped on average"
            yield GateResult(
                kind="errors", name=causes.FULL_LOAD, **place, passed=False, message=words
            )
        if crash := self._run.history.crashes.get(arm.data.key):
            words = f"it ended in round {crash.round + 1}"
            yield GateResult(
                kind="errors", name=causes.STAYS_UP, **place, passed=False, message=words
            )

    def _failures(self, lanes: int) -> list[GateResult]:
        """Return the gates that a load broke, the recipe's first."""
        failed = (g for g in self._gates[lanes] if not g.passed and _is_about_load(g))
        return sorted((g for g in failed if not is_undecided(g)), key=lambda g: g.kind != "recipe")

    def _first_bound(self) -> Gate | None:
        """Return the ceiling on a latency that broke first, or else any."""
        broken = [gate.name for lanes in self._arms for gate in self._failures(lanes)]
        bounds = (g for g in self._rules if g.max is not None and _LATENCY.search(g.metric or ""))
        return min(bounds, key=lambda g: [*broken, gate_name(g)].index(gate_name(g)), default=None)

    def _trial(self, arm: ArmView) -> Trial:
        key, rounds = arm.data.key, arm.point.rounds
        if key in self._run.history.crashes:
            rounds = len(self._run.rounds_of(*key))
        gates = [gate for gate in self._gates[key.concurrency] if _is_about_load(gate)]
        value = arm.point.ttft_ms.p90
        if self._bound:
            value = next((g.value for g in gates if g.name == gate_name(self._bound)), None)
        held: bool | None
        if broken := self._failures(key.concurrency):
            held, is_clear = False, any(self._is_clear(gate, arm) for gate in broken)
        else:
            held = all(gate.passed for gate in gates) or None
            is_clear = bool(held) and all(self._is_clear(gate, arm) for gate in gates)
        return Trial(
            concurrency=key.concurrency,
            looks=rounds // self._run.recipe.load.rounds,
            held=held,
            is_clear=is_clear,
            value=value,
        )

    def _is_clear(self, gate: GateResult, arm: ArmView) -> bool:
        """Tell whether a result is more than chance. Only a share of the requests can be tested."""
        point = arm.point
        rule = next((rule for rule in self._rules if gate_name(rule) == gate.name), None)
        if gate.name.startswith("error_rate <="):
            allowed = rule.max if rule else self._run.recipe.load.max_error_rate
            return not point.failed or is_beyond_chance(point.failed, point.requests, allowed or 0)
        if not (rule and rule.max and (percentile := _PERCENTILE.fullmatch(rule.metric or ""))):
            return True
        times = known(getattr(arm.requests.succeeded(), percentile[1]))
        times = np.append(times, np.full(point.failed, np.inf))
        return is_clear_percentile(times, int(percentile[2]), rule.max)

    def deciding(self) -> Iterator[GateResult]:
        """Yield the gates on the evidence, and on the loads that held; or on all, if none did."""
        most = self.held.concurrency if self.held else 0
        held = {t.concurrency for t in self._trials if t.held and t.concurrency <= most}
        for lanes, gates in self._gates.items():
            is_above = self.failed and lanes > self.failed.concurrency
            counts = lanes in held if held else not is_above
            yield from (gate for gate in gates if counts or not _is_about_load(gate))

    def capacity(self, baseline: "_Route", findings: list[Finding]) -> Capacity:
        """Sum the trials up."""
        held, failed, limit = self.held, self.failed, self._limit(baseline, findings)
        is_its_own = bool(failed and limit and limit.cause not in causes.OURS)
        highest = self._route.most_sessions(self._run.recipe.load)
        sides = [trial for trial in (held, failed) if trial]
        low, high = clear_ends(self._trials)
        return Capacity(
            model=self._route.model.name,
            arm=self._route.arm.name,
            concurrency=held.concurrency if held else None,
            failed_at=failed.concurrency if failed and is_its_own else None,
            low=low,
            high=high if is_its_own else None,
            at_least=bool(held) and not is_its_own,
            confirmed=bool(sides)
            and all(trial.looks >= LOOKS for trial in sides)
            and next_load(self._trials, highest) is None,
            agents=self._arms[held.concurrency].point.agents if held else None,
            gave_way=limit.cause if limit else None,
            why=limit.why if limit else "",
            gates=[gate_name(gate) for gate in self._rules],
            failed_gates=self._failures(failed.concurrency) if failed else [],
            metric=self._bound.metric or "" if self._bound else USUAL_METRIC,
            bound=self._bound.max if self._bound else None,
            trials=self._trials,
        )

    def _limit(self, baseline: "_Route", findings: list[Finding]) -> Limit | None:
        run, most = self._run, self._route.max_in_flight
        if not self.failed:
            if self.held and self.held.concurrency == most:
                return causes.in_flight_limit(self.held.concurrency)
            is_at_top = self.held and self.held.concurrency == max(run.recipe.load.concurrency)
            if run.history.stopped_by_budget and not is_at_top:
                return Limit("budget", "The budget ran out before a gate failed.")
            return None
        lanes, lightest = self.failed.concurrency, min(self._arms)
        carried = None
        if baseline.held and baseline.held.concurrency >= lanes:
            carried = True
        elif baseline.failed and baseline.failed.concurrency <= lanes:
            carried = False
        light = self._arms[lightest] if lightest < lanes else None
        case = Overload(self._arms[lanes], self._failures(lanes), light, carried, baseline is self)
        return causes.what_gave_way(case, run, findings)
