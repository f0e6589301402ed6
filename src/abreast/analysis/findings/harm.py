"""Findings about harm that a median first token does not show.

Each is large enough to matter and beyond chance, and says in `worse_by` how much it adds to the
bill or to the time of a whole reply, as a share of the baseline's.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from abreast.analysis.chance import beyond_chance
from abreast.analysis.hop import tapped_hop
from abreast.analysis.metrics import figure_at
from abreast.analysis.numbers import dollars, percent
from abreast.analysis.ratios import bills
from abreast.analysis.statistics import Floats, known, mean, median
from abreast.analysis.summary import Finding
from abreast.analysis.table import Pairs
from abreast.analysis.view import ArmView, RungView
from abreast.levels import level_of


class Size(NamedTuple):
    """How large a harm has to be to matter, and to be plain."""

    least: float
    plain: float


SHARE_OF_REQUESTS, EXTRA_COST = Size(0.01, 0.03), Size(0.05, 0.25)
DECODE_FACTOR, LEAST_DECODE_MS = Size(1.25, 2.0), 10.0
# A delay is felt from so many ms and from this share of the baseline's median.
FELT_MS, FELT_SHARE = 50.0, 0.1
NOISE_WIDTHS = 3
MOST_TELLING = 4  # a larger factor is no more evidence, and would drown the other pairs
# Higher than other findings': a missed harm misleads, and few harms reach their size by chance.
RISK = 0.03


def find_more_failures(rung: RungView) -> Iterator[Finding]:
    """Tell where an arm fails requests that the baseline answers."""
    for arm in rung.arms:
        if arm.pairs is None:
            continue
        theirs, ours = arm.pairs.sent
        if not _holds(1.0 * theirs.answered - ours.answered, ours.round, SHARE_OF_REQUESTS, arm):
            continue
        share, usual = 1 - ours.answered.mean(), 1 - theirs.answered.mean()
        kind = next(iter(arm.point.errors), None)
        yield arm.finding(
            "more_failures",
            f"fails {percent(share)} of requests, against {percent(usual)}",
            f"`{arm.name}` failed, or answered with nothing, {(~ours.answered).sum():,} of the "
            f"{len(ours):,} requests that both were sent, and `{rung.baseline.name}` "
            f"{(~theirs.answered).sum():,}.{f' Its commonest error is `{kind}`.' if kind else ''} "
            "No latency holds them, so the arm looks faster than it is.",
            "Read the route's log at those requests, and check its timeouts and rate limits.",
            share=share,
            baseline_share=usual,
        )


def find_higher_cost(rung: RungView) -> Iterator[Finding]:
    """Tell where the same requests cost more on an arm."""
    for arm in rung.arms:
        ratio = arm.comparison.cost_ratio if arm.comparison else None
        if not (arm.pairs and ratio and ratio.value):
            continue
        ours = bills(arm.point, arm.pairs.arm)
        theirs = bills(rung.baseline.point, arm.pairs.baseline)
        if not _holds((ours - theirs) / theirs.mean(), arm.pairs.arm.round, EXTRA_COST, arm):
            continue
        ends = "" if ratio.low is None else f" (95% interval {ratio.low:.2f} to {ratio.high:.2f})"
        extra = ratio.value - 1
        yield arm.finding(
            "costs_more",
            f"costs {ratio.value:.1f} times as much" if extra >= 0.5 else f"costs {extra:.0%} more",
            f"The same {len(ours):,} requests cost {dollars(ours.sum())} on `{arm.name}` and "
            f"{dollars(theirs.sum())} on `{rung.baseline.name}`: {ratio.value:.2f} times as "
            f"much{ends}.",
            "Compare the arms' cache reads, token counts, prices and the models that answered.",
            factor=ratio.value,
            worse_by=extra,
        )


def find_slow_replies(rung: RungView) -> Iterator[Finding]:
    """Tell where an arm's tokens come more slowly, and where it delays some requests by much."""
    for arm in rung.arms:
        if not (pairs := arm.pairs):
            continue
        both = arm, rung.baseline
        # A first token that waits for the others is late by the length of its reply.
        streams = all(each.data.route.arm.stream and not each.buffering for each in both)
        if decode := _slower_decode(arm, pairs, rung) if streams else None:
            yield decode
        minority = _slow_minority(arm, pairs, rung, "ttft_ms") if streams else None
        if not (minority or decode):
            minority = _slow_minority(arm, pairs, rung, "e2e_ms")
        if minority:
            yield minority


