"""Who answered on an arm, and what its router says that it did."""

import functools
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from abreast.analysis.arranged import Analysis, PointData
from abreast.analysis.spend import plain
from abreast.analysis.statistics import add_up, known, mean, ratio, tidy, total
from abreast.analysis.summary import ModelCalls, Point, Routing
from abreast.evidence.prices import PriceBook
from abreast.records import ModelUse, RouterCounts


def with_routing(point: Point, data: PointData, analysis: Analysis) -> Point:
    """Return a point with its router's counts and its calls by model, where it has either."""
    # The router's counts cover whole rounds, and must not pass for those of more records.
    whole = set(data.measured.round.tolist()) <= data.finished.keys()
    rounds = [report.router for report in data.finished.values()]
    counts = functools.reduce(_added, rounds) if rounds and whole else None
    if not counts and not analysis.subjects:
        return point
    routing = counts and describe_routing(data, counts, analysis.run.prices)
    return replace(point, by_model=[*_calls_by_model(data, counts, analysis)], routing=routing)


def has_classifier(point: Point) -> bool:
    """Tell whether an arm's router asked a classifier. One that only passes on does not."""
    routing = point.routing
    return bool(routing and (routing.classifier_calls or routing.classifier_errors))


def total_usd(point: Point) -> float | None:
    """Return what an arm's answers and its classifier cost together."""
    classifier_usd = point.routing.classifier_cost_usd if point.routing else 0
    if point.cost_usd is None or classifier_usd is None:
        return None
    return float(point.cost_usd + classifier_usd)


def describe_routing(data: PointData, counts: RouterCounts, prices: PriceBook) -> Routing:
    """Summarise a router's own counts."""
    uses = counts.classifiers
    cost = add_up((_cost(data, model, use, prices) for model, use in uses.items()), Decimal(0))
    tokens = (count for use in uses.values() for count in (use.input_tokens, use.output_tokens))
    return Routing(
        decisions=counts.decisions,
        overhead_ms=ratio(counts.routing_ms, counts.decisions),
        classifier_calls=sum(use.calls for use in uses.values()),
        classifier_errors=counts.classifier_errors,
        classifier_tokens=add_up(tokens, 0),
        classifier_cost_usd=None if cost is None else plain(cost),
        fail_opens=counts.fail_opens,
        unusable_verdicts=counts.unusable_verdicts,
        fallbacks=counts.fallbacks,
    )


def _calls_by_model(
    data: PointData, counts: RouterCounts | None, analysis: Analysis
) -> Iterator[ModelCalls]:
    """Yield the answers by the model that gave them, and then the classifier's calls."""
    good, metered = data.measured.succeeded(), counts.answers if counts else {}
    numbers = dict.fromkeys(metered, -1) | analysis.served
    for model in sorted(numbers, key=lambda name: name or ""):
        own = good.take(good.served == numbers[model])
        use = None if model is None else metered.get(model)
        if not own and not (use and use.errors):
            continue
        cost = float(own.cost_usd.sum())
        yield ModelCalls(
            model=model,
            role="answer",
            calls=len(own),
            errors=use.errors if use else None,
            input_tokens=total(own.input_tokens),
            output_tokens=total(own.output_tokens),
            cost_usd=tidy(cost) if own and not math.isnan(cost) else None,
            mean_latency_ms=mean(known(own.e2e_ms)),
            mean_reward=mean(known(own.reward)),
        )
    for model, use in sorted(counts.classifiers.items()) if counts else ():
        usd = _cost(data, model, use, analysis.run.prices)
        yield ModelCalls(
            model=model,
            role="classifier",
            calls=use.calls,
            errors=use.errors,
            input_tokens=use.input_tokens,
            output_tokens=use.output_tokens,
            cost_usd=None if usd is None else tidy(float(usd)),
            mean_latency_ms=ratio(use.latency_ms, use.calls),
        )


def _cost(data: PointData, model: str, use: ModelUse, prices: PriceBook) -> Decimal | None:
    """Price summed usage at the base rates, since the size of each call is not known."""
    if not use.calls:
        return Decimal(0)
    price = prices.price(data.key.model, data.key.arm, model)
    return price.total(use.usage, use.calls) if price and use.usage else None


def _added(a: Any, b: Any) -> Any:
    """Add two rounds' counts, field by field. What either does not know stays unknown."""
    if a is None or b is None:
        return None
    if isinstance(a, Struct):
        return replace(
            a, **{name: _added(mine, getattr(b, name)) for name, mine in asdict(a).items()}
        )
    if isinstance(a, dict):
        merged = a | b | {name: _added(a[name], b[name]) for name in a.keys() & b.keys()}
        return {name: count for name, count in merged.items() if count}
    return a + b
