"""A pygal chart to draw on, whose SVG has no script, no style and nothing that varies."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal  # type: ignore[import-untyped]
from pygal.view import Box, Margin  # type: ignore[import-untyped]
from rich.cells import cell_len, set_cell_size

from abreast.report.document import printable
from abreast.report.page.scale import Scale

WIDTH = 380  # about a phone's, so that text is never shrunk by much
LETTER, LINE = 7.4, 15  # the room that text takes at its largest

# A circle, a square, a triangle, a diamond, and two more triangles, each around its centre.
SHAPES = (
    "m-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0z",
    "m-3.8-3.8h7.6v7.6h-7.6z",
    "m0-5.2l5 8.8h-10z",
    "m0-5.4l5.4 5.4l-5.4 5.4l-5.4-5.4z",
    "m0 5.2l5-8.8h-10z",
    "m5.2 0l-8.8 5v-10z",
)
_COLOURS = 7  # the baseline's grey and six more; the style sheet has them
_KEPT_TAGS = ("g", "path", "text")
_KEPT_ATTRIBUTES = ("class", "d", "transform", "x", "y")
_FRACTION = re.compile(r"-?\d+\.\d+(e-\d+)?")

Place = tuple[float, float]


class Frame(NamedTuple):
    """A drawing's height, and the margins around its plot."""

    height: float
    top: float
    right: float
    bottom: float
    left: float


class Drawing(NamedTuple):
    """An SVG element, and the name and look of each series where it does not name them all."""

    svg: str
    legend: list[tuple[str, int]]


class Pen:
    """Draws inside a plot. Places are in pixels from its top left corner."""

    def __init__(self, graph: Any, x: Scale, y: Scale) -> None:
        self._svg, self._view, self._x, self._y = graph.svg, graph.view, x, y
        self._shapes, self._words = graph.nodes["overlay"], graph.nodes["text_overlay"]
        self.width: float = graph.view.width
        self.height: float = graph.view.height

    def x(self, value: float) -> float:
        """Return how far right a value lies."""
        return float(self._view.x(self._x.position(value)))

    def y(self, value: float) -> float:
        """Return how far down a value lies."""
        return float(self._view.y(self._y.position(value)))

    def line(self, places: list[Place], kind: str, *, closed: bool = False) -> None:
        """Join places. `kind` names classes of the style sheet."""
        self._svg.line(self._shapes, places, close=closed, class_=kind)

    def box(self, left: float, right: float, top: float, bottom: float, kind: str) -> None:
        """Draw a rectangle."""
        self.line([(left, top), (right, top), (right, bottom), (left, bottom)], kind, closed=True)

    def whiskers(self, x: float, low: float, high: float, look: int) -> None:
        """Draw an upright interval."""
        group = self._svg.node(self._shapes, class_=f"whiskers {colour(look)}")
        self._svg.confidence_interval(group, x, low, high, width=3)

    def mark(self, x: float, y: float, look: int, *, hollow: bool = False) -> None:
        """Draw a series' own shape."""
        kind = f"dot {colour(look)}{' hollow' * hollow}"
        self._svg.node(self._shapes, "path", d=f"M{x:f} {y:f}{shape(look)}", class_=kind)

    def write(self, x: float, y: float, words: str, kind: str) -> None:
        """Write on a baseline."""
        self._svg.node(self._words, "text", x=x, y=y, class_=kind).text = printable(words)


def colour(look: int) -> str:
    """Return the class that gives a series its colour and dashes. Only a baseline is grey."""
    return f"look{look and 1 + (look - 1) % (_COLOURS - 1)}"


def shape(look: int) -> str:
    """Return a series' mark. When the colours come round again, they get other shapes."""
    return SHAPES[(look + look // _COLOURS) % len(SHAPES)]


def room_for(words: str) -> float:
    """Return the width that text may take."""
    return cell_len(printable(words)) * LETTER


def shortened(words: str, room: float) -> str:
    """Cut the middle out of a name that is too wide, since names often differ at their ends."""
    words, cells = printable(words), max(5, int(room / LETTER + 1e-6))
    if cell_len(words) <= cells:
        return words
    tail = (cells - 1) // 2
    return f"{set_cell_size(words, cells - 1 - tail)}…{set_cell_size(words[::-1], tail)[::-1]}"


class _Canvas(pygal.XY):  # type: ignore[misc]
    """pygal draws the axes and projects. Its own marks have one shape and no given interval."""

    def __init__(self, x: Scale, y: Scale, frame: Frame, draw: Callable[[Pen], None]) -> None:
        super().__init__(width=WIDTH, height=frame.height, truncate_label=-1)
        self._scales, self._frame, self._draw_with = (x, y), frame, draw

    def _draw(self) -> None:
        x, y = self._scales
        self._x_labels, self._y_labels = (
            [(printable(words), at) for at, words in scale.ticks.items()] for scale in (x, y)
        )
        self._x_labels_major = self._y_labels_major = ()
        self._box, self.margin_box = Box(x.low, y.low, x.high, y.high), Margin(*self._frame[1:])
        self._box.margin = 0.002
        self._set_view()
        self._make_graph()
        self._axes()
        self._draw_with(Pen(self, x, y))
        self.svg.pre_render = lambda: None  # it would add styles and scripts


def drawing(x: Scale, y: Scale, frame: Frame, draw: Callable[[Pen], None], described: str) -> str:
    """Return an SVG element with axes, on which `draw` has drawn."""
    attributes = {"viewBox": f"0 0 {WIDTH} {frame.height:.0f}", "role": "img"}
    svg = ElementTree.Element("svg", attributes | {"aria-label": printable(described)})
    _copy(_Canvas(x, y, frame, draw).render_tree(), svg)
    return ElementTree.tostring(svg, encoding="unicode")


def _copy(source: Any, target: ElementTree.Element) -> None:
    """Keep what can be seen. The rest holds a random id, today's date, scripts and tooltips."""
    for child in source:
        if child.tag in _KEPT_TAGS:
            kept = {name: value for name in _KEPT_ATTRIBUTES if (value := child.get(name))}
            copy = ElementTree.Element(child.tag, {k: _rounded(v) for k, v in kept.items()})
            copy.text = child.text
            _copy(child, copy)
            if len(copy) or child.tag != "g":
                target.append(copy)


def _rounded(value: str) -> str:
    return _FRACTION.sub(lambda number: f"{float(number[0]):.1f}", value)
