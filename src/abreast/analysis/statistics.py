"""Percentiles, and intervals that treat a round as the unit of chance."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from abreast.analysis.student import critical_t
from abreast.analysis.summary import Difference, Distribution

Floats = NDArray[np.float64]
Statistic = Callable[[Floats], np.floating]

CONFIDENCE = 0.95


def known(values: Floats) -> Floats:
    """Drop the unknown values."""
    return values[~np.isnan(values)]


def total(values: Floats) -> int | None:
    """Add counts up. The total is unknown if any of them is, or if there are none."""
    return None if not len(values) or np.isnan(values).any() else round(float(values.sum()))


def mean(values: Floats) -> float | None:
    """Return the mean. It is unknown if any value is, or if there are none."""
    return None if not len(values) or np.isnan(values).any() else tidy(values.mean())


def median(values: Floats) -> float | None:
    """Return the median of the known values, if there are any."""
    return percentile(known(values), 50)


def percentile(values: Floats, rank: int) -> float | None:
    """Interpolate linearly, as AgentX does, but only where the sample reaches the rank."""
    needed = 1 if rank == 50 else 100 // min(rank, 100 - rank)
    return tidy(np.percentile(values, rank)) if len(values) >= needed else None


def tidy(value: float | np.floating) -> float:
    """Round away the last digits, which differ between machines and mean nothing."""
    return float(f"{value:.9g}") + 0.0


def ratio(part: float | None, whole: float | None) -> float | None:
    """Divide, unless either side is unknown or the whole is 0."""
    return tidy(part / whole) if part is not None and whole else None


def distribution(values: Floats) -> Distribution:
    """Summarise the known values."""
    values = known(values)
    if not len(values):
        return Distribution()
    return Distribution(
        count=len(values),
        mean=tidy(values.mean()),
        p50=percentile(values, 50),
        p90=percentile(values, 90),
        p99=percentile(values, 99),
        max=tidy(values.max()),
    )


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
    return Difference(
        pairs=len(deltas),
        delta=tidy(delta),
        low=None if half is None else tidy(min(delta, per_round.mean() - half)),
        high=None if half is None else tidy(max(delta, per_round.mean() + half)),
        mean_delta=tidy(deltas.mean()),
        p90_delta=percentile(deltas, 90),
        p99_delta=percentile(deltas, 99),
    )
