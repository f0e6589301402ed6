"""The report of `traces cost`."""

from collections.abc import Iterator
from decimal import Decimal

from abreast.analysis.numbers import UNKNOWN, count, dollars, percent
from abreast.analysis.trace_cost import GIVEN, Amount, Bill, TraceCost
from abreast.errors import first_few
from abreast.report.document import Document, Heading, Items, Mark, Paragraph, Table, section
from abreast.report.sections.month import month_words, short_span

_KINDS = {
    "input": "plain input",
    "cached_input": "cache reads",
    "cache_write": "cache writes",
    "long_cache_write": "cache writes, 1 hour",
    "output": "output",
}


def cost_report(name: str, cost: TraceCost) -> Document:
    """Lay out what traces cost: the answer, then by model, by kind of token and by cache."""
    is_logged = cost.calls_without_cache_counts < cost.total.calls
    columns = ["as logged" if is_logged else "estimated"]
    columns += ["a month"] * bool(cost.sessions_per_month)

    def cells(amount: Amount) -> list[str]:
        return [_usd(amount.usd), _usd(amount.usd_per_month)][: len(columns)]

    models = Table(["model", "calls", "input", "output", *columns])
    for bill in cost.models:
        counts = map(_short, (bill.calls, bill.input_tokens, bill.output_tokens))
        models.add("", bill.model or "", *counts, *cells(bill.as_logged))
    kinds, whole = Table(["kind", "tokens", *columns, "share"]), cost.priced.as_logged.usd
    for each in cost.priced.by_kind:
        if each.tokens and whole and each.cost.usd is not None:
            share = percent(float(each.cost.usd / whole))
            kinds.add("", _KINDS[each.kind], _short(each.tokens), *cells(each.cost), share)
    return [
        Heading(f"Cost of {name}", level=1),
        Paragraph(" ".join(_answer(cost, is_logged=is_logged)), "strong"),
        *(Paragraph(Mark("warning", words), "quiet") for words in _warnings(cost)),
        *section("By model", models),
        *section("By kind of token" + ", of the priced models" * bool(cost.unpriced), kinds),
        *_what_if(cost, is_logged=is_logged),
        Heading("Notes"),
        Items([("", words) for words in _notes(cost)]),
    ]


def _usd(usd: Decimal | float | None) -> str:
    """Cents would only lengthen a large sum."""
    return f"${usd:,.0f}" if usd and usd >= 1000 else dollars(usd)


def _short(tokens: int) -> str:
    return f"{tokens / 1e6:,.1f}M" if tokens >= 1e6 else count(tokens)


def _answer(cost: TraceCost, *, is_logged: bool) -> Iterator[str]:
    bill, calls = cost.priced, cost.total.calls
    what = f"{calls:,} call{'s' * (calls > 1)} in {cost.sessions:,} session"
    what += "s" * (cost.sessions > 1)
    if (usd := bill.as_logged.usd) is None:
        yield f"The cost of {what} is unknown."
        return
    least = "at least " * bool(cost.unpriced)
    words = f"{what} cost {least}{_usd(usd)}" + " with a 5-minute cache" * (not is_logged)
    if monthly := bill.as_logged.usd_per_month:
        words += f", or {least}{_usd(monthly)} a month"
    is_listed = all(each.price_source != GIVEN for each in cost.models)
    yield f"{words}{', at list prices' * is_listed}."
    whole, within, after = (
        float((each.usd_per_month if monthly else each.usd) or 0)
        for each in (bill.as_logged, bill.misses_within_1h, bill.misses_after_1h)
    )
    if whole and within + after:
        yield (
            f"Cache misses after pauses take {percent((within + after) / whole)} of that: "
            f"{_usd(within)}{' a month' * bool(monthly)} after 5 to 60 minutes, and "
            f"{_usd(after)} after longer."
        )
    else:
        yield "None of that goes on cache misses after pauses."


def _warnings(cost: TraceCost) -> Iterator[str]:
    if cost.unpriced:
        share = 1 - cost.priced.input_tokens / max(1, cost.total.input_tokens)
        yield (
            f"No price for {first_few(cost.unpriced, 8)}, with {percent(share)} of the input. "
            "Give --price MODEL=IN,OUT[,CACHED[,WRITTEN[,WRITTEN_1H]]]."
        )
    if cost.is_distilled:
        yield "These traces are distilled: real sessions cost many times as much, and pause longer."
    if not cost.sessions_per_month and cost.logged_days:
        yield f"{short_span(cost.logged_days)}."
    elif not cost.sessions_per_month:
        yield "No dollars a month: the traces have no logged span. Give --sessions-per-month."


def _what_if(cost: TraceCost, *, is_logged: bool) -> Document:
    is_monthly = bool(cost.sessions_per_month)
    table = Table(["prices", *["logged reads"] * is_logged, "no cache", "5 minutes", "1 hour"])
    own = "the priced models' own" if cost.unpriced else "the models' own"

    def cells(bill: Bill) -> list[str]:
        cases = [*[bill.as_logged] * is_logged, bill.no_cache, bill.cache_5m, bill.cache_1h]
        return [_usd(each.usd_per_month if is_monthly else each.usd) for each in cases]

    for bill in (cost.priced, *cost.other_models):
        if {*(row := cells(bill))} != {UNKNOWN}:
            table.add("", bill.model or own, *row)
    legend = (
        "Each cache at its best: it writes every prompt, and keeps it for so long after its last "
        "use. A model that lists no rate for writes has them as plain input."
    )
    if any(UNKNOWN in row for row in table.groups.get("", ())):
        legend += " A dash: a model lists no rate for an hour."
    if cost.other_models:
        legend += " Another model is priced on all calls, and would count tokens otherwise."
    return section("With another cache or model" + ", a month" * is_monthly, table, legend)


def _notes(cost: TraceCost) -> Iterator[str]:
    if cost.sessions_per_month:
        yield f"{month_words(cost.sessions_per_month, cost.logged_days)}."
    if uncounted := cost.calls_without_cache_counts:
        yield (
            f"{uncounted:,} of {cost.total.calls:,} calls have no usable cache counts, and are "
            "priced as with a 5-minute cache."
        )
    sources: dict[str, list[str]] = {}
    for bill in (*cost.models, *cost.other_models):
        if bill.price_source:
            origin, _, entry = bill.price_source.partition(": ")
            sources.setdefault(origin, []).append(entry or bill.model or "")
    for origin, entries in sources.items():
        yield f"Prices from {origin}: {', '.join(dict.fromkeys(entries))}."
    if sources:
        yield "No subscription, discount, fast tier or fee for a tool is in these figures."
    yield from cost.notes
