"""The hop alone: a comparison's differences without the upstream's own time.

That time is in the columns `upstream_ttft_ms` and `upstream_e2e_ms`. They hold the model server's
word, unless the run has a tap: then `tapped.py` has put the tap's times there.
"""

import math

import numpy as np
from msgspec.structs import replace

from abreast.analysis.statistics import Floats, by_round, difference, median, median_estimate
from abreast.analysis.summary import Comparison, Difference, Estimate
from abreast.analysis.table import Pairs

PER_TOKENS = 100_000
LEAST_SPREAD_TOKENS = 10_000  # a slope over less says little about prompts ten times as far apart


def with_hop(comparison: Comparison, pairs: Pairs, *, tapped: bool) -> Comparison:
    """Return a comparison with those figures of the hop that both arms' requests allow."""

    def known(metric: str) -> Difference | None:
        found = difference(pairs.deltas(metric), pairs.arm.round)
        return found if found.pairs else None

    ttft, e2e = known("hop_ttft_ms"), known("hop_e2e_ms")
    if not (ttft or e2e):
        return comparison
    return replace(
        comparison,
        hop_source="tap" if tapped else "server",
        hop_ttft_ms=ttft,
        hop_e2e_ms=e2e,
        hop_in_ms=known("hop_in_ms"),
        hop_back_ms=known("hop_back_ms"),
        hop_ms_per_100k_tokens=_growth(pairs),
    )


def tapped_hop(comparison: Comparison) -> Difference | None:
    """Return the hop to the first token if the tap gave it: then no upstream's queue is inside."""
    return comparison.hop_ttft_ms if comparison.hop_source == "tap" else None


def _growth(pairs: Pairs) -> Estimate | None:
    """Return the median slope of the hop against the prompt's size, by Theil's short method.

    Each of a round's smaller prompts is set against one of its larger ones, so no pair counts
    twice, and what a whole round shares cancels. One session's prompts are too alike for that,
    and then rounds are taken two at a time.
    """
    deltas, sizes = pairs.deltas("hop_ttft_ms"), pairs.arm.planned_input_tokens
    is_known = ~np.isnan(deltas + sizes)
    deltas, sizes, rounds = deltas[is_known], sizes[is_known], pairs.arm.round[is_known]
    for units in (rounds, _in_twos(sizes, rounds)):
        small, large = _halves(sizes, units)
        spreads = sizes[large] - sizes[small]
        if (median(spreads) or 0) >= LEAST_SPREAD_TOKENS:
            slopes = np.where(spreads > 0, (deltas[large] - deltas[small]) / spreads, np.nan)
            return median_estimate(PER_TOKENS * slopes, units[small])
    return None


def _in_twos(sizes: Floats, rounds: Floats) -> Floats:
    """Give one number to the nth round of the smaller half, by prompt size, and of the larger."""
    typical = by_round(sizes, rounds)
    ranks = {round_: rank for rank, round_ in enumerate(sorted(typical, key=typical.__getitem__))}
    return np.array([ranks[int(round_)] % math.ceil(len(ranks) / 2) for round_ in rounds], float)


def _halves(sizes: Floats, rounds: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of each round's smaller half, and of its larger half, both ascending."""
    order = np.lexsort((sizes, rounds))
    _, starts, counts = np.unique(rounds[order], return_index=True, return_counts=True)
    ranks, totals = np.arange(len(order)) - np.repeat(starts, counts), np.repeat(counts, counts)
    return order[ranks < totals // 2], order[ranks >= totals - totals // 2]
