"""From a run's evidence to its summary."""

from collections.abc import Iterable, Iterator

import numpy as np

from abreast.analysis.arranged import Analysis, PointData, RequestKey, Tally
from abreast.analysis.facts import facts_by_rung
from abreast.analysis.figures import figures_of
from abreast.analysis.findings import find_all
from abreast.analysis.gates import judge_gates
from abreast.analysis.ledgers import check_ledgers
from abreast.analysis.method import METHOD
from abreast.analysis.precision import notes_on_precision
from abreast.analysis.statistics import known, median, percentiles
from abreast.analysis.summary import (
    Illustrations,
    LedgerCheck,
    ReceiptFacts,
    Spread,
    Summary,
    TypicalReply,
)
from abreast.analysis.verdict import obstacles_to_publishing, standing_gates, verdict_of
from abreast.analysis.view import RungView
from abreast.evidence.ledgers import Export, stored_exports
from abreast.evidence.receipt import stamp_of
from abreast.evidence.stored import StoredRun
from abreast.recipe.apis import LEAST_RESPONSES_OUTPUT, marker_of

TELLING_CHUNKS = 8  # fewer do not show whether a reply streamed


def summarise(analysis: Analysis, later_exports: Iterable[Export] = ()) -> Summary:
    """Compute every figure, finding and gate. A later export replaces the one in the evidence."""
    run = analysis.run
    ledgers = check_ledgers(analysis, [*stored_exports(run), *later_exports])
    with np.errstate(divide="ignore", invalid="ignore"):  # 0/0 is NaN, which means unknown
        rungs = list(_rungs(analysis, ledgers))
        findings, objections = find_all(rungs)
    points = [arm.point for rung in rungs for arm in rung.arms]
    comparisons = [arm.comparison for rung in rungs for arm in rung.arms if arm.comparison]
    gates = [gate for rung in rungs for arm in rung.arms for gate in standing_gates(arm, analysis)]
    gates += judge_gates(run.recipe.gates, rungs, findings)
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
        notes=[*notes_on_precision(run, comparisons), *_notes(analysis)],
        illustrations=_illustrations(rungs),
        receipt=_receipt_facts(run),
    )


def _rungs(analysis: Analysis, ledgers: list[LedgerCheck]) -> Iterator[RungView]:
    lightest: dict[str, RungView] = {}
    for facts in facts_by_rung(analysis, ledgers):
        model = facts.arms[0].key.model
        yield (rung := figures_of(facts, analysis, lightest.get(model)))
        lightest.setdefault(model, rung)


def _notes(analysis: Analysis) -> Iterator[str]:
    run = analysis.run
    workload, dataset = run.recipe.workload, run.receipt.dataset
    if run.history.stop_reason:
        yield f"Stopped early: {run.history.stop_reason.rstrip('.')}."
    if tool := run.receipt.imported:
        yield f"Imported from {tool}. The receipt's machine is the one that imported it."
    if analysis.torn:
        yield "The last line of the records is torn, and was passed over."
    if times := run.history.resumptions:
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
    if caps := [cap for cap in (workload.idle_cap_s, workload.run_idle_cap_s) if cap is not None]:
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
    marked = {route.model.name for route in routes if marker_of(route.arm)}
    beside = (r.arm for r in routes if r.model.name in marked and r.arm.cache_markers != "off")
    if bare := _listed(f"`{arm.name}`" for arm in beside if not marker_of(arm)):
        yield (
            f"Cache markers were sent on other arms and not on {bare}, which may read less from "
            "the cache for that reason alone. `marker_style` on an arm sends them."
        )
    if recipe.workload.tools:
        yield "Prompts are tool-shaped, so their lengths depend on how the server renders tools."


def _listed(items: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(items))


def _illustrations(rungs: list[RungView]) -> Illustrations:
    """Return every point's spread, and a typical reply from each model's lightest rung."""
    spreads, replies = [], {}
    for rung in rungs:
        for arm in rung.arms:
            p10, p25, p75 = percentiles(known(arm.common.ttft_ms), 10, 25, 75)
            spreads.append(Spread(**arm.data.key._asdict(), p10=p10, p25=p25, p75=p75))
        # Other models write other replies, so those to tasks cannot be laid side by side.
        model, arms = rung.baseline.point.model, [arm.data for arm in rung.arms]
        if model not in replies and not rung.graded and any(data.arrivals for data in arms):
            replies[model] = _typical_reply(arms)
    return Illustrations(ttft_ms=spreads, typical_replies=list(replies.values()))


def _typical_reply(rung: list[PointData]) -> TypicalReply:
    """Of the requests that most arms kept, take the one whose TTFTs are nearest their medians."""
    usual_ms = {data.key.arm: median(data.measured.succeeded().ttft_ms) or 1.0 for data in rung}

    def arrivals(key: RequestKey) -> dict[str, list[float]]:
        return {data.key.arm: data.arrivals[key] for data in rung if key in data.arrivals}

    def oddness(key: RequestKey) -> tuple[int, bool, float, RequestKey]:
        kept = arrivals(key)
        distance = sum(abs(times[0] / usual_ms[arm] - 1) for arm, times in kept.items())
        return -len(kept), max(map(len, kept.values())) < TELLING_CHUNKS, round(distance, 4), key

    key = min({key for data in rung for key in data.arrivals}, key=oddness)
    model, _, lanes = rung[0].key
    return TypicalReply(model=model, concurrency=lanes, **key._asdict(), arrivals_ms=arrivals(key))


def _receipt_facts(run: StoredRun) -> ReceiptFacts:
    """Return what a reader needs to know where the figures come from."""
    receipt = run.receipt
    sources = {quote.source for quote in receipt.prices} | {"recipe" if run.recipe.prices else None}
    return ReceiptFacts(
        started_at=receipt.started_at,
        command=receipt.command,
        reproduces=receipt.reproduces,
        seed=run.recipe.seed,
        rounds=run.recipe.load.rounds,
        precision_ms=run.recipe.load.precision_ms,
        dataset=receipt.dataset.source,
        dataset_sha256=receipt.dataset.sha256,
        dataset_size=receipt.dataset.traces,
        tokenizer=receipt.tokenizer,
        price_sources=sorted(filter(None, sources)),
        abreast=receipt.versions.abreast,
        python=receipt.versions.python,
        services=receipt.versions.services,
        tools=list(receipt.versions.tools),
        git=receipt.git,
        machine=receipt.machine,
    )
