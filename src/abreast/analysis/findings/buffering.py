"""`buffering`: a route holds tokens back and releases them together."""

import numpy as np

from abreast.analysis.findings.wording import finding, stall_hint
from abreast.analysis.pairing import Pairs
from abreast.analysis.statistics import Floats, difference, median
from abreast.analysis.summary import Finding
from abreast.analysis.table import PointData, Requests

SHORTEST_TELLING_REPLY = 4  # tokens
SHORTEST_BLOCK_GAP_MS, CLEAR_BLOCK_GAP_MS = 5.0, 25.0
# Speculative decoding sends a few events at once, so alone it takes more than that to tell.
EVENTS_IN_A_BLOCK = 8
BASELINE_BURSTS_PER_BLOCK = 2

_NEXT_STEP = (
    "Turn response buffering and compression off for event streams "
    "(in nginx: proxy_buffering off; gzip off)."
)


def find_buffering(
    point: PointData, pairs: Pairs | None, *, baseline_buffers: bool
) -> Finding | None:
    """Judge how a point's tokens arrived, against the baseline's where there is one."""
    replies = point.measured.succeeded()
    replies = replies.take(_long_enough(replies))
    if not len(replies):
        return None
    in_one_burst = int((replies.bursts == 1).sum())
    bursts_seen = f"{in_one_burst:,} of {len(replies):,} replies arrived in one burst"
    overhead_ms, held_ms = _held_back(pairs) if pairs else (None, None)
    if in_one_burst >= 0.9 * len(replies):
        how = f"holds back the whole body: {bursts_seen}"
    elif in_one_burst >= 0.5 * len(replies):
        how = f"holds back most replies whole, perhaps until a block is full: {bursts_seen}"
    elif _in_blocks(replies) or _coarser(pairs):
        how = (
            f"releases replies in blocks: a typical one of {median(_tokens(replies)):,.0f} tokens "
            f"arrived in {median(replies.bursts):,.0f} bursts"
        )
    else:
        return None
    message = f"`{point.key.arm}` {how}."
    if baseline_buffers:
        message += " The baseline does too, so this may be the upstream's doing and not the hop's."
    elif pairs and overhead_ms is not None and held_ms and overhead_ms > 0:
        low = difference(pairs.deltas("ttft_ms"), pairs.arm.round).low
        doubt = "" if low is None or low > 0 else ", which is itself within the noise"
        message += (
            f" That explains {held_ms:,.1f} ms of its {overhead_ms:,.1f} ms TTFT overhead{doubt}."
        )
    return finding(
        "buffering",
        point.key,
        f"{message} Its TPOT is undefined.",
        _NEXT_STEP + stall_hint(median(replies.ttft_ms)),
        one_burst_share=in_one_burst / len(replies),
        ttft_overhead_ms=overhead_ms,
        explained_ms=held_ms,
    )


def _tokens(replies: Requests) -> Floats:
    visible = replies.output_tokens - replies.hidden_tokens
    return np.where(np.isnan(visible), replies.chunks, visible)


def _long_enough(replies: Requests) -> np.typing.NDArray[np.bool_]:
    return (_tokens(replies) >= SHORTEST_TELLING_REPLY) & (replies.bursts >= 1)


def _held_back(pairs: Pairs) -> tuple[float | None, float | None]:
    """Return the TTFT overhead, and the part of it that was spent on generating held tokens."""
    ttft = pairs.deltas("ttft_ms")
    return median(ttft), median(np.clip(_squeezed_ms(pairs), 0, np.maximum(ttft, 0)))


def _squeezed_ms(pairs: Pairs) -> Floats:
    """Return how much sooner the arm's tokens were all there than the baseline's pace allows."""
    ours, theirs = (side.e2e_ms - side.ttft_ms for side in (pairs.arm, pairs.baseline))
    # Replies may differ in length, so the baseline's time is stretched to the arm's.
    at_their_pace = pairs.baseline.tpot_ms * (_tokens(pairs.arm) - 1)
    return np.where(pairs.unlike_lengths(), at_their_pace, theirs) - ours


def _in_blocks(replies: Requests) -> bool:
    events_per_burst = median(replies.chunks / replies.bursts) or 0
    gap_ms = median(replies.longest_stall_ms) or 0
    return events_per_burst >= EVENTS_IN_A_BLOCK and gap_ms >= SHORTEST_BLOCK_GAP_MS


def _coarser(pairs: Pairs | None) -> bool:
    """Tell whether the arm's bursts are far fewer than the baseline's, because tokens waited.

    Packing several tokens into each chunk without holding the first one back is not buffering.
    """
    if not pairs:
        return False
    ours, theirs = pairs.arm, pairs.baseline
    fewer = median((_tokens(ours) / ours.bursts) / (_tokens(theirs) / theirs.bursts)) or 0
    if fewer < BASELINE_BURSTS_PER_BLOCK:
        return False
    # Whole events that lay waiting for each other, a visible time apart.
    events = median((ours.chunks / ours.bursts) / (theirs.chunks / theirs.bursts)) or 0
    gap_ms = median(ours.longest_stall_ms) or 0
    if events >= BASELINE_BURSTS_PER_BLOCK and gap_ms >= CLEAR_BLOCK_GAP_MS:
        return True
    squeezed_ms = median(_squeezed_ms(pairs)) or 0
    _, held_ms = _held_back(pairs)
    enough_ms = max(SHORTEST_BLOCK_GAP_MS, 0.9 * squeezed_ms)
    return (held_ms or 0) >= enough_ms
