"""Draw a chart as SVG: series on two axes, or named rows over one."""

import math
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from msgspec import Struct
from msgspec.structs import astuple, replace

from abreast.report.chart import Axis, Bar, Box, Chart, Dot, Interval, Row, Rows, Steps
from abreast.report.document import printable

_WIDTH = 380  # about a phone's, so that text is never shrunk by much
_LETTER, _LINE = 7.4, 15  # the room that text takes at its largest
_AXIS_HEIGHT = 42  # beneath a plot, for the ticks and the title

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
_MOST_STEPS, _MOST_DOUBLINGS = 5, 8
_RING = "m-8 0a8 8 0 1 0 16 0a8 8 0 1 0-16 0z"
_LOG_FROM_RATIO = 30
_PLOT_HEIGHT, _TOP = 190, 28
_LONGEST_NAME = 112  # pixels
_APART, _ABOVE = 9, 12  # from a mark's centre to its name
_UNITS = {"number": "{}", "share": "{}%", "dollars": "${}"}
_ANCHORS = {"start": 0, "middle": 0.5, "end": 1}
_WORDS_HEIGHT, _SHAPE_HEIGHT, _STEPS_HEIGHT, _GAP = 22, 12, 30, 4  # of a row

_Place = tuple[float, float]


class Drawing(NamedTuple):
    """An SVG element, and the name and look of each series where it does not name them all."""

    svg: str
    legend: list[tuple[str, int]]


def draw(chart: Chart | Rows) -> Drawing:
    """Return the chart as SVG."""
    return _draw_rows(chart) if isinstance(chart, Rows) else _draw_series(chart)


class _Scale(Struct, frozen=True):
    """An axis fitted to its values. On a log scale, `low` and `high` are exponents."""

    axis: Axis
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return ((math.log10(value) if self.is_log else value) - self.low) / (self.high - self.low)


def fit(axis: Axis, values: Iterable[float | None]) -> _Scale:
    """Return a scale that holds all known values."""
    if axis.names:
        return _Scale(axis, -0.4, len(axis.names) - 0.6, dict(enumerate(axis.names)))
    known = [value for value in values if value is not None] or [0.0]
    low, high = min(known), max(known)
    if axis.doubling:
        first = math.floor(math.log2(low))
        last = max(first + 1, math.ceil(math.log2(high)))
        powers = range(first, last + 1, math.ceil((last - first) / _MOST_DOUBLINGS))
        ticks = {2.0**n: _written(axis, 2**n) for n in powers}
        return _Scale(axis, math.log10(2**first), math.log10(2**last), ticks, is_log=True)
    if axis.may_be_log and 0 < low * _LOG_FROM_RATIO < high:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / _MOST_STEPS))
        ticks = {10.0**n: _written(axis, 10.0**n) for n in powers}
        axis = replace(axis, title=f"{axis.title}, log scale")
        return _Scale(axis, first, last, ticks, is_log=True)
    if axis.from_zero or low == high:
        low, high = min(low, 0), max(high, 0)
    high = max(high, axis.most or high)
    # Long numbers need more room between them.
    steps = _MOST_STEPS if len(_written(axis, max(-low, high))) < 7 else 3
    least = (high - low) / steps or 1
    power = 10.0 ** math.floor(math.log10(least))
    step = next(n * power for n in (1, 2, 2.5, 5, 10) if n * power >= least * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    decimals = len(_written(axis, step).rstrip("%").partition(".")[2])
    ticks = {n * step: _written(axis, n * step, decimals) for n in range(first, last + 1)}
    return _Scale(axis, first * step, last * step, ticks)


def _written(axis: Axis, value: float, decimals: int | None = None) -> str:
    """Write a value of an axis: to four digits, or to as many decimals as its neighbours."""
    if axis.names:
        return axis.names[round(value)]
    size = abs(value) * (100 if axis.unit == "share" else 1)
    if decimals is None or not value:
        digits = f"{float(f'{size:.4g}'):,.9f}".rstrip("0").rstrip(".")
    else:
        digits = f"{size:,.{2 if (axis.unit, decimals) == ('dollars', 1) else decimals}f}"
    return "-" * (value < 0) + _UNITS[axis.unit].format(digits)


class _Canvas:
    """A plot with its horizontal axis. Places are in pixels from the plot's top left corner."""

    def __init__(self, x: _Scale, height: float, top: float, left: float, right: float) -> None:
        self._scale, self.width, self.height = x, _WIDTH - left - right, height
        view = f"{-left:.1f} {-top} {_WIDTH} {top + height + _AXIS_HEIGHT}"
        self._svg = Element("svg", viewBox=view, role="img")
        self._shapes, self._words = SubElement(self._svg, "g"), SubElement(self._svg, "g")
        for value, words in x.ticks.items():
            at, is_zero = self.x(value), value == 0 and not x.axis.names
            self.line([(at, 0), (at, height)], "zero" if is_zero else "grid")
            self.write(at, height + _LINE, words, "tick middle")
        self.write(self.width / 2, height + _AXIS_HEIGHT - 5, x.axis.title, "unit middle")

    def x(self, value: float) -> float:
        """Return how far right a value lies."""
        return self.width * self._scale.share(value)

    def line(self, places: list[_Place], kind: str, then: str = "") -> None:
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


def _room_for(words: str) -> float:
    """Return the width that text may take."""
    return _LETTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in printable(words))


