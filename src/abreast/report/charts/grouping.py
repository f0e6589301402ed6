"""What all charts of a run share: which models are drawn, and how each arm looks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from abreast.analysis.summary import Comparison, Point, Summary

MOST_MODELS = 6  # each gets about eight charts; the tables hold them all
MOST_ROWS = 16
_MOST_POINTS = 12  # in one model's chart

Subject = TypeVar("Subject", Point, Comparison)


def models_of(summary: Summary) -> list[str]:
    """Return a run's models, in its recipe's order."""
    return list(dict.fromkeys(point.model for point in summary.points))


def by_model(summary: Summary, subjects: Sequence[Subject]) -> Iterator[tuple[str, list[Subject]]]:
    """Yield each model that gets charts of its own, with its points or comparisons."""
    for model in models_of(summary)[:MOST_MODELS]:
        if own := [subject for subject in subjects if subject.model == model]:
            yield model, own


def by_arm(subjects: Iterable[Subject]) -> dict[str, list[Subject]]:
    """Return each arm's points or comparisons, the lightest first."""
    arms: dict[str, list[Subject]] = {}
    for subject in subjects:
        arms.setdefault(subject.arm, []).append(subject)
    return arms


def rungs_of(summary: Summary) -> list[int]:
    """Return a run's concurrencies, the lightest first."""
    return sorted({point.concurrency for point in summary.points})


def looks_of(summary: Summary) -> dict[str, int]:
    """Give each arm one look for all charts. An arm that stands alone is no baseline."""
    arms = dict.fromkeys(point.arm for point in summary.points)
    return {arm: look for look, arm in enumerate(arms, start=len(arms) == 1)}


def name_of(summary: Summary, subject: Point | Comparison) -> str:
    """Name a row in the chart of a model."""
    return subject.arm + f" ×{subject.concurrency}" * (len(rungs_of(summary)) > 1)


def outer_rungs(points: list[Point]) -> list[Point]:
    """Keep only the lightest and the heaviest rung of a model that has too many points to draw."""
    ends = points[0].concurrency, points[-1].concurrency
    return [p for p in points if p.concurrency in ends or len(points) <= _MOST_POINTS]


def scope_of(subjects: Sequence[Subject]) -> str:
    """Say what the chart of a model covers."""
    lanes = sorted({subject.concurrency for subject in subjects})
    listed = ", ".join(f"{'×' * (len(lanes) > 1)}{n}" for n in lanes)
    return f"{subjects[0].model}, concurrency {listed}"


def left_out(names: Iterable[str], why: str) -> str:
    """Return a caption's sentence on what could not be drawn, if there is any such thing."""
    listed = ", ".join(dict.fromkeys(names))
    return f" Not drawn, {why}: {listed}." if listed else ""
