"""A figure with the requests behind it, and its change from one run to another."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from abreast.analysis.statistics import CONFIDENCE, Floats, half_width, median_estimate, tidy

LEAST_SHARED = 0.5  # of the smaller run's requests, for the two to be paired
MOST_BATCHES = 10


@dataclass(frozen=True)
class Series:
    """A figure, as a statistic of some columns. Their rows are requests, or else rounds."""

    ids: NDArray[Any]  # equal for the same work in another run
    rounds: Floats
    statistic: Callable[..., Any]
    columns: tuple[Floats, ...]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[Any]) -> "Series":
        """Return the same figure over some of the rows."""
        columns = tuple(column[rows] for column in self.columns)
        return Series(self.ids[rows], self.rounds[rows], self.statistic, columns)

    def known(self) -> "Series":
        """Return it without the rows that hold an unknown."""
        return self.take(~np.isnan(np.sum(self.columns, axis=0)))

    def value(self, rows: NDArray[Any] | slice = np.s_[:]) -> float:
        """Return the figure over all rows or some, or NaN if it is unknown."""
        columns = [column[rows] for column in self.columns]
        with np.errstate(divide="ignore", invalid="ignore"):
            found = float(self.statistic(*columns)) if len(columns[0]) else math.nan
        return found if math.isfinite(found) else math.nan


class Span(NamedTuple):
    """A change and its interval."""

    change: float
    low: float
    high: float

    def towards(self, sign: int) -> list[float]:
        """Return the least and the most that the figure may have moved up (1) or down (-1)."""
        return sorted([sign * self.low, sign * self.high])


class Change:
    """One figure in two runs, over the work that both did if that is most of it.

    The same seed plays the same requests, and pairing them takes the workload out of the change.
    """

    def __init__(self, first: Series | None, second: Series | None) -> None:
        paired = False
        self._spans: dict[float, Span | None] = {}
        if first and second:
            _, left, right = np.intersect1d(first.ids, second.ids, return_indices=True)
            if len(left) >= LEAST_SHARED * min(len(first), len(second)):
                first, second, paired = first.take(left), second.take(right), True
        self._sides = (first, second) if first and second else None
        # Each request's own change and round, if the figure is a median or mean of paired ones.
        self.by_request: tuple[Floats, Floats] | None = None
        if first and second and paired and first.statistic in (np.median, np.mean):
            self.by_request = second.columns[0] - first.columns[0], first.rounds
        self.rows = min(map(len, self._sides or [()]))
        self.first, self.second = (_figure(side) for side in (first, second))

    def span(self, confidence: float = CONFIDENCE) -> Span | None:
        """Return the change with its interval, if it has one.

        It is second minus first, except that a median's is the median of the requests' changes.
        """
        if confidence not in self._spans:
            found = np.array(self._span(confidence), dtype=float)
            self._spans[confidence] = None if np.isnan(found).any() else Span(*map(tidy, found))
        return self._spans[confidence]

    def _span(self, confidence: float) -> tuple[float | None, ...]:
        if not self._sides or self.first is None or self.second is None:
            return (None,)
        change = self.second - self.first
        if self._sides[0].statistic is not np.median:
            half = half_width(self._pseudovalues, confidence)
            return (None,) if half is None else (change, change - half, change + half)
        if self.by_request:
            return astuple(median_estimate(*self.by_request, confidence))
        # Two medians that have nothing in common: their margins add up as squares.
        (down, up), (later_down, later_up) = (_margins(side, confidence) for side in self._sides)
        return change, change - math.hypot(later_down, up), change + math.hypot(later_up, down)

    @functools.cached_property
    def _pseudovalues(self) -> Floats:
        """Return the jackknife's. Neighbouring rounds drift together, so many go in batches."""
        sides = self._sides or ()
        rounds = np.unique(np.concatenate([side.rounds for side in sides]))
        count, rests = min(len(rounds), MOST_BATCHES), []
        for side in sides:
            batch_of = np.searchsorted(rounds, side.rounds) * count // len(rounds)
            rests.append(np.array([side.value(batch_of != batch) for batch in range(count)]))
        pseudovalues: Floats = (count - 1) * (rests[0] - rests[1])
        return pseudovalues


def _figure(series: Series | None) -> float | None:
    value = series.value() if series else math.nan
    return None if math.isnan(value) else tidy(value)


def _margins(series: Series, confidence: float) -> tuple[float, float]:
    found = median_estimate(series.columns[0], series.rounds, confidence)
    delta, low, high = np.array(astuple(found), dtype=float)
    return delta - low, high - delta
