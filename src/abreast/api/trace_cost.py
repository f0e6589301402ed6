"""Price traces without sending them."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

import msgspec

from abreast.analysis.trace_cost import GIVEN, Costing, TraceCost
from abreast.api.traces import locate
from abreast.errors import InputError, suggest
from abreast.evidence.prices import Listed, makers_price
from abreast.files.compression import AnyPath
from abreast.pricing import Price, Rates
from abreast.runner.importing import Prices
from abreast.workload.traces.sources import CorpusReader
from abreast.workload.traces.trace import SubagentTime


def trace_cost(
    path: AnyPath,
    *,
    as_models: Sequence[str] = (),
    prices: Prices | None = None,
    sessions_per_month: float | None = None,
    subagent_time: SubagentTime = "auto",
) -> TraceCost:
    """Price traces by model and kind of token: as logged, and with other caches. Nothing is sent.

    Each model has its maker's list price, unless `prices` has one for it, as a recipe's `price`.
    All calls are also priced as each of `as_models`. A month has `sessions_per_month`, or else
    goes by the span of the logs that the traces were imported from.
    """
    if sessions_per_month is not None and not 0 < sessions_per_month < math.inf:
        problem, fix = f"{sessions_per_month:g} does not fit", "Give a number above 0."
        raise InputError(problem, place="--sessions-per-month", fix=fix)
    given = {name: Listed(_price(name, rates), GIVEN) for name, rates in (prices or {}).items()}

    def price_of(model: str) -> Listed | None:
        return given.get(model) or makers_price(model)

    others = [as_models] if isinstance(as_models, str) else [*dict.fromkeys(as_models)]
    for name in (name for name in others if price_of(name) is None):
        fix = f"Check its name, or add --price {name}=IN,OUT[,CACHED[,WRITTEN]]."
        raise InputError(f"no price is listed for `{name}`", place="--as", fix=fix)
    costing, reader = Costing(price_of, others), CorpusReader(locate(path), 1, subagent_time)
    for _, trace in reader:
        costing.add(trace)
    cost = costing.result(sessions_per_month, reader.sha256, reader.notes)
    names = [bill.model or "" for bill in (*cost.models, *cost.other_models)]
    for name in (name for name in given if name not in names):
        problem = f"`{name}` is neither a model of these traces nor named by --as"
        raise InputError(problem, place="--price", fix=suggest(name, names))
    return cost


def _price(model: str, rates: Mapping[str, float | Decimal]) -> Price:
    fix = f"Give `input` and `output`, from 0. The rates are: {', '.join(Rates.__struct_fields__)}."
    try:
        price = msgspec.convert({rate: str(usd) for rate, usd in rates.items()}, Price)
    except msgspec.ValidationError as error:
        raise InputError(f"the price of `{model}`: {error}", place="--price", fix=fix) from None
    for rate in rates:
        if rate not in Rates.__struct_fields__ or not 0 <= float(getattr(price, rate)) < math.inf:
            raise InputError(f"`{rate}` of `{model}` does not fit", place="--price", fix=fix)
    return price
