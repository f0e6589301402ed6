"""Write figures for people, in findings and reports alike. Unknown is a dash, never 0."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from abreast.analysis.summary import Difference, Estimate, Interval, RewardDifference

UNKNOWN = "-"

Estimated = Difference | Estimate | RewardDifference  # a `delta`, from `low` to `high`


def number(value: float | None, *, signed: bool = False, like: float | None = None) -> str:
    """Write about three significant digits, or as many decimals as `like` would get."""
    if value is None:
        return UNKNOWN
    size = abs(value if like is None else like)
    decimals = 0 if size >= 100 else 1 if size >= 3 else 2
    return f"{value:{'+' if signed else ''}z,.{decimals}f}"


def count(value: Decimal | float | None) -> str:
    """Write a whole number."""
    return UNKNOWN if value is None else f"{value:,.0f}"


def short_count(tokens: int) -> str:
    """Write an edge of a prompt size."""
    return f"{tokens // 1024}k" if tokens >= 1024 else str(tokens)


def percent(share: float | None) -> str:
    """Write a share, without rounding a few up to all or down to none."""
    if share is None:
        return UNKNOWN
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def score(reward: float | None, *, signed: bool = False) -> str:
    """Write a reward, or a difference of two."""
    return UNKNOWN if reward is None else f"{reward:{'+' if signed else ''}z.3f}"


def score_with_interval(estimate: Estimated) -> str:
    """Write a difference in reward as `+0.020 [-0.031, 0.074]`."""
    ends = "" if estimate.low is None else f" [{score(estimate.low)}, {score(estimate.high)}]"
    return score(estimate.delta, signed=True) + ends


def dollars(usd: Decimal | float | None, *, signed: bool = False) -> str:
    """Write money with at least three significant digits."""
    if usd is None:
        return UNKNOWN
    decimals = min(9, max(2, 2 - math.floor(math.log10(abs(float(usd)))))) if usd else 0
    sign = "-" if usd < 0 else "+" if signed and usd else ""
    return f"{sign}${Decimal(usd).copy_abs():,.{decimals}f}"


def duration(seconds: float) -> str:
    """Write a length of time."""
    if seconds < 99.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def span(values: Sequence[Any], write: Callable[[Any], str]) -> str:
    """Write the first and the last value as `3 to 7`, or as one if they read the same."""
    return " to ".join(dict.fromkeys([write(values[0]), write(values[-1])]))


def with_interval(difference: Estimated) -> str:
    """Write a difference as `+25.1 [24.6, 25.6]`."""
    if difference.low is None or difference.high is None:
        return number(difference.delta, signed=True)
    like = max(abs(difference.low), abs(difference.high))
    low, high = (number(end, like=like) for end in (difference.low, difference.high))
    return f"{number(difference.delta, signed=True, like=like)} [{low}, {high}]"


def within(figure: Interval, write: Callable[[float | None], str] = number) -> str:
    """Write a figure as `866 [850, 881]`."""
    ends = "" if figure.low is None else f" [{write(figure.low)}, {write(figure.high)}]"
    return write(figure.value) + ends


def dollars_with_interval(added: Estimate) -> str:
    """Write a difference in cost as `+$0.93 [$0.81, $1.05]`."""
    ends = "" if added.low is None else f" [{dollars(added.low)}, {dollars(added.high)}]"
    return dollars(added.delta, signed=True) + ends


def side_of(found: Estimated | None) -> int:
    """Return on which side of 0 an interval lies, and 0 if there is none or it holds 0."""
    if found is None or found.low is None or found.high is None:
        return 0
    return (found.low > 0) - (found.high < 0)
