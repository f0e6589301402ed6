"""Charts as plain data. An unknown figure has no place in one: leave it out, or say so in words."""

from typing import Literal

from msgspec import Struct


class Axis(Struct, frozen=True):
    """A scale, whose title holds its unit. With `names`, a position is an index into them."""

    title: str
    names: tuple[str, ...] = ()
    unit: Literal["number", "share", "dollars"] = "number"
    from_zero: bool = True
    may_be_log: bool = False  # where the values are positive and lie far apart
    doubling: bool = False  # each tick is twice the one before, for counts from 1
    most: float | None = None  # such as all of a share; the axis reaches it


class Dot(Struct, frozen=True):
    """A point, with an interval around `y`. A hollow one is qualified in the caption."""

    x: float
    y: float
    low: float | None = None
    high: float | None = None
    hollow: bool = False
    label: str = ""
    ringed: bool = False  # it is the answer


class Series(Struct, frozen=True):
    """Dots that are joined by a line. `look` chooses colour, shape and dashes together."""

    name: str
    dots: list[Dot]
    look: int = 1  # 0 is a baseline's grey
    is_guide: bool = False  # a line to judge the others by, which has no marks


class Chart(Struct, frozen=True):
    """Series on two axes."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]
    caption: str = ""
    subtitle: str = ""


class Interval(Struct, frozen=True):
    """An estimate, with its interval where it has one."""

    value: float
    low: float | None = None
    high: float | None = None
    hollow: bool = False


class Bar(Struct, frozen=True):
    """An amount, inside an outline of the amount that was expected."""

    value: float
    expected: float | None = None


class Box(Struct, frozen=True):
    """A distribution, by those of its percentiles that the sample supports."""

    p10: float | None
    p25: float | None
    p50: float
    p75: float | None
    p90: float | None
    p99: float | None


class Steps(Struct, frozen=True):
    """A count that rises by one at each of these times."""

    times: list[float]


Shape = Interval | Bar | Box | Steps


class Row(Struct, frozen=True):
    """A name, its figure in words, and the same as a shape unless it is unknown."""

    name: str
    words: str
    shape: Shape | None
    look: int = 1


class Rows(Struct, frozen=True):
    """Named rows over one axis. `band` shades a range of it."""

    title: str
    x: Axis
    rows: list[Row]
    caption: str = ""
    subtitle: str = ""
    band: tuple[float, float] | None = None


AnyChart = Chart | Rows