def _slower_decode(arm: ArmView, pairs: Pairs, rung: RungView) -> Finding | None:
    ours, theirs = pairs.decode_ms()
    # Tokens that merely began sooner are no slower.
    added = np.where(theirs > 0, ours - theirs + np.minimum(0, pairs.deltas("ttft_ms")), np.nan)
    factors = 1 + added / theirs
    factor, added_ms = median(factors) or 0, median(added) or 0
    if factor < DECODE_FACTOR.least or added_ms < LEAST_DECODE_MS:
        return None
    slower = np.log(np.clip(factors, 1 / MOST_TELLING, MOST_TELLING))
    if not _holds(slower, pairs.arm.round, Size(0, math.log(DECODE_FACTOR.plain)), arm):
        return None
    return arm.finding(
        "slower_decode",
        f"takes {factor:.1f} times as long to stream a reply",
        f"From its first token to its last, a typical reply takes {factor:.1f} times as long on "
        f"`{arm.name}` as on `{rung.baseline.name}`, which is {added_ms:,.0f} ms more, over "
        f"{len(known(factors)):,} pairs.",
        "Look for work that the route does on every chunk, such as logging or a guardrail, and "
        "check that the same model and host answer.",
        factor=factor,
        added_ms=added_ms,
        worse_by=_share_of_reply(known(added).mean(), pairs),
    )


def _slow_minority(arm: ArmView, pairs: Pairs, rung: RungView, metric: str) -> Finding | None:
    """The upstream's noise falls on both sides of the median, and a route's delays on one."""
    deltas = pairs.deltas(metric)
    if (usual := median(deltas)) is None:
        return None
    beyond = deltas - usual
    noise_ms = -np.percentile(known(beyond), 16)  # a standard deviation, from the fast side
    far_ms = max(_felt_ms(pairs, metric), NOISE_WIDTHS * noise_ms)
    sides = np.sign(beyond) * (np.abs(beyond) > far_ms)
    if not _holds(sides, pairs.arm.round, SHARE_OF_REQUESTS, arm):
        return None
    share, delay_ms = known(sides).mean(), float(np.median(deltas[sides > 0]))
    what = "first tokens" if metric == "ttft_ms" else "whole replies"
    return arm.finding(
        "slow_minority",
        f"delays {percent(share)} of {what} by about {delay_ms:,.0f} ms",
        f"On `{arm.name}`, {(sides > 0).sum():,} of {len(known(sides)):,} {what} came over "
        f"{far_ms:,.0f} ms later than its median overhead of {usual:+,.1f} ms explains, and "
        f"{(sides < 0).sum():,} as much sooner. A typical late one took {delay_ms:,.0f} ms longer "
        f"than on `{rung.baseline.name}`.",
        "See whether the overhead grows with the prompt. If not, look for retries, new "
        "connections, a slow replica or pauses of the route's process.",
        share=share,
        delay_ms=delay_ms,
        worse_by=_share_of_reply(share * delay_ms, pairs),
    )


def find_harm_under_load(rung: RungView) -> Iterator[Finding]:
    """Tell where an arm adds far more to the first token than it does at the lightest rung."""
    for arm, light in zip(rung.arms, rung.lightest.arms, strict=True) if rung.lightest else ():
        # The upstream's queue can give back all that an arm's own queue takes, but not in its hop.
        is_tapped = all(each.comparison and tapped_hop(each.comparison) for each in (arm, light))
        metrics = ["hop_ttft_ms"] * is_tapped + ["ttft_ms"]
        if found := next(filter(None, (_worse_under_load(arm, light, m) for m in metrics)), None):
            yield found


def _worse_under_load(arm: ArmView, light: ArmView, metric: str) -> Finding | None:
    before_ms, now_ms = (figure_at(each.comparison, f"{metric}.delta") for each in (light, arm))
    if not (arm.pairs and arm.comparison) or before_ms is None or now_ms is None:
        return None
    bound_ms = 2 * max(before_ms, 0) + _felt_ms(arm.pairs, metric)
    over = np.clip(arm.pairs.deltas(metric) / bound_ms - 1, -1, 1)
    if not (now_ms > bound_ms and _holds(over, arm.pairs.arm.round, Size(0, plain=0.75), arm)):
        return None
    few, many = level_of(light.point), level_of(arm.point)
    what = "first token" if metric == "ttft_ms" else "first token in the hop alone"
    return arm.finding(
        "worse_under_load",
        f"grows worse with load: {before_ms:+,.0f} ms at {few.words}, {now_ms:+,.0f} at {many}",
        f"`{arm.name}` adds {now_ms:,.0f} ms to the {what} at {many.words}, "
        f"against {before_ms:,.1f} ms at {few}. `{arm.comparison.baseline}` carried the same "
        "load, so the wait is the route's doing.",
        "Watch the route's CPU and queues at this load, and give it more workers.",
        light_ms=before_ms,
        loaded_ms=now_ms,
        worse_by=_share_of_reply(now_ms, arm.pairs),
    )


def _holds(harms: Floats, rounds: Floats, size: Size, arm: ArmView) -> bool:
    """Tell whether the mean harm to a pair is large enough to matter, and no accident."""
    is_large = (mean(known(harms)) or 0) > size.least
    return is_large and beyond_chance(harms, rounds, size.plain, arm.data.run_points, RISK)


def _share_of_reply(ms: float, pairs: Pairs) -> float | None:
    whole = known(pairs.baseline.e2e_ms)
    return float(ms / whole.mean()) if whole.any() else None


def _felt_ms(pairs: Pairs, metric: str) -> float:
    return max(FELT_MS, FELT_SHARE * (median(getattr(pairs.baseline, metric)) or 0))
