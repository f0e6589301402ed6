"""From a run's evidence to its summary."""

from collections.abc import Iterable, Iterator

import numpy as np

from abreast.analysis.arranged import Analysis
from abreast.analysis.facts import facts_by_rung
from abreast.analysis.figures import figures_of
from abreast.analysis.findings import find_all
from abreast.analysis.gates import judge_gates, obstacles_to_publishing, verdict_of
from abreast.analysis.illustrate import illustrate, receipt_facts
from abreast.analysis.ledgers import check_ledgers
from abreast.analysis.method import METHOD
from abreast.analysis.spend import Tally
from abreast.analysis.summary import Summary
from abreast.evidence.ledgers import Export, stored_exports
from abreast.evidence.receipt import stamp_of
from abreast.recipe.apis import LEAST_RESPONSES_OUTPUT


def summarise(analysis: Analysis, later_exports: Iterable[Export] = ()) -> Summary:
    """Compute every figure, finding and gate. A later export replaces the one in the evidence."""
    run = analysis.run
    ledgers = check_ledgers(analysis, [*stored_exports(run), *later_exports])
    with np.errstate(divide="ignore", invalid="ignore"):  # 0/0 is NaN, which means unknown
        rungs = [figures_of(facts, analysis) for facts in facts_by_rung(analysis, ledgers)]
        findings, objections = find_all(rungs)
    points = [arm.point for rung in rungs for arm in rung.arms]
    comparisons = [arm.comparison for rung in rungs for arm in rung.arms if arm.comparison]
    gates = judge_gates(analysis, points, comparisons)
    verdict, reasons = verdict_of(gates)
    obstacles = [*obstacles_to_publishing(run.recipe, run.receipt, verdict, points), *objections]
    discarded = Tally()
    for record in run.discarded_records():
        discarded.add(record, run.prices.price(record.model, record.arm, record.served_model))
    return Summary(
        method=METHOD,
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
        points=points,
        comparisons=comparisons,
        ledgers=ledgers,
        findings=findings,
        gates=gates,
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
    yield from _api_notes(analysis)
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


def _api_notes(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence for each setting that changes what a figure means."""
    recipe, routes = analysis.run.recipe, analysis.routes.values()
    arms = [route.arm for route in routes]
    if len({(route.model.name, route.arm.api) for route in routes}) > len(recipe.models):
        spoken = _listed(f"`{arm.name}` speaks {arm.api}" for arm in arms)
        yield f"The arms differ in API ({spoken}), so a difference includes the API's own effect."
    if whole := _listed(f"`{arm.name}`" for arm in arms if not arm.stream):
        yield f"Not streamed: {whole}. There TTFT is the time of the whole reply, with no TPOT."
    if recipe.workload.tasks:
        return
    if any(arm.api == "responses" for arm in arms):
        yield (
            f"The Responses API takes no output limit under {LEAST_RESPONSES_OUTPUT}, so every arm "
            "of a model that uses it is asked for at least that."
        )
    if unmarked := _listed(f"`{arm.name}`" for arm in arms if arm.cache_markers == "off"):
        yield f"No cache markers were sent on {unmarked}."
    if recipe.workload.tools:
        yield "Prompts are tool-shaped, so their lengths depend on how the server renders tools."


def _listed(items: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(items))
