"""What a reader must know about the APIs that a run's arms spoke."""

from collections.abc import Iterable, Iterator

from abreast.recipe.apis import LEAST_RESPONSES_OUTPUT
from abreast.recipe.model import Recipe
from abreast.recipe.routes import routes_of


def api_notes(recipe: Recipe) -> Iterator[str]:
    """Yield a sentence for each setting that changes what a figure means."""
    routes = routes_of(recipe)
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
