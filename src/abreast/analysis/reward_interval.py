"""The interval for a difference in reward, which takes tasks as the units of chance."""

import bisect
import math
from statistics import NormalDist

import numpy as np

from abreast.analysis.statistics import CONFIDENCE, Floats, tidy
from abreast.analysis.summary import Estimate

_CRITICAL = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_POWER = NormalDist().inv_cdf(0.8)
_HALVINGS = 40
_MOST_TASKS = 10**12


def are_whole(*values: Floats) -> bool:
    """Tell whether some rewards, or differences in reward, hold no fraction."""
    return not any((each % 1).any() for each in values)


def reward_estimate(deltas: Floats, tasks: Floats, *, whole: bool | None = None) -> Estimate:
    """Return the mean of differences in reward, and its interval. A task's repeats are one draw.

    Student's interval takes its width from the differences that were seen, so a sample of ties
    gives it none. This is a score interval: it tests each candidate mean with the variance of the
    likeliest distribution that has that mean, which may put weight on outcomes that were not seen.

    If rewards are `whole`, as by default the differences tell, such an outcome is a whole loss or
    win. With one repeat that is Tango's interval, here with half a task added for continuity.
    Fractions have no such steps, and would get an interval several times too wide. So there an
    unseen outcome is as large as the largest seen, or larger while few tasks differ.
    """
    if not len(deltas):
        return Estimate()
    _, task_of, repeats = np.unique(tasks, return_inverse=True, return_counts=True)
    means, weights = np.bincount(task_of, deltas) / repeats, repeats / repeats.max()
    largest = float(np.abs(means).max())
    reach, half_task = max(1.0, largest), 0.5 / weights.sum()
    if not (are_whole(deltas) if whole is None else whole):
        reach, half_task = largest + (reach - largest) / (1 + np.count_nonzero(means)) ** 2, 0
    low = _lowest_mean(means, weights, reach) - half_task
    high = -_lowest_mean(-means, weights, reach) + half_task
    delta = float(deltas.mean())
    low, high = min(delta, max(low, -1)), max(delta, min(high, 1))
    return Estimate(delta=tidy(delta), low=tidy(round(low, 6)), high=tidy(round(high, 6)))


def tasks_for_margin(margin: float, differing: float) -> int:
    """Return how many tasks rule out a loss of `margin` four times in five, if there is none.

    The arms differ on this share of the tasks, and each wins half of those.
    """

    def suffice(tasks: int) -> bool:
        if (room := margin - 0.5 / tasks) <= 0:  # half a task is for continuity
            return False
        # The share of losses that is likeliest if so much is really lost (Tango).
        linear, bent = differing + 2 * room, room * (1 + room)
        losses = (linear + math.sqrt(max(0, linear**2 - 4 * differing * bent))) / 4
        spread = _CRITICAL * math.sqrt(2 * losses - bent) + _POWER * math.sqrt(differing)
        return room * math.sqrt(tasks) >= spread

    return bisect.bisect_left(range(_MOST_TASKS), True, lo=1, key=suffice)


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
