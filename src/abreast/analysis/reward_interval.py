"""The interval for a difference in reward, which takes tasks as the units of chance."""

from statistics import NormalDist

import numpy as np

from abreast.analysis.statistics import CONFIDENCE, Floats, tidy
from abreast.analysis.summary import Estimate

_CRITICAL = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_HALVINGS = 40


def reward_estimate(deltas: Floats, tasks: Floats) -> Estimate:
    """Return the mean of differences in reward, and its interval. A task's repeats are one draw.

    Student's interval takes its width from the differences that were seen, so a sample of ties
    gives it none. This is a score interval: it tests each candidate mean with the variance of the
    likeliest distribution that has that mean, which may put weight on outcomes that were not seen.
    With one repeat that is Tango's interval, here with half a task added for continuity.
    """
    if not len(deltas):
        return Estimate()
    _, task_of, repeats = np.unique(tasks, return_inverse=True, return_counts=True)
    means, weights = np.bincount(task_of, deltas) / repeats, repeats / repeats.max()
    reach, half_task = max(1.0, float(np.abs(means).max())), 0.5 / weights.sum()
    low = _lowest_mean(means, weights, reach) - half_task
    high = -_lowest_mean(-means, weights, reach) + half_task
    delta = float(deltas.mean())
    low, high = min(delta, max(low, -1)), max(delta, min(high, 1))
    return Estimate(delta=tidy(delta), low=tidy(round(low, 6)), high=tidy(round(high, 6)))


def _lowest_mean(values: Floats, weights: Floats, reach: float) -> float:
    """Return the least mean that the test does not reject, for values no lower than `-reach`."""
    rejected, accepted = -reach, float(np.average(values, weights=weights))
    for _ in range(_HALVINGS):
        middle = (rejected + accepted) / 2
        is_rejected = _is_rejected(weights * (values - middle), furthest_below=reach + middle)
        rejected, accepted = (middle, accepted) if is_rejected else (rejected, middle)
    return accepted


def _is_rejected(excesses: Floats, furthest_below: float) -> bool:
    # The likeliest distribution weighs each draw by 1 / (1 + tilt * excess), and the squared score
    # is its tilt times the total excess. So it suffices to ask whether its tilt passes this one.
    if (total := float(excesses.sum())) <= 0:
        return False
    tilt = _CRITICAL**2 / total
    return tilt * furthest_below < 1 and float((excesses / (1 + tilt * excesses)).sum()) >= 0
