"""Preview a recipe: its requests, tokens, time and dollars."""

import itertools
from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct, field

from abreast.evidence.layout import FORMAT
from abreast.evidence.prices import Quote
from abreast.evidence.receipt import stamp_of
from abreast.pricing import Price, Usage
from abreast.recipe.model import Recipe, RunClass
from abreast.workload.corpus import Corpus
from abreast.workload.forecast import Forecast, Speed, Volume

SLOW, FAST = Speed(ttft_s=2.0, tokens_per_s=20), Speed(ttft_s=0.05, tokens_per_s=300)


class PlannedPoint(Struct, frozen=True, kw_only=True):
    """One point. Each figure is a range, from least to most."""

    model: str
    arm: str
    concurrency: int
    requests: tuple[int, int]
    input_tokens: tuple[int, int]
    output_tokens: tuple[int, int]
    seconds: tuple[float, float]
    cost_usd: tuple[Decimal, Decimal] | None


class Plan(Struct, frozen=True, kw_only=True):
    """What a recipe will do. Each figure is a range, from least to most."""

    format: int = FORMAT
    name: str
    run_class: RunClass = field(name="class")
    stamp: str | None
    recipe_digest: str
    traces_sha256: str
    traces: int
    left_out: list[str]
    notes: list[str]
    requests: tuple[int, int]
    tokens: tuple[int, int]
    seconds: tuple[float, float]
    cost_usd: tuple[Decimal, Decimal] | None
    points: list[PlannedPoint]
    warnings: list[str]


def make_plan(recipe: Recipe, recipe_digest: str, corpus: Corpus, quotes: list[Quote]) -> Plan:
    """Forecast every point against a slow and a fast server."""
    forecasts = Forecast(recipe, corpus, SLOW), Forecast(recipe, corpus, FAST)
    volumes = {c: [forecast.point(c) for forecast in forecasts] for c in recipe.load.concurrency}
    points = [
        _planned_point(quote, concurrency, *volumes[concurrency])
        for quote, concurrency in itertools.product(quotes, recipe.load.concurrency)
    ]

    def total(*figures: str) -> tuple[int, int]:
        ranges = [getattr(point, figure) for point in points for figure in figures]
        return sum(low for low, _ in ranges), sum(high for _, high in ranges)

    costs = [point.cost_usd for point in points if point.cost_usd]
    cost = sum((low for low, _ in costs), Decimal()), sum((high for _, high in costs), Decimal())
    tokens = total("input_tokens", "output_tokens")
    return Plan(
        name=recipe.name,
        run_class=recipe.run_class,
        stamp=stamp_of(recipe.run_class),
        recipe_digest=recipe_digest,
        traces_sha256=corpus.sha256,
        traces=len(corpus.traces),
        left_out=[trace.id for trace in corpus.left_out],
        notes=corpus.notes,
        requests=total("requests"),
        tokens=tokens,
        seconds=total("seconds"),
        cost_usd=cost if len(costs) == len(points) else None,
        points=points,
        warnings=list(_budget_warnings(recipe, tokens[1], cost[1], quotes)),
    )


def _planned_point(quote: Quote, concurrency: int, slow: Volume, fast: Volume) -> PlannedPoint:
    def span(figure: str) -> tuple[int, int]:
        low, high = sorted([getattr(slow, figure), getattr(fast, figure)])
        return low, high

    cost = None
    if price := quote.price:
        cost = _cost(price, slow, slow.cacheable_tokens), _cost(price, fast, 0)
    return PlannedPoint(
        model=quote.model,
        arm=quote.arm,
        concurrency=concurrency,
        requests=span("requests"),
        input_tokens=span("input_tokens"),
        output_tokens=span("output_tokens"),
        seconds=span("seconds"),
        cost_usd=cost,
    )


def _cost(price: Price, volume: Volume, cached_tokens: int) -> Decimal:
    rates = price.rates_for(volume.input_tokens // max(1, volume.requests))
    usage = Usage(volume.input_tokens - cached_tokens, cached_tokens, 0, volume.output_tokens)
    return round(rates.bill(usage) + rates.per_request * (volume.requests - 1), 6)


def _budget_warnings(
    recipe: Recipe, tokens: int, usd: Decimal, quotes: list[Quote]
) -> Iterator[str]:
    budget = recipe.budget
    risk, outcome = "The run may not fit its budget", "It stops as incomplete if that runs out."
    if budget is None:
        return
    if budget.tokens is not None and tokens > budget.tokens:
        yield f"{risk}: up to {tokens:,} tokens against {budget.tokens:,}. {outcome}"
    if budget.usd is not None and usd > budget.usd:
        yield f"{risk}: up to ${usd:f} against ${budget.usd:f}. {outcome}"
    unpriced = [f"{quote.model} on {quote.arm}" for quote in quotes if quote.price is None]
    if budget.usd is not None and unpriced:
        yield f"The budget in dollars does not cover what has no price: {', '.join(unpriced)}."
