"""Draw a chart as SVG: series on two axes, or named rows over one."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import astuple, replace

from abreast.report.canvas import (
    LINE,
    WIDTH,
    Canvas,
    Place,
    colour,
    fit,
    room_for,
    shortened,
    written,
)
from abreast.report.document import Bar, Box, Chart, Dot, Interval, Row, Rows, Steps

_PLOT_HEIGHT, _TOP = 190, 28
_LONGEST_NAME = 112  # pixels
_APART, _ABOVE = 9, 12  # from a mark's centre to its name
_ANCHORS = {"start": 0, "middle": 0.5, "end": 1}
_WORDS_HEIGHT, _SHAPE_HEIGHT, _STEPS_HEIGHT, _GAP = 22, 12, 30, 4  # of a row


class Drawing(NamedTuple):
    """An SVG element, and the name and look of each series where it does not name them all."""

    svg: str
    legend: list[tuple[str, int]]


def draw(chart: Chart | Rows) -> Drawing:
    """Return the chart as SVG."""
    return _draw_rows(chart) if isinstance(chart, Rows) else _draw_series(chart)


def _draw_series(chart: Chart) -> Drawing:
    drawn = [series for series in chart.series if series.dots]
    dots = [dot for series in drawn for dot in series.dots]
    x = fit(chart.x, (dot.x for dot in dots))
    y = fit(chart.y, (value for dot in dots for value in (dot.y, dot.low, dot.high)))
    names = [shortened(series.name, _LONGEST_NAME) for series in drawn]
    left = max(map(room_for, y.ticks.values())) + 8
    right, step = room_for([*x.ticks.values()][-1]) / 2, 0.0
    if by_name := bool(chart.x.names):
        # Lines end at the right edge, and their names need room beyond it.
        slack = 0.3 * (WIDTH - left - _LONGEST_NAME) / len(x.ticks)
        right = max([0, *(room_for(name) + _APART - slack for name in names)])
        every = 1 + int(max(map(room_for, chart.x.names)) * len(x.ticks) / (WIDTH - left - right))
        x = replace(x, ticks=dict([*x.ticks.items()][::every]))  # as many as there is room for
        step = min(5, 16 / len(drawn))  # side by side, so that no interval hides another
    canvas = Canvas(x, _PLOT_HEIGHT, _TOP, left, right)

    def down(value: float) -> float:
        return canvas.height * (1 - y.share(value))

    canvas.write(-left, -14, y.title, "unit")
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
            if dot.label:
                tags.append((place, dot.label))
        end = _between(places[0], places[-1], 0.5) if series.is_guide else places[-1]
        # Clear of its neighbours' whiskers.
        ends.append((end[0] + 2 * spread - step * index, end[1]))
    named = set()
    for end, name, series in sorted(zip(ends, names, drawn, strict=True), key=lambda e: e[0][1]):
        if labels.write(end, name, f"label {colour(series.look)}", rightwards=by_name):
            named.add(name)
    for place, tag in tags:
        labels.write(place, tag, "tag", reach=2)
    legend = [(series.name, series.look) for series in drawn if not series.is_guide]
    return Drawing(canvas.svg(_description(chart)), [] if named >= dict(legend).keys() else legend)


def _description(chart: Chart) -> str:
    def told(dot: Dot) -> str:
        return f"{written(chart.y, dot.y)} at {written(chart.x, dot.x)}"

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


def _between(start: Place, end: Place, share: float) -> Place:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


class _Labels:
    """Puts each label in the nearest free place. One that finds none is left to the legend."""

    def __init__(self, canvas: Canvas, bounds: _Area) -> None:
        self._canvas, self._bounds = canvas, bounds
        self._taken: list[_Area] = []

    def avoid(self, places: list[Place], *, joined: bool, marked: bool) -> None:
        self._taken += [_Area(x - 5, y - 5, x + 5, y + 5) for x, y in places if marked]
        for start, end in zip(places, places[1:] if joined else [], strict=False):
            steps = 1 + int(max(abs(end[0] - start[0]), abs(end[1] - start[1])) / 12)
            along = (_between(start, end, step / steps) for step in range(1, steps))
            self._taken += [_Area(x, y, x + 1, y + 1) for x, y in along]

    def write(
        self, at: Place, words: str, kind: str, *, reach: int = 12, rightwards: bool = False
    ) -> bool:
        for area, anchor, is_far in self._places(at, room_for(words), reach, rightwards):
            if not any(map(area.meets, self._taken)):
                self._taken.append(area)
                x = area.left + _ANCHORS[anchor] * (area.right - area.left)
                middle = (area.top + area.bottom) / 2
                if is_far:
                    self._canvas.line([at, (x, middle)], "leader")
                self._canvas.write(x, middle + 4, words, f"{kind} {anchor}")
                return True
        return False

    def _places(
        self, at: Place, width: float, reach: int, rightwards: bool
    ) -> Iterator[tuple[_Area, str, bool]]:
        """Yield the areas inside the bounds, the nearest first: beside a mark, above or below."""
        (x, y), bounds = at, self._bounds
        for shift in sorted(range(-reach * 8, reach * 8 + 1, 4), key=lambda n: (abs(n), -n)):
            top, bottom = y + shift - LINE / 2 + 1, y + shift + LINE / 2 - 1
            if top < bounds.top or bottom > bounds.bottom:
                continue
            lefts = {"start": x + _APART, "end": x - _APART - width}
            if abs(shift) == _ABOVE:
                lefts = {"middle": x - width / 2} | lefts
            for anchor, left in lefts.items():
                fits = bounds.left <= left and left + width <= bounds.right
                if (anchor == "start") if rightwards else fits:
                    is_far = abs(shift) > LINE / 2 + 1 and anchor != "middle"
                    yield _Area(left, top, left + width, bottom), anchor, is_far


def _draw_rows(chart: Rows) -> Drawing:
    """Put each name and figure above its shape, so that the chart fits a phone."""
    x = fit(chart.x, [*(chart.band or ()), *(v for row in chart.rows for v in _values(row))])
    has_steps = any(isinstance(row.shape, Steps) for row in chart.rows)
    height = _STEPS_HEIGHT if has_steps else _SHAPE_HEIGHT
    pitch = _WORDS_HEIGHT + height + _GAP
    first, *_, last = x.ticks.values()
    left, right = (max(6, room_for(tick) / 2) for tick in (first, last))
    canvas = Canvas(x, pitch * len(chart.rows), 0, left, right)
    for index, row in enumerate(chart.rows):
        top = index * pitch + _WORDS_HEIGHT
        canvas.box(-1, canvas.width + 1, top - _WORDS_HEIGHT - 1, top - 3, "blank")  # no grid here
        if chart.band:
            start, end = map(canvas.x, chart.band)
            canvas.box(start, end, top - 3, top + height + _GAP - 1, "band")
        if chart.x.most and row.shape:  # so that a share of none differs from an unknown one
            canvas.box(canvas.x(0), canvas.x(chart.x.most), top, top + height, "whole")
        canvas.write(-left, top - 7, shortened(row.name, WIDTH - room_for(row.words) - 8), "name")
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


def _draw_shape(canvas: Canvas, row: Row, top: float, bottom: float) -> None:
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
