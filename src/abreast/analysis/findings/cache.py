"""Findings about cache reads: too few, too many, or not credited."""

import itertools
from collections.abc import Iterator

import numpy as np

from abreast.analysis.chance import beyond_chance
from abreast.analysis.ledgers import covers
from abreast.analysis.numbers import dollars
from abreast.analysis.statistics import Floats
from abreast.analysis.summary import Finding, LedgerCheck
from abreast.analysis.table import Requests, pair
from abreast.analysis.view import ArmView, RungView
from abreast.pricing import Price, Usage

# Shares of what could have been read.
SMALL_LOSS, PLAIN_LOSS = 0.05, 0.25
LOW_SHARE_OF_ALLOWED = 0.5
# Chat templates open every prompt with some tokens of their own, ahead of the salt.
TEMPLATE_TOKENS = 64
ROUNDED_DOWN = 0.99  # the least share of the full rate that rounding can leave
# Questions share their instruction, but only a second sight of one leaves this little to read.
SEEN_BEFORE_SHARE, SEEN_BEFORE_FRESH_TOKENS = 0.9, 4


def find_cache_loss(rung: RungView) -> Iterator[Finding]:
    """Compare each arm's cache reads with the best arm's and with what the trace allows."""
    shares = ((arm, _share_of_allowed(arm.requests.succeeded())) for arm in rung.arms)
    reporting = [(arm, share) for arm, share in shares if share is not None]
    if rung.graded or not reporting:
        return
    # Where an arm caches by markers, a loss also changes how much is billed as written.
    by_markers = any(
        arm.data.route.arm.api == "messages" or arm.data.route.arm.marker_style for arm in rung.arms
    )
    # The baseline comes first, and stays the reference unless another arm is clearly better.
    good_enough = (1 - SMALL_LOSS) * max(share for _, share in reporting)
    best = next(arm for arm, share in reporting if share >= good_enough)
    for arm, share in reporting:
        if arm is not best:
            yield from _loss(arm, best, len(rung.arms) - 1, by_markers=by_markers)
        elif share < LOW_SHARE_OF_ALLOWED:
            yield from _below_trace(arm, alone=len(rung.arms) == 1)


def find_contamination(rung: RungView) -> Iterator[Finding]:
    """Tell where a replay's new session read from a cache that should not have known it."""
    for arm in () if rung.graded else rung.arms:
        openers = arm.data.openers.succeeded()
        warm = openers.cached_tokens > np.maximum(TEMPLATE_TOKENS, 0.02 * openers.input_tokens)
        if warm.any():
            tokens = openers.cached_tokens[warm].sum()
            yield arm.finding(
                "cache_contamination",
                f"found a warm cache in {warm.sum():,} of {len(openers):,} new sessions",
                f"On `{arm.name}`, {warm.sum():,} of {len(openers):,} requests that open a session "
                f"read {tokens:,.0f} tokens from the cache, although their salt was new. Its "
                "latency and cost may look better than they are.",
                "Look for a long prefix that the route adds, a reply cache, or invented usage.",
                requests=float(warm.sum()),
                cached_tokens=tokens,
            )


def find_remembered_questions(rung: RungView) -> Iterator[Finding]:
    """Tell where an upstream remembered a question from an earlier arm or repeat."""
    for arm in rung.arms if rung.graded else ():
        good = arm.requests.succeeded()
        cached, fresh = good.cached_tokens, good.input_tokens - good.cached_tokens
        mostly = (cached > TEMPLATE_TOKENS) & (cached >= SEEN_BEFORE_SHARE * good.input_tokens)
        seen = (cached > 0) & ((fresh <= SEEN_BEFORE_FRESH_TOKENS) | mostly)
        if seen.any():
            yield arm.finding(
                "cache_favours_later",
                f"had {seen.sum():,} of {len(good):,} questions in the upstream's cache already",
                f"On `{arm.name}`, {seen.sum():,} of {len(good):,} prompts were read almost "
                "whole from the upstream's cache. That makes the later arm or repeat faster and "
                "cheaper, and can change its answer.",
                "Turn the upstream's prompt cache off, or see that the route passes "
                "`cache_prompt` or `cache_salt` on.",
                requests=float(seen.sum()),
                cached_tokens=float(np.nansum(cached[seen])),
            )


