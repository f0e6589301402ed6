"""The range of an axis, and round numbers along it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from abreast.report.chart import Axis

_MOST_STEPS = 5
_LOG_FROM_RATIO = 30


@dataclass(frozen=True)
class Scale:
    """An axis fitted to its values. `low`, `high` and the ticks are positions."""

    axis: Axis
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    @property
    def title(self) -> str:
        """The axis's title, which owns up to a logarithm."""
        return self.axis.title + ", log scale" * self.is_log

    def position(self, value: float) -> float:
        """Return where a value lies."""
        # Names count from 1, since the line at 0 is drawn as an axis.
        return math.log10(value) if self.is_log else value + bool(self.axis.names)


def fit(axis: Axis, values: Iterable[float | None]) -> Scale:
    """Return a scale that holds all known values."""
    if axis.names:
        return Scale(axis, 0.6, len(axis.names) + 0.4, dict(enumerate(axis.names, start=1)))
    known = [value for value in values if value is not None] or [0.0]
    low, high = min(known), max(known)
    if axis.may_be_log and 0 < low * _LOG_FROM_RATIO < high:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / _MOST_STEPS))
        return Scale(axis, first, last, {n: written(axis, 10.0**n) for n in powers}, is_log=True)
    if axis.from_zero or low == high:
        low, high = min(low, 0), max(high, 0)
    high = max(high, axis.most or high)
    # Long numbers need more room between them.
    steps = _MOST_STEPS if len(written(axis, max(-low, high))) < 7 else 3
    step = _round_step((high - low) / steps or 1)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    decimals = len(written(axis, step).rstrip("%").partition(".")[2])
    ticks = {n * step: written(axis, n * step, decimals) for n in range(first, last + 1)}
    return Scale(axis, first * step, last * step, ticks)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(n * power for n in (1, 2, 2.5, 5, 10) if n * power >= least * (1 - 1e-9))


def written(axis: Axis, value: float, decimals: int | None = None) -> str:
    """Write a value of an axis: to four digits, or to as many decimals as its neighbours."""
    if axis.names:
        return axis.names[round(value)]
    size = abs(value) * (100 if axis.unit == "share" else 1)
    if decimals is None or not value:
        digits = f"{float(f'{size:.4g}'):,.9f}".rstrip("0").rstrip(".")
    else:
        digits = f"{size:,.{2 if (axis.unit, decimals) == ('dollars', 1) else decimals}f}"
    return (
        "-" * (value < 0) + "$" * (axis.unit == "dollars") + digits + "%" * (axis.unit == "share")
    )
