"""Findings of an open loop: a route that falls behind, and a limit of ours that holds it back."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from abreast.analysis.statistics import Floats, by_round
from abreast.analysis.summary import Finding
from abreast.analysis.table import Requests
from abreast.analysis.view import ArmView, RungView
from abreast.levels import level_of

HELD_BACK = "a limit of abreast's held requests back"
GROWTH = 1.5  # a queue that grows steadily from nothing gives 2.3
NOTABLE_SHARE, LEAST_HELD_MS = 0.05, 1.0


class _Growth(NamedTuple):
    """The mean number of requests that wait for a token, in two quarters of a round."""

    second: float
    last: float


def find_growing_queue(rung: RungView) -> Iterator[Finding]:
    """Tell where requests reach a route faster than it begins to answer them."""
    growths = [_growth(arm) if arm.point.rate else None for arm in rung.arms]
    for arm, growth in zip(rung.arms, growths, strict=True):
        if not growth:
            continue
        words = (
            f"At {level_of(arm.point).words} requests reach `{arm.name}` faster than it answers: "
            f"{growth.second:,.1f} wait for their first token in the second quarter of a round, "
            f"and {growth.last:,.1f} in the last. Its latencies would rise with longer rounds."
        )
        if arm is not rung.baseline:
            whose = "too, so the upstream may be the limit" if growths[0] else "not"
            words += f" The baseline's queue does {whose}."
        yield arm.finding(
            "queue_grows",
            f"cannot keep up: its queue grows from {growth.second:,.0f} to {growth.last:,.0f} "
            "in a round",
            words,
            "Lower the `rate`, or give the route more capacity.",
            waiting_before=growth.second,
            waiting_after=growth.last,
        )


def _growth(arm: ArmView) -> _Growth | None:
    """Return how the queue grows, if it does by more than that of a route at its very limit.

    Requests count from when they left, so that a queue inside abreast is no part of it.
    """
    requests = arm.requests
    rounds = [requests.take(requests.round == number) for number in arm.data.finished]
    spans = [(each, _arriving_s(each, arm)) for each in rounds if each]
    if not (spans := [(each, span_s) for each, span_s in spans if span_s]):
        return None
    second, last = (
        float(np.mean([_waiting(each, span_s * n / 4, span_s / 4) for each, span_s in spans]))
        for n in (1, 3)
    )
    # At its limit a queue is a random walk. These are the mean and the variance of what that gains
    # between the two quarters, over so many requests.
    count = float(np.mean([(each.sent_s <= span_s).sum() for each, span_s in spans]))
    by_chance = 0.26 * math.sqrt(count) + 2 * math.sqrt(0.42 * count / len(spans))
    if last <= max(GROWTH * second, second + by_chance):
        return None
    # Requests also gather where none queues: while sessions start, or if replies are slow.
    when = np.concatenate([each.sent_s / span_s for each, span_s in spans])
    waits_s = np.concatenate([_waits_s(each) for each, _ in spans])
    never = np.concatenate([(each.cut_off == 1) & np.isnan(each.ttft_ms) for each, _ in spans])
    early, late = waits_s[when < 0.25], np.where(never, np.inf, waits_s)[(when > 0.5) & (when <= 1)]
    slows = len(early) and len(late) and np.median(late) > GROWTH * np.median(early)
    return _Growth(second, last) if slows else None


def _arriving_s(requests: Requests, arm: ArmView) -> float:
    """Return for how long a round's sessions went on starting."""
    if arm.point.coverage:  # a task's repeats are one session, but each arrives by itself
        return float(requests.due_s.max())
    return arm.data.round_s or max(by_round(requests.due_s, requests.session, np.min).values())


def _waits_s(requests: Requests) -> Floats:
    ttft_ms = requests.ttft_ms - np.nan_to_num(requests.clock_lag_ms)
    return np.where(np.isnan(ttft_ms), requests.total_ms, ttft_ms) / 1000


def _waiting(requests: Requests, from_s: float, length_s: float) -> float:
    """Return the mean number of requests that had left and had no token yet."""
    times = requests.sent_s, requests.sent_s + _waits_s(requests)
    left, answered = (each.clip(from_s, from_s + length_s) for each in times)
    return float((answered - left).sum() / length_s)


def held_ms(arm: ArmView) -> float | None:
    """Return how long limits held an open loop's requests back on average, if that matters."""
    if not ((loop := arm.point.open_loop) and arm.requests):
        return None
    mean_ms = float(arm.requests.throttled_ms.mean())
    notable_ms = max(LEAST_HELD_MS, NOTABLE_SHARE * (loop.sent_ttft_ms.mean or 0))
    return mean_ms if loop.unsent or mean_ms > notable_ms else None


def find_held_back(rung: RungView) -> Iterator[Finding]:
    """Tell where requests waited in abreast, so that the route did not get the load as planned."""
    for arm in rung.arms:
        if (mean_ms := held_ms(arm)) is None or not (loop := arm.point.open_loop):
            continue
        causes = ["the budget"]
        if limit := arm.data.route.max_in_flight:
            causes.insert(0, f"its limit of {limit:,} request{'s' * (limit > 1)} in flight")
        if arm.point.failed and not arm.data.route.arm.owned:
            causes.append("a pause that the route asked for")
        own_ms = loop.sent_ttft_ms.p50
        words = (
            f"abreast held requests to `{arm.name}` back for {mean_ms:,.0f} ms on average, for "
            f"{' or '.join(causes)}. That wait is in the arm's latencies, and is not the route's"
        )
        words += "." if own_ms is None else f": from sending, its median TTFT is {own_ms:,.1f} ms."
        words += f" {loop.unsent:,} requests that were due never left." * bool(loop.unsent)
        yield arm.finding(
            "held_back",
            f"had its requests held back {mean_ms:,.0f} ms by a limit of abreast's",
            f"{words} The route did not get {level_of(arm.point).words} as planned.",
            "Lower the `rate`, or raise the limit: `consent` on the arm, or the [budget].",
            held_mean_ms=mean_ms,
            sent_ttft_p50_ms=own_ms,
            unsent=loop.unsent,
        )
