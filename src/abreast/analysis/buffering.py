"""Does a route hold tokens back? It is settled before the figures, since it voids TPOT."""

from typing import Literal, NamedTuple

import numpy as np

from abreast.analysis.point_data import PointData
from abreast.analysis.statistics import Floats, median
from abreast.analysis.table import Pairs, Requests

SHORTEST_TELLING_REPLY = 4  # tokens
SHORTEST_BLOCK_GAP_MS, CLEAR_BLOCK_GAP_MS = 5.0, 25.0
# Speculative decoding sends a few events at once, so alone it takes more than that to tell.
EVENTS_IN_A_BLOCK = 8
BASELINE_BURSTS_PER_BLOCK = 2
BUNCHED_EVENTS, BLOCK_SLACK, NEARLY_ALL = 1.5, 1.2, 0.95


class Buffering(NamedTuple):
    """A route holds tokens back and releases them together."""

    holds: Literal["all", "most", "blocks"]  # all replies whole, most of them whole, or blocks
    replies: Requests  # those that are long enough to tell
    overhead_ms: float | None  # in TTFT, if the baseline streams the same replies
    held_ms: float | None  # the part of that which went on generating the held tokens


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
