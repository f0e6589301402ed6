"""Totals, percentiles, and intervals that treat a round or a task as the unit of chance."""

import functools
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from statistics import NormalDist
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from abreast.analysis.summary import Difference, Distribution, Estimate

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Statistic = Callable[[Floats], np.floating]
Amount = TypeVar("Amount", int, float, Decimal)

CONFIDENCE = 0.95
_CRITICAL = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_HALVINGS, _SCORE_HALVINGS = 60, 40


def known(values: Floats) -> Floats:
    """Drop the unknown values."""
    return values[~np.isnan(values)]


def total(values: Floats) -> int | None:
    """Add counts up. The total is unknown if any of them is, or if there are none."""
    return None if not len(values) or np.isnan(values).any() else round(float(values.sum()))


def add_up(amounts: Iterable[Amount | None], start: Amount) -> Amount | None:
    """Add amounts up exactly. The sum is unknown if any of them is."""
    for amount in amounts:
        if amount is None:
            return None
        start += amount
    return start


def mean(values: Floats) -> float | None:
    """Return the mean. It is unknown if any value is, or if there are none."""
    return None if not len(values) or np.isnan(values).any() else tidy(values.mean())


def median(values: Floats) -> float | None:
    """Return the median of the known values, if there are any."""
    return percentiles(known(values), 50)[0]


def percentiles(values: Floats, *ranks: int) -> list[float | None]:
    """Interpolate linearly, as AgentX does, but only where the sample reaches the rank."""
    reached = [r for r in ranks if len(values) >= (1 if r == 50 else 100 // min(r, 100 - r))]
    found = dict(zip(reached, np.percentile(values, reached), strict=True)) if reached else {}
    return [tidy(found[rank]) if rank in found else None for rank in ranks]


def tidy(value: float | np.floating) -> float:
    """Round away the last digits, which differ between machines and mean nothing."""
    return float(f"{value:.9g}") + 0.0


def ratio(part: float | None, whole: float | None) -> float | None:
    """Divide, unless either side is unknown or the whole is 0."""
    return tidy(part / whole) if part is not None and whole else None


def distribution(values: Floats) -> Distribution:
    """Summarise the known values."""
    values = known(values)
    p50, p90, p99 = percentiles(values, 50, 90, 99)
    most = tidy(values.max()) if len(values) else None
    return Distribution(count=len(values), mean=mean(values), p50=p50, p90=p90, p99=p99, max=most)


def by_round(values: Floats, rounds: Floats, statistic: Statistic = np.median) -> dict[int, float]:
    """Return the statistic of each round that has a known value."""
    rounds, values = rounds[~np.isnan(values)], known(values)
    return {int(r): float(statistic(values[rounds == r])) for r in np.unique(rounds)}


def half_width(samples: Floats, confidence: float = CONFIDENCE) -> float | None:
    """Return half the width of Student's interval for the mean. It needs two samples."""
    if len(samples) < 2:
        return None
    critical = critical_t(len(samples) - 1, confidence)
    return float(critical * samples.std(ddof=1) / np.sqrt(len(samples)))


def difference(deltas: Floats, rounds: Floats, statistic: Statistic = np.median) -> Difference:
    """Summarise paired differences.

    Requests share their session's luck and their round's drift, so they are not independent.
    Rounds are: the interval is Student's, over each round's own statistic. It is widened, if need
    be, to hold the pooled figure, which weighs rounds by their size.
    """
    per_round = np.array(list(by_round(deltas, rounds, statistic).values()))
    deltas = known(deltas)
    if not len(deltas):
        return Difference()
    delta, half = float(statistic(deltas)), half_width(per_round)
    p90, p99 = percentiles(deltas, 90, 99)
    return Difference(
        pairs=len(deltas),
        delta=tidy(delta),
        low=None if half is None else tidy(min(delta, per_round.mean() - half)),
        high=None if half is None else tidy(max(delta, per_round.mean() + half)),
        mean_delta=tidy(deltas.mean()),
        p90_delta=p90,
        p99_delta=p99,
    )


@functools.cache
def critical_t(freedom: int, confidence: float) -> float:
    """Return the t for which Student's distribution has this much weight between -t and t.

    SciPy has it too, but would nearly double the size of an install.
    """
    low, high = 0.0, math.pi / 2
    for _ in range(_HALVINGS):
        angle = (low + high) / 2
        low, high = (angle, high) if _weight(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _weight(angle: float, freedom: int) -> float:
    """Return the weight within sqrt(freedom) * tan(angle) of 0, which is a finite series."""
    sine, cosine, odd = math.sin(angle), math.cos(angle), freedom % 2
    powers = np.arange(2 + odd, freedom - 1, 2)
    series = 1 + float(np.cumprod((powers - 1) / powers * cosine**2).sum())
    if not odd:
        return sine * series
    return (angle + (sine * cosine * series if freedom > 1 else 0)) * 2 / math.pi


def estimate(deltas: Floats, tasks: Floats) -> Estimate:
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
    for _ in range(_SCORE_HALVINGS):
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
