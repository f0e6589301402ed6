"""Charts as plain data. An unknown figure has no place in one: leave it out, or say so in words."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Axis:
    """A scale, whose title holds its unit. With `names`, a position is an index into them."""

    title: str
    names: tuple[str, ...] = ()
    unit: Literal["number", "share", "dollars"] = "number"
    from_zero: bool = True
    may_be_log: bool = False  # where the values are positive and lie far apart
    most: float | None = None  # such as all of a share; the axis reaches it


@dataclass(frozen=True)
class Dot:
    """A point, with an interval around `y`. A hollow one is qualified in the caption."""

    x: float
    y: float
    low: float | None = None
    high: float | None = None
    hollow: bool = False
    label: str = ""


@dataclass(frozen=True)
class Series:
    """Dots that are joined by a line. `look` chooses colour, shape and dashes together."""

    name: str
    dots: list[Dot]
    look: int = 1  # 0 is a baseline's grey
    is_guide: bool = False  # a line to judge the others by, which has no marks


@dataclass(frozen=True)
class Chart:
    """Series on two axes."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]
    caption: str = ""
    subtitle: str = ""


@dataclass(frozen=True)
class Interval:
    """An estimate, with its interval where it has one."""

    value: float
    low: float | None = None
    high: float | None = None
    hollow: bool = False


@dataclass(frozen=True)
class Bar:
    """An amount, inside an outline of the amount that was expected."""

    value: float
    expected: float | None = None


@dataclass(frozen=True)
class Box:
    """A distribution, by those of its percentiles that the sample supports."""

    p10: float | None
    p25: float | None
    p50: float
    p75: float | None
    p90: float | None
    p99: float | None


@dataclass(frozen=True)
class Steps:
    """A count that rises by one at each of these times."""

    times: list[float]


@dataclass(frozen=True)
class Row:
    """A name, its figure in words, and the same as a shape unless it is unknown."""

    name: str
    words: str
    shape: Interval | Bar | Box | Steps | None
    look: int = 1


@dataclass(frozen=True)
class Rows:
    """Named rows over one axis. `band` shades a range of it."""

    title: str
    x: Axis
    rows: list[Row]
    caption: str = ""
    subtitle: str = ""
    band: tuple[float, float] | None = None


@dataclass(frozen=True)
class Charts:
    """Charts side by side. Only the HTML page draws them."""

    charts: list[Chart | Rows]