def _shortened(words: str, room: float) -> str:
    """Cut the middle out of a name that is too wide, since names often differ at their ends."""
    words = short = printable(words)
    kept = min(len(words), max(5, int(room / _LETTER)))
    while _room_for(short) > room and kept > 4:
        kept -= 1
        short = f"{words[: kept - kept // 2]}…{words[-(kept // 2) :]}"
    return short


def _draw_series(chart: Chart) -> Drawing:
    drawn = [series for series in chart.series if series.dots]
    dots = [dot for series in drawn for dot in series.dots]
    x = fit(chart.x, (dot.x for dot in dots))
    y = fit(chart.y, (value for dot in dots for value in (dot.y, dot.low, dot.high)))
    names = [_shortened(series.name, _LONGEST_NAME) for series in drawn]
    left = max(map(_room_for, y.ticks.values())) + 8
    right, step = _room_for([*x.ticks.values()][-1]) / 2, 0.0
    if by_name := bool(chart.x.names):
        # Lines end at the right edge, and their names need room beyond it.
        slack = 0.3 * (_WIDTH - left - _LONGEST_NAME) / len(x.ticks)
        right = max([0, *(_room_for(name) + _APART - slack for name in names)])
        every = 1 + int(max(map(_room_for, chart.x.names)) * len(x.ticks) / (_WIDTH - left - right))
        x = replace(x, ticks=dict([*x.ticks.items()][::every]))  # as many as there is room for
        step = min(5, 16 / len(drawn))  # side by side, so that no interval hides another
    canvas = _Canvas(x, _PLOT_HEIGHT, _TOP, left, right)

    def down(value: float) -> float:
        return canvas.height * (1 - y.share(value))

    canvas.write(-left, -14, y.axis.title, "unit")
    for value, words in y.ticks.items():
        canvas.line([(0, down(value)), (canvas.width, down(value))], "grid" if value else "zero")
        canvas.write(-5, down(value) + 3.5, words, "tick end")
    labels = _Labels(canvas, _Area(2, -8, canvas.width + right, canvas.height + 4))
    ends, tags, spread = [], [], step * (len(drawn) - 1) / 2
    for index, series in enumerate(drawn):
        look = colour(series.look)
        places = [(canvas.x(dot.x) + step * index - spread, down(dot.y)) for dot in series.dots]
        canvas.line(places, f"{'rule' if series.is_guide else 'trace'} {look}")
        labels.avoid(places, joined=not by_name, marked=not series.is_guide)
        for dot, place in zip(series.dots, places, strict=True):
            if dot.low is not None and dot.high is not None:
                whiskers = [(place[0], down(dot.low)), (place[0], down(dot.high))]
                caps = [(at + side, end) for at, end in whiskers for side in (0, -3, 3, 0)]
                canvas.line(caps, f"whiskers {look}")
                labels.avoid(whiskers, joined=not by_name, marked=not by_name)
            if not series.is_guide:
                canvas.mark(*place, series.look, hollow=dot.hollow)
            if dot.ringed:
                canvas.line([place], f"whiskers {look}", _RING)
            if dot.label:
                tags.append((place, dot.label))
        end = _between(places[0], places[-1], 0.5) if series.is_guide else places[-1]
        # Clear of its neighbours' whiskers.
        ends.append((end[0] + 2 * spread - step * index, end[1]))
    named = set()
    if any(dot.ringed for dot in dots):  # an answer's label comes before the names
        for place, tag in tags:
            labels.write(place, tag, "name", reach=5)
        tags = []
    for end, name, series in sorted(zip(ends, names, drawn, strict=True), key=lambda e: e[0][1]):
        if labels.write(end, name, f"label {colour(series.look)}", rightwards=by_name):
            named.add(name)
    for place, tag in tags:
        labels.write(place, tag, "tag", reach=2)
    legend = [(series.name, series.look) for series in drawn if not series.is_guide]
    return Drawing(canvas.svg(_description(chart)), [] if named >= dict(legend).keys() else legend)


