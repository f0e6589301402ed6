"""The events and settings of a run that change what its figures mean."""

from collections.abc import Iterable, Iterator

from abreast.analysis.arranged import Analysis
from abreast.recipe.apis import LEAST_RESPONSES_OUTPUT, marker_of
from abreast.recipe.model import Recipe


def notes_on_run(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence for each, the reason for an early stop first."""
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
    if run.recipe.load.rate:
        yield (
            f"An open loop: the rate is {'rollouts' if workload.tasks else 'sessions'} started a "
            "second. An arm's own latencies count from when a request was due, and differences "
            "from when it left."
        )
    if run.recipe.capacity and run.recipe.capacity.stand_in:
        yield (
            "The upstream is the simulator. Behind a slower model each session sends less, so a "
            "gateway may carry more of them."
        )
    yield from _api_notes(analysis)
    yield from () if run.recipe.league else _gateway_notes(run.recipe)  # a league lists them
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
        spoken = _once_each(f"`{arm.name}` speaks {arm.api}" for arm in arms)
        yield f"The arms differ in API ({spoken}), so a difference includes the API's own effect."
    if whole := _once_each(f"`{arm.name}`" for arm in arms if not arm.stream):
        yield f"Not streamed: {whole}. There TTFT is the time of the whole reply, with no TPOT."
    if recipe.workload.tasks:
        return
    if any(arm.api == "responses" for arm in arms):
        yield (
            f"The Responses API takes no output limit under {LEAST_RESPONSES_OUTPUT}, so every arm "
            "of a model that uses it is asked for at least that."
        )
    if unmarked := _once_each(f"`{arm.name}`" for arm in arms if arm.cache_markers == "off"):
        yield f"No cache markers were sent on {unmarked}."
    marked = {route.model.name for route in routes if marker_of(route.arm)}
    beside = (r.arm for r in routes if r.model.name in marked and r.arm.cache_markers != "off")
    if bare := _once_each(f"`{arm.name}`" for arm in beside if not marker_of(arm)):
        yield (
            f"Cache markers were sent on other arms and not on {bare}, which may read less from "
            "the cache for that reason alone. `marker_style` on an arm sends them."
        )
    if recipe.workload.tools:
        yield "Prompts are tool-shaped, so their lengths depend on how the server renders tools."


def _gateway_notes(recipe: Recipe) -> Iterator[str]:
    """Yield what each named gateway had switched on."""
    for arm in recipe.arms:
        if facts := arm.service and arm.service.gateway:
            release = " ".join(filter(None, [facts.title, facts.version]))
            yield f"`{arm.name}` is {release}. Switched on: {facts.switched_on}"


def _once_each(items: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(items))
