"""What the figures depend on besides the records: buffering and queueing."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from abreast.analysis.arranged import Analysis, PointData
from abreast.analysis.chance import beyond_chance
from abreast.analysis.statistics import Floats, median
from abreast.analysis.summary import LedgerCheck
from abreast.analysis.table import Pairs, Requests

SHORTEST_TELLING_REPLY = 4  # tokens
SHORTEST_BLOCK_GAP_MS, CLEAR_BLOCK_GAP_MS = 5.0, 25.0
# Speculative decoding sends a few events at once, so alone it takes more than that to tell.
EVENTS_IN_A_BLOCK = 8
BASELINE_BURSTS_PER_BLOCK = 2
BUNCHED_EVENTS, BLOCK_SLACK, NEARLY_ALL = 1.5, 1.2, 0.95

SMALLEST_SLOWDOWN_MS = {"ttft_ms": 5.0, "tpot_ms": 0.5}
SLOWDOWN, PLAIN_SLOWDOWN = 1.5, 2.5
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
    if not (replies and data.route.arm.stream and _by_rule(replies)):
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


def _by_rule(replies: Requests) -> bool:
    """Tell whether the replies that came bunched all did so alike, as behind a buffer.

    A process that waits for a CPU bunches tokens too, but each reply's to another degree.
    """
    bunched = replies.take(replies.chunks / replies.bursts >= BUNCHED_EVENTS)
    # A reply's last block may be short, so its count of bursts only brackets the size of a block.
    least, most = bunched.chunks / bunched.bursts, bunched.chunks / (bunched.bursts - 1)
    least, most, needed = least / BLOCK_SLACK, most * BLOCK_SLACK, NEARLY_ALL * len(bunched)
    opened = np.searchsorted(np.sort(least), least, side="right")
    of_one_size = (opened - np.searchsorted(np.sort(most), least)).max(initial=0)
    large = (bunched.bursts == 1) | (bunched.chunks / bunched.bursts >= EVENTS_IN_A_BLOCK)
    return bool(max(of_one_size, large.sum()) >= needed)


def _squeezed_ms(pairs: Pairs) -> Floats:
    """Return how much sooner the arm's tokens were all there than the baseline's pace allows."""
    ours, at_their_pace = pairs.decode_ms()
    return at_their_pace - ours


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
        alone, in_company, rounds = _like_for_like(quiet, busy, metric)
        before, after = median(alone), median(in_company)
        if not (before and after and after > max(SLOWDOWN * before, before + smallest_ms)):
            continue
        tries = len(SMALLEST_SLOWDOWN_MS) * baseline.run_points
        if beyond_chance(np.log(in_company / alone), rounds, np.log(PLAIN_SLOWDOWN), tries):
            return Slowdown(metric, before, after, lightest.key.concurrency)
    return None


def _like_for_like(quiet: Requests, busy: Requests, metric: str) -> Floats:
    """Set each quiet request beside the busy ones of its size and round, and give that round.

    Then neither size nor a slow spell, in which requests pile up, can pass for load. Where there
    are none of its size, smaller ones stand in, which can only understate a slowdown.
    """
    busy_sizes, busy_rounds, busy_values = _sizes(busy), busy.round, getattr(busy, metric)
    if metric == "ttft_ms":  # abreast's own lateness grows with the load too
        busy_values -= np.nan_to_num(busy.clock_lag_ms)
    matched = []
    for size, round_, value in zip(_sizes(quiet), quiet.round, getattr(quiet, metric), strict=True):
        no_larger = (busy_rounds == round_) & (busy_sizes <= SIMILAR_SIZE * size).all(axis=1)
        alike = no_larger & (busy_sizes >= size / SIMILAR_SIZE).all(axis=1)
        theirs = median(busy_values[alike if alike.any() else no_larger]) or 0
        if theirs > 0 and value > 0:
            matched.append((value, theirs, round_))
    return np.array(matched).reshape(-1, 3).T


def _sizes(requests: Requests) -> Floats:
    """Return each prompt's whole length, and the part of it that is new."""
    planned = requests.planned_input_tokens
    whole = np.where(np.isnan(planned), requests.input_tokens, planned) + SIZE_SLACK_TOKENS
    return np.stack([whole, whole - np.nan_to_num(requests.cacheable_tokens)], axis=1)
