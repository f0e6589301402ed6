"""What the figures depend on besides the records: buffering and queueing."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from abreast.analysis.arranged import Analysis, PointData
from abreast.analysis.statistics import Floats, median
from abreast.analysis.summary import LedgerCheck
from abreast.analysis.table import Pairs, Requests

SHORTEST_TELLING_REPLY = 4  # tokens
SHORTEST_BLOCK_GAP_MS, CLEAR_BLOCK_GAP_MS = 5.0, 25.0
# Speculative decoding sends a few events at once, so alone it takes more than that to tell.
EVENTS_IN_A_BLOCK = 8
BASELINE_BURSTS_PER_BLOCK = 2

SMALLEST_SLOWDOWN_MS = {"ttft_ms": 5.0, "tpot_ms": 0.5}
# The fewer quiet requests there are to go by, the plainer the slowdown must be.
SLOWDOWN, SLOWDOWN_BY_FEW = 1.5, {1: 3.0, 2: 2.0, 3: 2.0}
SIMILAR_SIZE, SIZE_SLACK_TOKENS = 1.25, 64
MOST_QUIET, MOST_BUSY = 200, 20_000


class Buffering(NamedTuple):
    """A route holds tokens back and releases them together."""

    holds: Literal["all", "most", "blocks"]  # all replies whole, most of them whole, or blocks
    replies: Requests  # those that are long enough to tell
    overhead_ms: float | None  # in TTFT, if the baseline streams the same replies
    held_ms: float | None  # the part of that which went on generating the held tokens


class Slowdown(NamedTuple):
    """A median with little load and with this rung's, for prompts of like size."""

    metric: str
    quiet_ms: float
    busy_ms: float
    quiet_concurrency: int  # the lightest rung's, which is judged by its own quiet moments


class Queueing(NamedTuple):
    """The baseline's requests slow each other down."""

    since: int  # the lightest concurrency at which they do
    slowdown: Slowdown | None  # None if only a lighter rung shows it: more load ends no queue


class RungFacts(NamedTuple):
    """What is settled about one model at one concurrency before its figures are worked out."""

    arms: list[PointData]  # the baseline first
    queueing: Queueing | None
    ledgers: list[LedgerCheck]  # of the whole run


def facts_by_rung(analysis: Analysis, ledgers: list[LedgerCheck]) -> Iterator[RungFacts]:
    """Yield the facts of each rung, in the order of `Analysis.rungs`."""
    lightest: dict[str, PointData] = {}
    queued_since: dict[str, int] = {}
    for rung in analysis.rungs():
        model, _, concurrency = rung[0].key
        reference, queueing = lightest.setdefault(model, rung[0]), None
        if (rung[0].measured.succeeded().in_flight > 1).any():
            slowdown = _slowdown(rung[0], reference)
            if slowdown or model in queued_since:
                queueing = Queueing(queued_since.setdefault(model, concurrency), slowdown)
        yield RungFacts(rung, queueing, ledgers)


def buffering_of(data: PointData, pairs: Pairs | None) -> Buffering | None:
    """Judge how an arm's tokens arrived, against the baseline's if it streams the same replies."""
    good = data.measured.succeeded()
    replies = good.take((good.visible_tokens >= SHORTEST_TELLING_REPLY) & (good.bursts >= 1))
    if not (replies and data.route.arm.stream):
        return None
    overhead_ms = held_ms = None
    if pairs:
        ttft = pairs.deltas("ttft_ms")
        overhead_ms = median(ttft)
        held_ms = median(np.clip(_squeezed_ms(pairs), 0, np.maximum(ttft, 0)))
    if (in_one_burst := (replies.bursts == 1).mean()) >= 0.5:
        return Buffering("all" if in_one_burst >= 0.9 else "most", replies, overhead_ms, held_ms)
    events_per_burst = median(replies.chunks / replies.bursts) or 0
    gap_ms = median(replies.longest_stall_ms) or 0
    in_blocks = events_per_burst >= EVENTS_IN_A_BLOCK and gap_ms >= SHORTEST_BLOCK_GAP_MS
    if in_blocks or (pairs and _coarser(pairs, held_ms or 0)):
        return Buffering("blocks", replies, overhead_ms, held_ms)
    return None


