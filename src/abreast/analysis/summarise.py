"""From a run's evidence to its summary."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from abreast.analysis.findings.buffering import find_buffering
from abreast.analysis.findings.cache import find_cache_faults, find_lost_discount
from abreast.analysis.findings.ledgers import find_ledger_faults
from abreast.analysis.findings.replies import find_reply_faults
from abreast.analysis.findings.saturation import find_client_saturation, find_upstream_saturation
from abreast.analysis.gates import judge, standing_gates
from abreast.analysis.ledgers import check_ledgers
from abreast.analysis.pairing import compare, pair
from abreast.analysis.points import describe_point
from abreast.analysis.spend import Tally
from abreast.analysis.summary import Comparison, Finding, GateResult, LedgerCheck, Point, Summary
from abreast.analysis.table import PointData, PointKey, tabulate
from abreast.analysis.verdict import obstacles_to_publishing, verdict_of
from abreast.evidence.ledgers import Export, stored_exports
from abreast.evidence.receipt import stamp_of
from abreast.evidence.stored import StoredRun
from abreast.recipe.routes import routes_of
from abreast.records import ArmRound


class Analysis:
    """A run's records, read once and arranged by point."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        records = run.records()
        self.points, self.warmup, self.names = tabulate(records, run.recipe, run.prices)
        self.torn = records.torn
        self.finished: dict[PointKey, dict[int, ArmRound]] = {key: {} for key in self.points}
        for finished in run.history.rounds_within(records.whole_bytes):
            for report in finished.arms:
                key = PointKey(finished.model, report.arm, finished.concurrency)
                self.finished.setdefault(key, {})[finished.round] = report

    def rungs(self) -> Iterator[list[PointData]]:
        """Yield each model's arms at each concurrency: the baseline first, the lightest first."""
        recipe = self.run.recipe
        for model, lanes in itertools.product(recipe.models, sorted(recipe.load.concurrency)):
            yield [self.points[PointKey(model.name, arm.name, lanes)] for arm in recipe.arms]


@dataclass
class _Parts:
    points: list[Point] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    gates: list[GateResult] = field(default_factory=list)


def summarise(analysis: Analysis, later_exports: Iterable[Export] = ()) -> Summary:
    """Compute every figure, finding and gate. A later export replaces the one in the evidence."""
    run, parts = analysis.run, _Parts()
    ledgers = check_ledgers(run, analysis.finished, [*stored_exports(run), *later_exports])
    with np.errstate(divide="ignore", invalid="ignore"):  # 0/0 is NaN, which means unknown
        for rung in analysis.rungs():
            _add_rung(analysis, rung, ledgers, parts)
    for gate in run.recipe.gates:
        parts.gates += judge(gate, parts.points, parts.comparisons)
    parts.findings += find_ledger_faults(ledgers, routes_of(run.recipe))
    verdict, reasons = verdict_of(parts.gates)
    obstacles = [
        *obstacles_to_publishing(run.recipe, run.receipt, verdict, parts.points, parts.findings)
    ]
    discarded = Tally()
    for record in run.discarded_records():
        discarded.add(record, run.prices.price(record.model, record.arm, record.served_model))
    return Summary(
        run_id=run.receipt.run_id,
        name=run.recipe.name,
        description=run.recipe.description,
        recipe_digest=run.receipt.recipe_digest,
        run_class=run.recipe.run_class,
        stamp=stamp_of(run.recipe.run_class),
        verdict=verdict,
        reasons=reasons,
        publishable=not obstacles,
        not_publishable_because=obstacles,
        points=parts.points,
        comparisons=parts.comparisons,
        ledgers=ledgers,
        findings=parts.findings,
        gates=parts.gates,
        warmup=analysis.warmup.spend(),
        discarded=discarded.spend(),
        notes=list(_notes(analysis)),
    )


