"""An SVG element to draw a chart on, and its scales. All styling is the page's."""

import math
import unicodedata
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from msgspec import Struct

from abreast.report.document import Axis, printable

WIDTH = 380  # about a phone's, so that text is never shrunk by much
LETTER, LINE = 7.4, 15  # the room that text takes at its largest
AXIS_HEIGHT = 42  # beneath a plot, for the ticks and the title

# A circle, a square, a triangle, a diamond, and two more triangles, each around its centre.
_SHAPES = (
    "m-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0z",
    "m-3.8-3.8h7.6v7.6h-7.6z",
    "m0-5.2l5 8.8h-10z",
    "m0-5.4l5.4 5.4l-5.4 5.4l-5.4-5.4z",
    "m0 5.2l5-8.8h-10z",
    "m5.2 0l-8.8 5v-10z",
)
_COLOURS = 7  # the baseline's grey and six more; the style sheet has them
_MOST_STEPS = 5
_LOG_FROM_RATIO = 30

Place = tuple[float, float]


class Scale(Struct, frozen=True):
    """An axis fitted to its values. On a log scale, `low` and `high` are exponents."""

    axis: Axis
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    @property
    def title(self) -> str:
        """The axis's title, which says if the scale is logarithmic."""
        return self.axis.title + ", log scale" * self.is_log

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return ((math.log10(value) if self.is_log else value) - self.low) / (self.high - self.low)


def fit(axis: Axis, values: Iterable[float | None]) -> Scale:
    """Return a scale that holds all known values."""
    if axis.names:
        return Scale(axis, -0.4, len(axis.names) - 0.6, dict(enumerate(axis.names)))
    known = [value for value in values if value is not None] or [0.0]
    low, high = min(known), max(known)
    if axis.may_be_log and 0 < low * _LOG_FROM_RATIO < high:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / _MOST_STEPS))
        ticks = {10.0**n: written(axis, 10.0**n) for n in powers}
        return Scale(axis, first, last, ticks, is_log=True)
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


class Canvas:
    """A plot with its horizontal axis. Places are in pixels from the plot's top left corner."""

    def __init__(self, x: Scale, height: float, top: float, left: float, right: float) -> None:
        self._scale, self.width, self.height = x, WIDTH - left - right, height
        view = f"{-left:.1f} {-top} {WIDTH} {top + height + AXIS_HEIGHT}"
        self._svg = Element("svg", viewBox=view, role="img")
        self._shapes, self._words = SubElement(self._svg, "g"), SubElement(self._svg, "g")
        for value, words in x.ticks.items():
            at, is_zero = self.x(value), value == 0 and not x.axis.names
            self.line([(at, 0), (at, height)], "zero" if is_zero else "grid")
            self.write(at, height + LINE, words, "tick middle")
        self.write(self.width / 2, height + AXIS_HEIGHT - 5, x.title, "unit middle")

    def x(self, value: float) -> float:
        """Return how far right a value lies."""
        return self.width * self._scale.share(value)

    def line(self, places: list[Place], kind: str, then: str = "") -> None:
        """Join places, and go on with path commands. `kind` names classes of the style sheet."""
        path = "L".join(f"{x:.1f} {y:.1f}" for x, y in places)
        SubElement(self._shapes, "path", {"class": kind}, d=f"M{path}{then}")

    def box(self, left: float, right: float, top: float, bottom: float, kind: str) -> None:
        """Draw a rectangle."""
        self.line([(left, top), (right, top), (right, bottom), (left, bottom)], kind, "z")

    def mark(self, x: float, y: float, look: int, *, hollow: bool = False) -> None:
        """Draw a series' own shape."""
        self.line([(x, y)], f"dot {colour(look)}{' hollow' * hollow}", shape(look))

    def write(self, x: float, y: float, words: str, kind: str) -> None:
        """Write on a baseline, above all shapes."""
        text = SubElement(self._words, "text", {"class": kind}, x=f"{x:.1f}", y=f"{y:.1f}")
        text.text = printable(words)

    def svg(self, description: str) -> str:
        """Return the element, with a description for screen readers."""
        self._svg.set("aria-label", printable(description))
        return tostring(self._svg, encoding="unicode")


def colour(look: int) -> str:
    """Return the class that gives a series its colour and dashes. Only a baseline is grey."""
    return f"look{look and 1 + (look - 1) % (_COLOURS - 1)}"


def shape(look: int) -> str:
    """Return a series' mark. When the colours come round again, they get other shapes."""
    return _SHAPES[(look + look // _COLOURS) % len(_SHAPES)]


def room_for(words: str) -> float:
    """Return the width that text may take."""
    return LETTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in printable(words))


def shortened(words: str, room: float) -> str:
    """Cut the middle out of a name that is too wide, since names often differ at their ends."""
    words = short = printable(words)
    kept = min(len(words), max(5, int(room / LETTER)))
    while room_for(short) > room and kept > 4:
        kept -= 1
        short = f"{words[: kept - kept // 2]}…{words[-(kept // 2) :]}"
    return short