def _squeezed_ms(pairs: Pairs) -> Floats:
    """Return how much sooner the arm's tokens were all there than the baseline's pace allows."""
    ours, theirs = (side.e2e_ms - side.ttft_ms for side in (pairs.arm, pairs.baseline))
    # Replies may differ in length, so the baseline's time is stretched to the arm's.
    at_their_pace = pairs.baseline.tpot_ms * (pairs.arm.visible_tokens - 1)
    return np.where(pairs.unlike_lengths(), at_their_pace, theirs) - ours


def _coarser(pairs: Pairs, held_ms: float) -> bool:
    """Tell whether the arm's bursts are far fewer than the baseline's, because tokens waited.

    Packing several tokens into each chunk without holding the first one back is not buffering.
    """
    ours, theirs = pairs.arm, pairs.baseline
    fewer = median((ours.visible_tokens / ours.bursts) / (theirs.visible_tokens / theirs.bursts))
    if (fewer or 0) < BASELINE_BURSTS_PER_BLOCK:
        return False
    # Whole events that lay waiting for each other, a visible time apart.
    events = median((ours.chunks / ours.bursts) / (theirs.chunks / theirs.bursts)) or 0
    gap_ms = median(ours.longest_stall_ms) or 0
    if events >= BASELINE_BURSTS_PER_BLOCK and gap_ms >= CLEAR_BLOCK_GAP_MS:
        return True
    return held_ms >= max(SHORTEST_BLOCK_GAP_MS, 0.9 * (median(_squeezed_ms(pairs)) or 0))


def _slowdown(baseline: PointData, lightest: PointData) -> Slowdown | None:
    """Tell whether load slows the baseline, judged by the lightest rung or by quiet moments."""
    quiet, busy = lightest.measured.succeeded(), baseline.measured.succeeded()
    if lightest is baseline:
        typical = float(np.median(busy.in_flight))
        is_quiet = (busy.in_flight <= max(1, typical / 4)) & (typical > 1)
        quiet, busy = busy.take(is_quiet), busy.take(~is_quiet)
    quiet = quiet.take(np.s_[:: len(quiet) // MOST_QUIET + 1])
    busy = busy.take(np.s_[:: len(busy) // MOST_BUSY + 1])
    for metric, smallest_ms in SMALLEST_SLOWDOWN_MS.items():
        alone, in_company = _like_for_like(quiet, busy, metric)
        before, after = median(alone), median(in_company)
        factor = SLOWDOWN_BY_FEW.get(len(alone), SLOWDOWN)
        if before is not None and after and after > max(factor * before, before + smallest_ms):
            return Slowdown(metric, before, after, lightest.key.concurrency)
    return None


def _like_for_like(quiet: Requests, busy: Requests, metric: str) -> Floats:
    """Set each quiet request beside the busy ones of its size, so that size cannot pass for load.

    Where there are none of its size, smaller ones stand in, which can only understate a slowdown.
    """
    busy_sizes, busy_values = _sizes(busy), getattr(busy, metric)
    matched = []
    for size, value in zip(_sizes(quiet), getattr(quiet, metric), strict=True):
        no_larger = (busy_sizes <= SIMILAR_SIZE * size).all(axis=1)
        alike = no_larger & (busy_sizes >= size / SIMILAR_SIZE).all(axis=1)
        theirs = median(busy_values[alike if alike.any() else no_larger])
        if theirs is not None and not np.isnan(value):
            matched.append((value, theirs))
    return np.array(matched).reshape(-1, 2).T


def _sizes(requests: Requests) -> Floats:
    """Return each prompt's whole length, and the part of it that is new."""
    planned = requests.planned_input_tokens
    whole = np.where(np.isnan(planned), requests.input_tokens, planned) + SIZE_SLACK_TOKENS
    return np.stack([whole, whole - np.nan_to_num(requests.cacheable_tokens)], axis=1)