def find_lost_discount(rung: RungView) -> Iterator[Finding]:
    """Tell where a meter charged the full rate for input that the upstream read from its cache."""
    for arm, check in itertools.product(rung.arms, rung.ledgers):
        if covers(check, arm.data.key):
            yield from _lost_discount(arm, check)


def _lost_discount(arm: ArmView, check: LedgerCheck) -> Iterator[Finding]:
    """A route that hides its cache reads is taken to have had the baseline's."""
    pairs, price = arm.pairs, arm.data.price
    if check.source == "provider" and (price is None or price.cached_input is None):
        price = arm.data.route.model.price or price  # which may list the discount that it lacks
    names = ("input_tokens", "output_tokens", "cost_usd")
    inputs, outputs, usd = (check.figures[n].metered if n in check.figures else None for n in names)
    if price is None or inputs is None or outputs is None or not usd:
        return
    if float(usd) < ROUNDED_DOWN * float(price.bill(Usage(int(inputs), 0, 0, int(outputs)))):
        return
    requests, whose = arm.requests.succeeded(), "its replies report"
    reads = requests.cached_tokens
    if pairs and np.isnan(reads).all():
        requests, whose = pairs.arm, "the baseline got on the same requests"
        reads = requests.input_tokens * pairs.baseline.cached_tokens / pairs.baseline.input_tokens
    known = ~np.isnan(reads + requests.input_tokens)
    reads, requests = reads[known], requests.take(known)
    extra = _discount_usd(reads, requests, price)
    # The ledger may cover other rungs too, so the bill of these very requests is worked out.
    fresh, output = int(requests.input_tokens.sum()), int(np.nansum(requests.output_tokens))
    billed = float(price.bill(Usage(fresh, 0, 0, output)))
    if 0 < extra < billed:
        yield arm.finding(
            "cache_discount_lost",
            f"bills cache reads in full, {billed / (billed - extra):.1f} times as much in all",
            f"The ledger of `{arm.name}` charges all input at the full rate. The "
            f"{reads.sum():,.0f} cache reads that {whose} would have saved {dollars(extra)} of "
            f"their {dollars(billed)}.",
            "Ask the provider to meter cache reads at the cached rate.",
            lost_tokens=round(reads.sum()),
            extra_cost_usd=extra,
        )


def _honest_reads(requests: Requests) -> Floats:
    """Return cache reads, without those that the trace cannot explain."""
    return np.minimum(requests.cached_tokens, requests.allowed_cache_reads)


def _share_of_allowed(good: Requests) -> float | None:
    reads = _honest_reads(good)
    allowed = good.allowed_cache_reads[~np.isnan(reads)].sum()
    return float(np.nansum(reads) / allowed) if allowed > TEMPLATE_TOKENS else None


