"""Draw named rows over one axis. Each name and figure stands above its shape, so a phone fits."""

from dataclasses import astuple

from abreast.report.chart import Axis, Bar, Box, Interval, Row, Rows, Steps
from abreast.report.page.canvas import (
    WIDTH,
    Drawing,
    Frame,
    Pen,
    colour,
    drawing,
    room_for,
    shortened,
)
from abreast.report.page.scale import Scale, fit

_WORDS_HEIGHT, _SHAPE_HEIGHT, _STEPS_HEIGHT, _GAP = 22, 12, 30, 4
_AXIS_HEIGHT = 40


def draw_rows(chart: Rows) -> Drawing:
    """Return the chart as SVG."""
    x = fit(chart.x, [*(chart.band or ()), *(v for row in chart.rows for v in _values(row))])
    has_steps = any(isinstance(row.shape, Steps) for row in chart.rows)
    shape_height = _STEPS_HEIGHT if has_steps else _SHAPE_HEIGHT
    pitch = _WORDS_HEIGHT + shape_height + _GAP
    first, *_, last = x.ticks.values()
    left, right = (max(6, room_for(tick) / 2) for tick in (first, last))

    def draw(pen: Pen) -> None:
        for index, row in enumerate(chart.rows):
            top = index * pitch + _WORDS_HEIGHT
            pen.box(-1, pen.width + 1, top - _WORDS_HEIGHT - 1, top - 3, "blank")  # no guides here
            if chart.band:
                start, end = map(pen.x, chart.band)
                pen.box(start, end, top - 3, top + shape_height + _GAP - 1, "band")
            if chart.x.most and row.shape:  # so that a share of none differs from an unknown one
                pen.box(pen.x(0), pen.x(chart.x.most), top, top + shape_height, "whole")
            name = shortened(row.name, WIDTH - room_for(row.words) - 8)
            pen.write(-left, top - 7, name, "name")
            pen.write(pen.width + right, top - 7, row.words, "figure end")
            _draw_shape(pen, row, top, top + shape_height)
        pen.write(pen.width / 2, pen.height + _AXIS_HEIGHT - 5, x.title, "unit middle")

    frame = Frame(pitch * len(chart.rows) + _AXIS_HEIGHT, 0, right, _AXIS_HEIGHT, left)
    rows = "; ".join(f"{row.name}: {row.words}" for row in chart.rows)
    no_axis = Scale(Axis(""), 0, 1, {})
    return Drawing(drawing(x, no_axis, frame, draw, f"{chart.title}. {rows}."), [])


def _values(row: Row) -> list[float | None]:
    match row.shape:
        case Interval(value, low, high):
            return [value, low, high]
        case Steps(times):
            return [*times]
        case Bar() | Box():
            return [*astuple(row.shape)]
    return []


def _draw_shape(pen: Pen, row: Row, top: float, bottom: float) -> None:
    middle, look = (top + bottom) / 2, colour(row.look)
    match row.shape:
        case Interval(value, low, high, hollow):
            pen.line([(pen.x(0), middle), (pen.x(value), middle)], f"stem {look}")
            if low is not None and high is not None:
                pen.box(pen.x(low), pen.x(high), top + 2, bottom - 2, f"span {look}")
            pen.mark(pen.x(value), middle, row.look, hollow=hollow)
        case Bar(value, expected):
            pen.box(pen.x(0), pen.x(value), top, bottom, f"bar {look}")
            if expected is not None:
                pen.box(pen.x(0), pen.x(expected), top - 1, bottom + 1, "expected")
        case Box(p10, p25, p50, p75, p90, p99):
            if p10 is not None and p90 is not None:
                pen.line([(pen.x(p10), middle), (pen.x(p90), middle)], f"whiskers {look}")
            if p25 is not None and p75 is not None:
                pen.box(pen.x(p25), pen.x(p75), top, bottom, f"bar {look}")
            if p99 is not None:
                pen.mark(pen.x(p99), middle, row.look, hollow=True)
            pen.line([(pen.x(p50), top - 2), (pen.x(p50), bottom + 2)], "median")
        case Steps(times):
            rise, start = (bottom - top) / len(times), (pen.x(0), bottom)
            stairs = [
                (pen.x(time), bottom - rise * (index + step))
                for index, time in enumerate(times)
                for step in (0, 1)
            ]
            pen.line([*stairs, (stairs[-1][0], bottom)], f"area {look}", closed=True)
            pen.line([start, *stairs], f"stairs {look}")
