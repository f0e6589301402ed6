"""Who answered on an arm, and what its router says that it did."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from typing import TypeVar

import numpy as np

from abreast.analysis.spend import plain
from abreast.analysis.statistics import known, mean, ratio, tidy, total
from abreast.analysis.summary import ModelCalls, Point, Routing
from abreast.analysis.table import Names, PointData
from abreast.evidence.prices import PriceBook
from abreast.records import ArmRound, ModelUse, RouterCounts

Amount = TypeVar("Amount", int, float, Decimal)


def router_counts(reports: Collection[ArmRound]) -> RouterCounts | None:
    """Add up a point's rounds. One round without a reading leaves the whole unknown."""
    rounds = [report.router for report in reports if report.router]
    return functools.reduce(_both, rounds) if rounds and len(rounds) == len(reports) else None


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
    cost = _sum((_cost(data, model, use, prices) for model, use in uses.items()), Decimal(0))
    return Routing(
        decisions=counts.decisions,
        overhead_ms=ratio(counts.routing_ms, counts.decisions),
        classifier_calls=sum(use.calls for use in uses.values()),
        classifier_errors=counts.classifier_errors,
        classifier_tokens=_sum(
            (n for use in uses.values() for n in (use.input_tokens, use.output_tokens)), 0
        ),
        classifier_cost_usd=None if cost is None else plain(cost),
        fail_opens=counts.fail_opens,
        unusable_verdicts=counts.unusable_verdicts,
        fallbacks=counts.fallbacks,
    )


def calls_by_model(
    data: PointData, counts: RouterCounts | None, names: Names, prices: PriceBook
) -> Iterator[ModelCalls]:
    """Yield the answers by the model that gave them, and then the classifier's calls."""
    good, metered = data.measured.succeeded(), counts.answers if counts else {}
    numbers = dict.fromkeys(metered, -1) | names.served
    for model in sorted(numbers, key=lambda name: name or ""):
        own, use = good.take(good.served == numbers[model]), metered.get(model or "")
        if not len(own) and not (use and use.errors):
            continue
        cost = float(own.cost_usd.sum())
        yield ModelCalls(
            model=model,
            role="answer",
            calls=len(own),
            errors=use.errors if use else None,
            input_tokens=total(own.input_tokens),
            output_tokens=total(own.output_tokens),
            cost_usd=tidy(cost) if len(own) and not np.isnan(cost) else None,
            mean_latency_ms=mean(known(own.e2e_ms)),
            mean_reward=mean(known(own.reward)),
        )
    for model, use in sorted(counts.classifiers.items()) if counts else ():
        usd = _cost(data, model, use, prices)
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


def _sum(amounts: Iterable[Amount | None], start: Amount) -> Amount | None:
    for amount in amounts:
        if amount is None:
            return None
        start += amount
    return start


def _both(a: RouterCounts, b: RouterCounts) -> RouterCounts:
    known_reasons = a.fail_opens is not None and b.fail_opens is not None
    return RouterCounts(
        answers=_uses(a.answers, b.answers),
        classifiers=_uses(a.classifiers, b.classifiers),
        classifier_errors=_sum((a.classifier_errors, b.classifier_errors), 0),
        decisions=_sum((a.decisions, b.decisions), 0),
        routing_ms=_sum((a.routing_ms, b.routing_ms), 0.0),
        fail_opens=dict(Counter(a.fail_opens) + Counter(b.fail_opens)) if known_reasons else None,
        unusable_verdicts=_sum((a.unusable_verdicts, b.unusable_verdicts), 0),
        fallbacks=dict(Counter(a.fallbacks) + Counter(b.fallbacks)),
    )


def _uses(first: dict[str, ModelUse], second: dict[str, ModelUse]) -> dict[str, ModelUse]:
    merged = first | second
    for model in first.keys() & second.keys():
        a, b = first[model], second[model]
        merged[model] = ModelUse(
            calls=a.calls + b.calls,
            errors=a.errors + b.errors,
            input_tokens=_sum((a.input_tokens, b.input_tokens), 0),
            cached_tokens=_sum((a.cached_tokens, b.cached_tokens), 0),
            cache_write_tokens=_sum((a.cache_write_tokens, b.cache_write_tokens), 0),
            output_tokens=_sum((a.output_tokens, b.output_tokens), 0),
            latency_ms=_sum((a.latency_ms, b.latency_ms), 0.0),
        )
    return merged
