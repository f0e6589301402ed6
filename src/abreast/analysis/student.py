"""Student's t distribution."""

import functools
import math

import numpy as np

_HALVINGS = 60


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
