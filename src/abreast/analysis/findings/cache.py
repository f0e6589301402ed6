"""Findings about cache reads: too few, too many, or not credited."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.findings.wording import finding
from abreast.analysis.pairing import Pairs, pair
from abreast.analysis.statistics import Floats, difference
from abreast.analysis.summary import Finding, LedgerCheck
from abreast.analysis.table import PointData, Requests
from abreast.evidence.prices import PriceBook
from abreast.pricing import Price, Usage

# Shares of the best arm's reads. A small loss must also hold from round to round.
SMALL_LOSS, PLAIN_LOSS = 0.05, 0.25
LOW_SHARE_OF_ALLOWED = 0.5
# Chat templates open every prompt with some tokens of their own, ahead of the salt.
TEMPLATE_TOKENS = 64
ROUNDED_DOWN = 0.99  # the least share of the full rate that rounding can leave


def find_cache_faults(
    rung: list[PointData], prices: PriceBook, *, by_markers: bool = False
) -> Iterator[Finding]:
    """Compare each arm's cache reads with the best arm's and with what the trace allows.

    Where an arm caches `by_markers`, a loss also changes how much is billed as written.
    """
    yield from filter(None, map(_contamination, rung))
    shares = {p.key: share for p in rung if (share := _share_of_allowed(p.measured)) is not None}
    reporting = [point for point in rung if point.key in shares]
    if not reporting:
        return
    # The baseline comes first, and stays the reference unless another arm is clearly better.
    good_enough = (1 - SMALL_LOSS) * max(shares.values())
    best = next(point for point in reporting if shares[point.key] >= good_enough)
    for point in reporting:
        price = prices.price(point.key.model, point.key.arm, None)
        if point is not best and (loss := _loss(point, best, price, by_markers=by_markers)):
            yield loss
        elif point is best and shares[point.key] < LOW_SHARE_OF_ALLOWED:
            yield _below_trace(point, price, alone=len(rung) == 1)


def find_lost_discount(
    point: PointData, pairs: Pairs | None, check: LedgerCheck, price: Price | None
) -> Finding | None:
    """Tell whether a meter charged the full rate for input that the upstream read from its cache.

    A route that hides its cache reads is taken to have had the baseline's on the same requests.
    """
    names = ("input_tokens", "output_tokens", "cost_usd")
    inputs, outputs, usd = (check.figures[n].metered if n in check.figures else None for n in names)
    if price is None or inputs is None or outputs is None or not usd:
        return None
    if float(usd) < ROUNDED_DOWN * float(price.bill(Usage(int(inputs), 0, 0, int(outputs)))):
        return None
    requests, whose = point.measured.succeeded(), "its replies report"
    reads = requests.cached_tokens
    if pairs and np.isnan(reads).all():
        requests, whose = pairs.arm, "the baseline got on the same requests"
        reads = requests.input_tokens * pairs.baseline.cached_tokens / pairs.baseline.input_tokens
    known = ~np.isnan(reads)
    extra = _discount_usd(reads[known], requests.take(known), price)
    # The ledger may cover other rungs too, so the bill of these very requests is worked out.
    fresh, output = (
        int(np.nansum(n[known])) for n in (requests.input_tokens, requests.output_tokens)
    )
    billed = float(price.bill(Usage(fresh, 0, 0, output)))
    if not 0 < extra < billed:
        return None
    return finding(
        "cache_discount_lost",
        point.key,
        f"The ledger of `{point.key.arm}` charges all input at the full rate. The "
        f"{reads[known].sum():,.0f} cache reads that {whose} would have saved {_dollars(extra)} of "
        f"their {_dollars(billed)}.",
        "Ask the provider to meter cache reads at the cached rate.",
        lost_tokens=round(reads[known].sum()),
        extra_cost_usd=extra,
    )


def _honest_reads(requests: Requests) -> Floats:
    """Return cache reads, without those that the trace cannot explain."""
    return np.minimum(requests.cached_tokens, requests.allowed_cache_reads())


def _share_of_allowed(measured: Requests) -> float | None:
    good = measured.succeeded()
    reads = _honest_reads(good)
    allowed = good.allowed_cache_reads()[~np.isnan(reads)].sum()
    return float(np.nansum(reads) / allowed) if allowed > TEMPLATE_TOKENS else None


def _loss(
    point: PointData, best: PointData, price: Price | None, *, by_markers: bool
) -> Finding | None:
    pairs = pair(best.measured, point.measured)
    # In shares of each prompt, because two routes may count tokens differently.
    reachable = pairs.arm.input_tokens * (
        _honest_reads(pairs.baseline) / np.maximum(pairs.baseline.input_tokens, 1)
    )
    lost = reachable - _honest_reads(pairs.arm)
    usable = ~np.isnan(lost)
    lost_tokens, reachable_tokens = lost[usable].sum(), reachable[usable].sum()
    steady = (difference(lost, pairs.arm.round, np.mean).low or 0) > 0
    needed = max(TEMPLATE_TOKENS, (SMALL_LOSS if steady else PLAIN_LOSS) * reachable_tokens)
    if lost_tokens < needed:
        return None
    ours, theirs = pairs.arm.take(usable), pairs.baseline.take(usable)
    writes_usd = 0.0
    if price and by_markers:
        per_token = point.tally.write_premium(price) - best.tally.write_premium(price)
        writes_usd = per_token * ours.input_tokens.sum()
    cost_words, extra_usd = _cost_of(lost[usable], ours, price, writes_usd)
    return finding(
        "cache_loss",
        point.key,
        f"`{point.key.arm}` read {_read_share(ours):.0%} of its input from the cache, where "
        f"`{best.key.arm}` read {_read_share(theirs):.0%} and the trace allows "
        f"{_allowed_share(ours):.0%}. {cost_words}",
        "Look for something that changes the start of the prompt, drops cache markers or sends a "
        "session's turns to different replicas.",
        lost_tokens=round(lost_tokens),
        extra_cost_usd=extra_usd,
    )


def _below_trace(point: PointData, price: Price | None, *, alone: bool) -> Finding:
    good = point.measured.succeeded()
    good = good.take(~np.isnan(_honest_reads(good)))
    lost = good.allowed_cache_reads() - _honest_reads(good)
    cost_words, extra_usd = _cost_of(lost, good, price)
    who = f"`{point.key.arm}`" if alone else f"Even the best arm, `{point.key.arm}`,"
    return finding(
        "cache_loss" if alone else "cache_unused",
        point.key,
        f"{who} read {_read_share(good):.0%} of its input from the cache, where the trace allows "
        f"{_allowed_share(good):.0%}. {cost_words}",
        "Check that the server's prefix cache is on and large enough, and that scaled prompts "
        "reach its minimum length.",
        lost_tokens=round(lost.sum()),
        extra_cost_usd=extra_usd,
    )


def _cost_of(
    lost: Floats, requests: Requests, price: Price | None, writes_usd: float = 0.0
) -> tuple[str, float | None]:
    words = f"The {lost.sum():,.0f} lost tokens"
    if price is None:
        return f"{words} have no price here.", None
    extra = _discount_usd(lost, requests, price) + writes_usd
    if extra <= 0:
        why = "fewer cache writes are billed" if writes_usd else "the price has no cache discount"
        return f"{words} cost time only: {why}.", extra
    paid = float(requests.cost_usd.sum())
    times = (
        f", which makes the bill {paid / (paid - extra):.1f} times as high" if paid > extra else ""
    )
    return f"{words} cost {_dollars(extra)}{times}.", extra


def _discount_usd(reads: Floats, requests: Requests, price: Price) -> float:
    """Return how much less some tokens of each request cost as cache reads than as fresh input."""
    sizes, size_index = np.unique(requests.input_tokens, return_inverse=True)
    rates = (price.rates_for(int(size)) for size in sizes)
    discounts = [0 if r.cached_input is None else r.input - r.cached_input for r in rates]
    return float((reads * np.array(discounts, dtype=float)[size_index]).sum() / 1e6)


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:.6f}".rstrip("0").rstrip(".")


def _read_share(requests: Requests) -> float:
    return float(requests.cached_tokens.sum() / requests.input_tokens.sum())


def _allowed_share(requests: Requests) -> float:
    return float(requests.cacheable_tokens.sum() / requests.planned_input_tokens.sum())


def _contamination(point: PointData) -> Finding | None:
    openers = point.openers.succeeded()
    warm = openers.cached_tokens > np.maximum(TEMPLATE_TOKENS, 0.02 * openers.input_tokens)
    if not warm.any():
        return None
    tokens = openers.cached_tokens[warm].sum()
    return finding(
        "cache_contamination",
        point.key,
        f"On `{point.key.arm}`, {warm.sum():,} of {len(openers):,} requests that open a session "
        f"read {tokens:,.0f} tokens from the cache, although their salt was new. Its latency and "
        "cost may look better than they are.",
        "Look for a long prefix that the route adds, a reply cache, or invented usage.",
        requests=float(warm.sum()),
        cached_tokens=tokens,
    )
