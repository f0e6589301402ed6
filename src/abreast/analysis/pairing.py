"""Match each request with its twin on the baseline, and compare the twins."""

import itertools
from dataclasses import dataclass

import numpy as np

from abreast.analysis.statistics import Floats, difference
from abreast.analysis.summary import Comparison, Difference, PromptSize
from abreast.analysis.table import PointData, Requests

PROMPT_SIZE_EDGES = (0, 256, 1024, 4096, 16384, 65536, 262144, None)
LENGTH_TOLERANCE = 0.05


@dataclass(frozen=True)
class Pairs:
    """Requests that succeeded on both arms, row by row, and counts of those that did not."""

    baseline: Requests
    arm: Requests
    failed: int
    unmatched: int

    def __len__(self) -> int:
        return len(self.arm)

    def deltas(self, metric: str) -> Floats:
        """Return arm minus baseline for each pair, or NaN where that says nothing about the hop."""
        deltas: Floats = getattr(self.arm, metric) - getattr(self.baseline, metric)
        if metric in ("e2e_ms", "hop_e2e_ms"):
            # A route that cuts replies short has not become faster, unless they are graded too.
            deltas[self.unlike_lengths() & np.isnan(self.arm.reward)] = np.nan
        return deltas

    def unlike_lengths(self) -> np.typing.NDArray[np.bool_]:
        """Tell where the replies differ in length. Without both counts, chunks have to tell."""
        ours, theirs = self.arm, self.baseline
        return np.where(
            np.isnan(ours.output_tokens + theirs.output_tokens),
            lengths_differ(ours.chunks, theirs.chunks),
            lengths_differ(ours.output_tokens, theirs.output_tokens),
        )


def lengths_differ(actual: Floats, expected: Floats) -> np.typing.NDArray[np.bool_]:
    """Tell where two known token counts are further apart than rounding explains."""
    return np.abs(actual - expected) > np.maximum(1, LENGTH_TOLERANCE * expected)


def pair(baseline: Requests, arm: Requests) -> Pairs:
    """Pair by round, session, stream and turn."""
    _, left, right = np.intersect1d(baseline.identities(), arm.identities(), return_indices=True)
    both_ok = _answered(baseline)[left] & _answered(arm)[right]
    return Pairs(
        baseline=baseline.take(left[both_ok]),
        arm=arm.take(right[both_ok]),
        failed=int((~both_ok).sum()),
        unmatched=len(baseline) + len(arm) - 2 * len(left),
    )


def _answered(requests: Requests) -> np.typing.NDArray[np.bool_]:
    """A reply without a token or a reward has nothing to compare, however properly it ended."""
    return ~np.isnan(np.where(requests.ok == 1, np.fmax(requests.ttft_ms, requests.reward), np.nan))


def compare(
    baseline: PointData, arm: PointData, pairs: Pairs, *, no_tpot: bool, saturated: bool
) -> Comparison:
    """Summarise a pairing. With `no_tpot`, one side's pace of tokens cannot be trusted."""
    rounds, sizes = pairs.arm.round, pairs.arm.planned_input_tokens
    ttft, e2e = pairs.deltas("ttft_ms"), pairs.deltas("e2e_ms")
    by_prompt_size = [
        PromptSize(
            from_tokens=low,
            to_tokens=high,
            ttft_ms=difference(ttft[inside], rounds[inside]),
            e2e_ms=difference(e2e[inside], rounds[inside]),
        )
        for low, high in itertools.pairwise(PROMPT_SIZE_EDGES)
        if low is not None and (inside := (sizes >= low) & (sizes < (high or np.inf))).any()
    ]
    # Subtracting a bound, or from one, would invent a difference in cost.
    comparable_cost = not (baseline.tally.cost_is_upper_bound or arm.tally.cost_is_upper_bound)
    return Comparison(
        model=arm.key.model,
        arm=arm.key.arm,
        baseline=baseline.key.arm,
        concurrency=arm.key.concurrency,
        pairs=len(pairs),
        failed_pairs=pairs.failed,
        unmatched=pairs.unmatched,
        upstream_saturated=saturated,
        ttft_ms=difference(ttft, rounds),
        tpot_ms=Difference() if no_tpot else difference(pairs.deltas("tpot_ms"), rounds),
        e2e_ms=difference(e2e, rounds),
        cost_usd=(
            difference(pairs.deltas("cost_usd"), rounds, np.mean)
            if comparable_cost
            else Difference()
        ),
        by_prompt_size=by_prompt_size,
        hop_ttft_ms=_hop_alone(pairs, "hop_ttft_ms"),
        hop_e2e_ms=_hop_alone(pairs, "hop_e2e_ms"),
    )


def _hop_alone(pairs: Pairs, metric: str) -> Difference | None:
    found = difference(pairs.deltas(metric), pairs.arm.round)
    return found if found.pairs else None