def _description(chart: Chart) -> str:
    def told(dot: Dot) -> str:
        return f"{_written(chart.y, dot.y)} at {_written(chart.x, dot.x)}"

    series = (f"{s.name}: {', '.join(map(told, s.dots))}" for s in chart.series if s.dots)
    return f"{chart.title}. {chart.y.title} by {chart.x.title}. {'; '.join(series)}."


class _Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "_Area") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


def _between(start: _Place, end: _Place, share: float) -> _Place:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


class _Labels:
    """Puts each label in the nearest free place. One that finds none is left to the legend."""

    def __init__(self, canvas: _Canvas, bounds: _Area) -> None:
        self._canvas, self._bounds = canvas, bounds
        self._taken: list[_Area] = []

    def avoid(self, places: list[_Place], *, joined: bool, marked: bool) -> None:
        self._taken += [_Area(x - 5, y - 5, x + 5, y + 5) for x, y in places if marked]
        for start, end in zip(places, places[1:] if joined else [], strict=False):
            steps = 1 + int(max(abs(end[0] - start[0]), abs(end[1] - start[1])) / 12)
            along = (_between(start, end, step / steps) for step in range(1, steps))
            self._taken += [_Area(x, y, x + 1, y + 1) for x, y in along]

    def write(
        self, at: _Place, words: str, kind: str, *, reach: int = 12, rightwards: bool = False
    ) -> bool:
        """Try the areas inside the bounds, the nearest first: beside a mark, above or below."""
        (x, y), width, bounds = at, _room_for(words), self._bounds
        for shift in sorted(range(-reach * 8, reach * 8 + 1, 4), key=lambda n: (abs(n), -n)):
            top, bottom = y + shift - _LINE / 2 + 1, y + shift + _LINE / 2 - 1
            if top < bounds.top or bottom > bounds.bottom:
                continue
            lefts = {"start": x + _APART, "end": x - _APART - width}
            if abs(shift) == _ABOVE:
                lefts = {"middle": x - width / 2} | lefts
            for anchor, left in lefts.items():
                area = _Area(left, top, left + width, bottom)
                fits = bounds.left <= area.left and area.right <= bounds.right
                allowed = anchor == "start" if rightwards else fits
                if allowed and not any(map(area.meets, self._taken)):
                    self._taken.append(area)
                    place = left + _ANCHORS[anchor] * (area.right - left), (top + bottom) / 2
                    if abs(shift) > _LINE / 2 + 1 and anchor != "middle":
                        self._canvas.line([at, place], "leader")
                    self._canvas.write(place[0], place[1] + 4, words, f"{kind} {anchor}")
                    return True
        return False