def _add_rung(
    analysis: Analysis, rung: list[PointData], ledgers: list[LedgerCheck], parts: _Parts
) -> None:
    recipe, baseline, lanes = analysis.run.recipe, rung[0], rung[0].key.concurrency
    routes = {route.key: route for route in routes_of(recipe)}
    lightest = analysis.points[baseline.key._replace(concurrency=min(recipe.load.concurrency))]
    queued = ("upstream_saturated", baseline.key.model)
    lighter = next((found for found in parts.findings if (found.code, found.model) == queued), None)
    saturation = find_upstream_saturation(baseline, lightest, lighter)
    buffered: set[str] = set()
    # Where one arm shows hidden reasoning, another that drops the count divides by too many tokens.
    hides = any(data.notes["hidden_reasoning"] for data in rung)
    no_tpot = {d.key.arm for d in rung if hides and np.isnan(d.measured.reasoning_tokens).all()}
    for data in rung:
        pairs = None if data is baseline else pair(baseline.measured, data.measured)
        for check in ledgers:
            if data.key[:2] == (check.model, check.arm) and check.concurrency in (None, lanes):
                # What the meter really charged is no mere bound.
                data.tally.cost_is_upper_bound &= not check.confirms_cost
                price = analysis.run.prices.price(check.model, check.arm, None)
                if check.source == "provider":  # its arm's own price may lack the listed discount
                    price = routes[check.model, check.arm].model.price or price
                parts.findings += filter(None, [find_lost_discount(data, pairs, check, price)])
        if buffering := find_buffering(data, pairs, baseline_buffers=baseline.key.arm in buffered):
            buffered.add(data.key.arm)
            no_tpot.add(data.key.arm)
        point = describe_point(
            data,
            rung,
            analysis.finished[data.key],
            recipe.load.round_s,
            no_tpot=data.key.arm in no_tpot,
        )
        parts.points.append(point)
        parts.gates += [*standing_gates(point, recipe), *_duplicates(data)]
        parts.findings += filter(None, [buffering, find_client_saturation(point)])
        parts.findings += find_reply_faults(data, pairs, routes[data.key[:2]], [*routes.values()])
        if pairs is not None:
            either = not no_tpot.isdisjoint([baseline.key.arm, data.key.arm])
            parts.comparisons.append(
                compare(baseline, data, pairs, no_tpot=either, saturated=bool(saturation))
            )
    parts.findings += find_cache_faults(rung, analysis.run.prices)
    parts.findings += filter(None, [saturation])


def _duplicates(data: PointData) -> Iterator[GateResult]:
    if twice := len(data.measured) - len(np.unique(data.measured.identities())):
        yield GateResult(
            kind="evidence",
            name="no request is counted twice",
            **data.key._asdict(),
            passed=False,
            value=twice,
            message=f"{twice:,} records repeat another's round, session, stream and turn",
        )


def _notes(analysis: Analysis) -> Iterator[str]:
    run = analysis.run
    workload, dataset = run.recipe.workload, run.receipt.dataset
    if run.history.stop_reason:
        yield f"Stopped early: {run.history.stop_reason.rstrip('.')}."
    if analysis.torn:
        yield "The last line of the records is torn, and was passed over."
    if run.history.resumptions:
        yield f"Resumed {run.history.resumptions} time(s), each with new salts."
    if dataset.left_out:
        yield (
            f"{len(dataset.left_out):,} of {dataset.traces + len(dataset.left_out):,} traces are "
            f"over max_context = {workload.max_context} and left out; the receipt lists them."
        )
    yield from dataset.notes
    yield from run.receipt.expansion.notes if run.receipt.expansion else ()
    yield from run.history.notes
    if workload.scale > 1:
        yield (
            f"Lengths are divided by {workload.scale}, which can put prompts under a provider's "
            "minimum for caching."
        )
    caps = [cap for cap in (workload.idle_cap_s, workload.run_idle_cap_s) if cap is not None]
    if caps:
        yield f"Idle gaps are cut to {min(caps):g} s, which hides cache expiry."
