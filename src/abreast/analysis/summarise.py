"""From a run's evidence to its summary."""

from collections.abc import Iterable, Iterator

import numpy as np

from abreast.analysis.api_notes import api_notes
from abreast.analysis.arranged import Analysis
from abreast.analysis.findings.ledgers import find_ledger_faults
from abreast.analysis.gates import judge
from abreast.analysis.illustrate import illustrate, receipt_facts
from abreast.analysis.ledgers import check_ledgers
from abreast.analysis.rungs import Parts, Rung
from abreast.analysis.spend import Tally
from abreast.analysis.summary import Summary
from abreast.analysis.verdict import obstacles_to_publishing, verdict_of
from abreast.evidence.ledgers import Export, stored_exports
from abreast.evidence.receipt import stamp_of
from abreast.recipe.routes import routes_of


def summarise(analysis: Analysis, later_exports: Iterable[Export] = ()) -> Summary:
    """Compute every figure, finding and gate. A later export replaces the one in the evidence."""
    run, parts = analysis.run, Parts()
    ledgers = check_ledgers(run, analysis.finished, [*stored_exports(run), *later_exports])
    with np.errstate(divide="ignore", invalid="ignore"):  # 0/0 is NaN, which means unknown
        for rung in analysis.rungs():
            Rung(analysis, rung, ledgers, parts).add()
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
        workload="tasks" if run.recipe.workload.tasks else "traces",
        engine=run.receipt.imported or run.recipe.engine,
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
        illustrations=illustrate(analysis),
        receipt=receipt_facts(run),
    )


def _notes(analysis: Analysis) -> Iterator[str]:
    run = analysis.run
    workload, dataset = run.recipe.workload, run.receipt.dataset
    if run.history.stop_reason:
        yield f"Stopped early: {run.history.stop_reason.rstrip('.')}."
    if tool := run.receipt.imported:
        yield f"Imported from {tool}. The receipt's machine is the one that imported it."
    if analysis.torn:
        yield "The last line of the records is torn, and was passed over."
    if run.history.resumptions:
        times = run.history.resumptions
        often = "once," if times == 1 else f"{times} times, each"
        yield f"Resumed {often} with new salts."
    if dataset.left_out:
        yield (
            f"{len(dataset.left_out):,} of {dataset.traces + len(dataset.left_out):,} traces are "
            f"over max_context = {workload.max_context} and left out; the receipt lists them."
        )
    yield from api_notes(run.recipe)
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