def _draw_rows(chart: Rows) -> Drawing:
    """Put each name and figure above its shape, so that the chart fits a phone."""
    x = fit(chart.x, [*(chart.band or ()), *(v for row in chart.rows for v in _values(row))])
    has_steps = any(isinstance(row.shape, Steps) for row in chart.rows)
    height = _STEPS_HEIGHT if has_steps else _SHAPE_HEIGHT
    pitch = _WORDS_HEIGHT + height + _GAP
    first, *_, last = x.ticks.values()
    left, right = (max(6, _room_for(tick) / 2) for tick in (first, last))
    canvas = _Canvas(x, pitch * len(chart.rows), 0, left, right)
    for index, row in enumerate(chart.rows):
        top = index * pitch + _WORDS_HEIGHT
        canvas.box(-1, canvas.width + 1, top - _WORDS_HEIGHT - 1, top - 3, "blank")  # no grid here
        if chart.band:
            start, end = map(canvas.x, chart.band)
            canvas.box(start, end, top - 3, top + height + _GAP - 1, "band")
        if chart.x.most and row.shape:  # so that a share of none differs from an unknown one
            canvas.box(canvas.x(0), canvas.x(chart.x.most), top, top + height, "whole")
        name = _shortened(row.name, _WIDTH - _room_for(row.words) - 8)
        canvas.write(-left, top - 7, name, "name")
        canvas.write(canvas.width + right, top - 7, row.words, "figure end")
        _draw_shape(canvas, row, top, top + height)
    rows = "; ".join(f"{row.name}: {row.words}" for row in chart.rows)
    return Drawing(canvas.svg(f"{chart.title}. {rows}."), [])


def _values(row: Row) -> list[float | None]:
    match row.shape:
        case Interval(value, low, high):
            return [value, low, high]
        case Steps(times):
            return [*times]
        case Bar() | Box():
            return [*astuple(row.shape)]
    return []


def _draw_shape(canvas: _Canvas, row: Row, top: float, bottom: float) -> None:
    x, middle, look = canvas.x, (top + bottom) / 2, colour(row.look)
    match row.shape:
        case Interval(value, low, high, hollow):
            canvas.line([(x(0), middle), (x(value), middle)], f"stem {look}")
            if low is not None and high is not None:
                canvas.box(x(low), x(high), top + 2, bottom - 2, f"span {look}")
            canvas.mark(x(value), middle, row.look, hollow=hollow)
        case Bar(value, expected):
            canvas.box(x(0), x(value), top, bottom, f"bar {look}")
            if expected is not None:
                canvas.box(x(0), x(expected), top - 1, bottom + 1, "expected")
        case Box(p10, p25, p50, p75, p90, p99):
            if p10 is not None and p90 is not None:
                canvas.line([(x(p10), middle), (x(p90), middle)], f"whiskers {look}")
            if p25 is not None and p75 is not None:
                canvas.box(x(p25), x(p75), top, bottom, f"bar {look}")
            if p99 is not None:
                canvas.mark(x(p99), middle, row.look, hollow=True)
            canvas.line([(x(p50), top - 2), (x(p50), bottom + 2)], "median")
        case Steps(times):
            rise, start = (bottom - top) / len(times), (x(0), bottom)
            stairs = [(x(t), bottom - rise * n) for i, t in enumerate(times) for n in (i, i + 1)]
            canvas.line([*stairs, (stairs[-1][0], bottom)], f"area {look}", "z")
            canvas.line([start, *stairs], f"stairs {look}")
