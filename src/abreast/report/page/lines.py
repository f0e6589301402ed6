"""Draw series on two axes, each named where it ends."""

from collections.abc import Iterator
from typing import NamedTuple

from abreast.report.chart import Chart, Dot, Series
from abreast.report.page.canvas import (
    LINE,
    WIDTH,
    Drawing,
    Frame,
    Pen,
    Place,
    colour,
    drawing,
    room_for,
    shortened,
)
from abreast.report.page.scale import Scale, fit, written

_HEIGHT, _TOP, _BOTTOM = 260, 28, 42
_LONGEST_NAME = 112  # pixels
_APART, _ABOVE = 9, 12  # from a mark's centre to its name


class _Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "_Area") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


def _looks(chart: Chart) -> list[tuple[Series, int]]:
    """Return the series that have something to draw, each with its look."""
    numbered = enumerate(chart.series, start=1)
    return [(each, n if each.look is None else each.look) for n, each in numbered if each.dots]


def draw_lines(chart: Chart) -> Drawing:
    """Return the chart as SVG."""
    drawn = _looks(chart)
    dots = [dot for series, _ in drawn for dot in series.dots]
    x = fit(chart.x, (dot.x for dot in dots))
    y = fit(chart.y, (value for dot in dots for value in (dot.y, dot.low, dot.high)))
    names = [shortened(series.name, _LONGEST_NAME) for series, _ in drawn]
    left = max(map(room_for, y.ticks.values())) + 8
    right = room_for([*x.ticks.values()][-1]) / 2
    if chart.x.names:  # lines end at the right edge, and their names need room beyond it
        slack = 0.3 * (WIDTH - left - _LONGEST_NAME) / len(chart.x.names)
        right = max([0, *(room_for(name) + _APART - slack for name in names)])
        x = _thinned(x, WIDTH - left - right)

    written_out: set[str] = set()

    def draw(pen: Pen) -> None:
        pen.write(-left, -14, y.title, "unit")
        pen.write(pen.width / 2, pen.height + _BOTTOM - 5, x.title, "unit middle")
        labels = _Labels(pen, _Area(2, -8, pen.width + right, pen.height + 4))
        # Side by side within a named position, so that no interval hides another.
        step = min(5, 16 / len(drawn)) if chart.x.names and drawn else 0
        places = [
            _draw_series(pen, series, look, step * (index - (len(drawn) - 1) / 2))
            for index, (series, look) in enumerate(drawn)
        ]
        for (series, _), own in zip(drawn, places, strict=True):
            labels.avoid(own, joined=not chart.x.names, marked=not series.is_guide)
            for dot, (at, _) in zip(series.dots, own, strict=True):
                if dot.low is not None and dot.high is not None and not chart.x.names:
                    ends = [(at, pen.y(dot.low)), (at, pen.y(dot.high))]
                    labels.avoid(ends, joined=True, marked=True)
        for index in sorted(range(len(drawn)), key=lambda index: places[index][-1][1]):
            (series, look), own = drawn[index], places[index]
            end = _between(own[0], own[-1], 0.5) if series.is_guide else own[-1]
            if chart.x.names:  # clear of its neighbours' whiskers
                end = pen.x(series.dots[-1].x) + step * (len(drawn) - 1) / 2, end[1]
            kind = f"label {colour(look)}"
            if labels.write(end, names[index], kind, rightwards=bool(chart.x.names)):
                written_out.add(names[index])
        for (series, _), own in zip(drawn, places, strict=True):
            for dot, place in zip(series.dots, own, strict=True):
                if dot.label:
                    labels.write(place, dot.label, "tag", reach=2)

    svg = drawing(x, y, Frame(_HEIGHT, _TOP, right, _BOTTOM, left), draw, _described(chart))
    legend = [(series.name, look) for series, look in drawn if not series.is_guide]
    return Drawing(svg, [] if all(name in written_out for name, _ in legend) else legend)


def _thinned(x: Scale, width: float) -> Scale:
    """Name only as many positions as there is room for."""
    every = 1 + int(max(map(room_for, x.ticks.values())) * len(x.ticks) / width)
    return Scale(x.axis, x.low, x.high, dict([*x.ticks.items()][::every]))


def _draw_series(pen: Pen, series: Series, look: int, shift: float) -> list[Place]:
    places = [(pen.x(dot.x) + shift, pen.y(dot.y)) for dot in series.dots]
    pen.line(places, f"{'rule' if series.is_guide else 'trace'} {colour(look)}")
    for dot, (x, y) in zip(series.dots, places, strict=True):
        if dot.low is not None and dot.high is not None:
            pen.whiskers(x, pen.y(dot.low), pen.y(dot.high), look)
        if not series.is_guide:
            pen.mark(x, y, look, hollow=dot.hollow)
    return places


def _between(start: Place, end: Place, share: float) -> Place:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


class _Labels:
    """Puts each label in the nearest free place. One that finds none is left to the legend."""

    def __init__(self, pen: Pen, bounds: _Area) -> None:
        self._pen, self._bounds = pen, bounds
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
                x = {"start": area.left, "end": area.right}.get(
                    anchor, (area.left + area.right) / 2
                )
                middle = (area.top + area.bottom) / 2
                if is_far:
                    self._pen.line([at, (x, middle)], "leader")
                self._pen.write(x, middle + 4, words, f"{kind} {anchor}")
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


def _described(chart: Chart) -> str:
    def told(dot: Dot) -> str:
        return f"{written(chart.y, dot.y)} at {written(chart.x, dot.x)}"

    series = (f"{each.name}: {', '.join(map(told, each.dots))}" for each, _ in _looks(chart))
    return f"{chart.title}. {chart.y.title} by {chart.x.title}. {'; '.join(series)}."
