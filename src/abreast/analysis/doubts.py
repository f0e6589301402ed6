"""Disbelieve what a route's replies say, where other evidence shows it to be false."""

import itertools

import numpy as np

from abreast.analysis.endings import HIDDEN_FAILURE, hidden_failures
from abreast.analysis.point_data import PointData
from abreast.analysis.usage import miscounted

_MANY = 0.1  # of an arm's replies


def doubt(rung: list[PointData], *, own_words: bool) -> None:
    """Take out of each arm's columns what its other replies, or another arm's, show to be false."""
    for data, other in itertools.permutations(rung, 2):
        if hidden := hidden_failures(data.measured, other.measured):
            hidden.overwrite(ok=0, tpot_ms=np.nan, e2e_ms=np.nan, reward=np.nan)
            data.errors[HIDDEN_FAILURE] += len(hidden)
            words = f"such replies end badly on {other.key.arm}"
            data.error_examples[HIDDEN_FAILURE] = words
            data.hidden |= dict.fromkeys(hidden.identities().tolist(), words)
    for data in rung:
        data.miscounted = miscounted(data.measured, rung[0].measured, own_words=own_words)
        if data.miscounted:
            data.measured.overwrite(cost_usd=np.nan, cached_tokens=np.nan)
            data.tally.disbelieve()
        # Shorter reasoning in its other replies would go unseen, and lower their TPOT.
        data.omits_reasoning = data.notes["uncounted_reasoning"] > _MANY * len(data.measured)
        if data.omits_reasoning:
            data.measured.overwrite(tpot_ms=np.nan)