def _loss(arm: ArmView, best: ArmView, rivals: int, *, by_markers: bool) -> Iterator[Finding]:
    pairs, price = pair(best.requests, arm.requests), arm.data.price
    # In shares of each prompt, because two routes may count tokens differently.
    their_share = _honest_reads(pairs.baseline) / np.maximum(pairs.baseline.input_tokens, 1)
    reachable = pairs.arm.input_tokens * their_share
    lost = reachable - _honest_reads(pairs.arm)
    usable, either = ~np.isnan(lost), np.maximum(reachable, _honest_reads(pairs.arm))
    if lost[usable].sum() < max(TEMPLATE_TOKENS, SMALL_LOSS * reachable[usable].sum()):
        return
    # Any of its rivals could have been the best by luck. A pair that read nothing has no say.
    if not beyond_chance(lost / either, pairs.arm.round, PLAIN_LOSS, rivals * arm.data.run_points):
        return
    ours, theirs, writes_usd = pairs.arm.take(usable), pairs.baseline.take(usable), 0.0
    if price and by_markers:
        per_token = arm.data.tally.write_premium(price) - best.data.tally.write_premium(price)
        writes_usd = per_token * ours.input_tokens.sum()
    rival = f"`{best.name}` read {_read_share(theirs):.0%} and "
    words, figures = _told(ours, lost[usable], price, rival, writes_usd)
    next_step = (
        "Look for something that changes the start of the prompt, drops cache markers or sends a "
        "session's turns to different replicas."
    )
    read, rival_read = _read_share(ours), _read_share(theirs)
    gist = f"reads {read:.0%} from the cache where `{best.name}` reads {rival_read:.0%}"
    yield arm.finding("cache_loss", gist, f"`{arm.name}` {words}.", next_step, **figures)


def _below_trace(arm: ArmView, *, alone: bool) -> Iterator[Finding]:
    good = arm.requests.succeeded()
    good = good.take(~np.isnan(_honest_reads(good)))
    reachable, reads = good.allowed_cache_reads, _honest_reads(good)
    short = np.where(reachable > TEMPLATE_TOKENS, LOW_SHARE_OF_ALLOWED * reachable - reads, np.nan)
    if not beyond_chance(short, good.round, PLAIN_LOSS * reachable, arm.data.run_points):
        return
    words, figures = _told(good, reachable - reads, arm.data.price)
    who = f"`{arm.name}`" if alone else f"Even the best arm, `{arm.name}`,"
    next_step = (
        "Check that the server's prefix cache is on and large enough, and that scaled prompts "
        "reach its minimum length."
    )
    code = "cache_loss" if alone else "cache_unused"
    read, allowed = _read_share(good), _allowed_share(good)
    gist = f"reads {read:.0%} from the cache where the trace allows {allowed:.0%}"
    yield arm.finding(code, gist, f"{who} {words}.", next_step, **figures)


def _told(
    requests: Requests, lost: Floats, price: Price | None, rival: str = "", writes_usd: float = 0.0
) -> tuple[str, dict[str, float | None]]:
    """Return what an arm read and what its loss costs, in words and as a finding's figures."""
    extra = None if price is None else _discount_usd(lost, requests, price) + writes_usd
    if extra is None:
        cost = "have no price here"
    elif extra <= 0:
        why = "fewer cache writes are billed" if writes_usd else "the price has no cache discount"
        cost = f"cost time only: {why}"
    else:
        cost, paid = f"cost {dollars(extra)}", requests.cost_usd.sum()
        if paid > extra:
            cost += f", which makes the bill {paid / (paid - extra):.1f} times as high"
    words = (
        f"read {_read_share(requests):.0%} of its input from the cache, where {rival}the trace "
        f"allows {_allowed_share(requests):.0%}. The {lost.sum():,.0f} lost tokens {cost}"
    )
    return words, {"lost_tokens": round(lost.sum()), "extra_cost_usd": extra}


def _discount_usd(reads: Floats, requests: Requests, price: Price) -> float:
    """Return how much less some tokens of each request cost as cache reads than as fresh input."""
    sizes, size_index = np.unique(requests.input_tokens, return_inverse=True)
    rates = (price.rates_for(int(size)) for size in sizes)
    discounts = [0 if r.cached_input is None else r.input - r.cached_input for r in rates]
    return float((reads * np.array(discounts, dtype=float)[size_index]).sum() / 1e6)


def _allowed_share(requests: Requests) -> float:
    return float(requests.cacheable_tokens.sum() / requests.planned_input_tokens.sum())


def _read_share(requests: Requests) -> float:
    return float(requests.cached_tokens.sum() / requests.input_tokens.sum())
