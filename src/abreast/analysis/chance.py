"""The evidence that a finding needs where chance alone could have given its size."""

import math
from statistics import NormalDist

import numpy as np

from abreast.analysis.statistics import Floats, by_round, mean_estimate

RISK = 0.005  # of a false alarm from one finder, in a whole run
MOST_ROUNDS = 0.75


def beyond_chance(
    harms: Floats, rounds: Floats, plain: Floats | float, tries: int, risk: float = RISK
) -> bool:
    """Tell whether the requests' harms, which chance would put on both sides of 0, are real.

    They must add up to more than they would if each one's sign were a coin's. Since a round's
    requests share its luck, they must also stand out among the rounds, or be `plain` in size and
    show in most of them. A run too small for that convinces only if the harm is plain in every
    request. A run's `tries` share the risk.
    """
    is_known, risk = ~np.isnan(harms), risk / tries
    harms, rounds, over_plain = harms[is_known], rounds[is_known], (harms - plain)[is_known]
    if len(harms) > 1 and (over_plain >= 0).all():
        return True
    if harms.sum() <= NormalDist().inv_cdf(1 - risk) * math.sqrt(harms @ harms):
        return False
    harmed = np.array([*by_round(harms, rounds, np.sum).values()]) > 0
    if over_plain.sum() >= 0 and harmed.mean() >= MOST_ROUNDS:
        return True
    return (mean_estimate(harms, rounds, 1 - 2 * risk).low or 0) > 0
