"""What all sections share: how points are grouped and named, and which charts are drawn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from abreast.analysis.summary import Comparison, GateResult, Point, Summary
from abreast.levels import Level, level_of
from abreast.report.chart import AnyChart, Axis, Row, Rows, Shape
from abreast.report.document import Charts, Details, Document, Heading, OnPage, Table

MOST_MODELS = 6  # each gets about eight charts; the tables hold them all
MOST_ROWS = 16
_MOST_POINTS = 12  # in one model's chart
_LONGEST_OPEN_TABLE = 16  # rows, beneath charts of the same figures

Subject = TypeVar("Subject", Point, Comparison)


def models_of(summary: Summary) -> list[str]:
    """Return a run's models, in its recipe's order."""
    return list(dict.fromkeys(point.model for point in summary.points))


def by_model(summary: Summary, subjects: Sequence[Subject]) -> Iterator[tuple[str, list[Subject]]]:
    """Yield each model that gets charts of its own, with its points or comparisons."""
    for model in models_of(summary)[:MOST_MODELS]:
        if own := [subject for subject in subjects if subject.model == model]:
            yield model, own


def rungs_of(summary: Summary) -> list[Level]:
    """Return a run's loads, the lightest first."""
    return sorted(set(map(level_of, summary.points)))


def load_column(summary: Summary) -> str:
    """Return the heading of a column of a run's loads."""
    return level_of(summary.points[0]).column


def looks_of(summary: Summary) -> dict[str, int]:
    """Give each arm one look for all charts. An arm that stands alone is no baseline."""
    arms = dict.fromkeys(point.arm for point in summary.points)
    return {arm: look for look, arm in enumerate(arms, start=len(arms) == 1)}


def row_of(subject: Point | Comparison) -> tuple[str, str, str]:
    """Return how a table's row begins: with its model, arm and load."""
    return subject.model, subject.arm, str(level_of(subject))


def place_of(subject: Point | Comparison | GateResult) -> str:
    """Name a point in running text. A gate on the whole run has no place."""
    where = f"{subject.model}, {subject.arm}, {level_of(subject).words}"
    return "" if subject.model is None else where


def name_of(summary: Summary, subject: Point | Comparison) -> str:
    """Name a row in the chart of a model."""
    return subject.arm + f" {level_of(subject).tag}" * (len(rungs_of(summary)) > 1)


def _outer_rungs(points: list[Point]) -> list[Point]:
    """Keep only the lightest and the heaviest rung of a model that has too many points to draw."""
    ends = points[0].concurrency, points[-1].concurrency
    return [p for p in points if p.concurrency in ends or len(points) <= _MOST_POINTS]


def scope_of(subjects: Sequence[Subject]) -> str:
    """Say what the chart of a model covers."""
    lanes = sorted(set(map(level_of, subjects)))
    listed = ", ".join(n.tag if len(lanes) > 1 else str(n) for n in lanes)
    return f"{subjects[0].model}, {lanes[0].setting} {listed}"


def left_out(names: Iterable[str], why: str) -> str:
    """Return a caption's sentence on what could not be drawn, if there is any such thing."""
    listed = ", ".join(dict.fromkeys(names))
    return f" Not drawn, {why}: {listed}." if listed else ""


def point_charts(
    summary: Summary,
    title: str,
    x: Axis,
    caption: str,
    figure: Callable[[Point], tuple[str, Shape | None]],
    choose: Callable[[list[Point]], list[Point]] = _outer_rungs,
) -> Iterator[Rows]:
    """Give each model a chart, with a row for each chosen point: its figure and its shape."""
    looks = looks_of(summary)
    for _, all_points in by_model(summary, summary.points):
        if points := choose(all_points):
            rows = [Row(name_of(summary, p), *figure(p), looks[p.arm]) for p in points]
            yield Rows(title, x, rows, caption, scope_of(points))


def drawable(charts: Iterable[AnyChart]) -> list[AnyChart]:
    """Leave out the charts in which every figure is unknown."""

    def is_drawable(chart: AnyChart) -> bool:
        if isinstance(chart, Rows):
            return any(row.shape for row in chart.rows)
        return any(series.dots for series in chart.series)

    return list(filter(is_drawable, charts))


def with_charts(section: Document, *kinds: Iterable[AnyChart]) -> Document:
    """Put charts under a section's heading. On the page, a long table folds away below them."""
    groups = list(map(drawable, kinds))
    if not (section and any(groups)):
        return section
    heading, *body = section
    if all(len(group) <= 1 for group in groups):  # they fit side by side
        groups = [[chart for group in groups for chart in group]]
    page = [Heading(b.text, level=3) if isinstance(b, Heading) else b for b in body]
    rows = max((len(b.flat()[1]) for b in body if isinstance(b, Table)), default=0)
    if rows > _LONGEST_OPEN_TABLE:
        page = [Details(f"All {rows:,} rows", page)]
    return [heading, *map(Charts, groups), OnPage(page, otherwise=body)]
