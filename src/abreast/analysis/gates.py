"""Gates check figures. A missing figure, or a gate that matches nothing, never passes."""

import functools
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, get_args

import msgspec

from abreast.analysis.summary import Comparison, Coverage, Figures, GateResult, Point
from abreast.errors import suggest
from abreast.recipe.model import Gate, Recipe
from abreast.recipe.places import SettingError


def _figures_of(kind: type[msgspec.Struct], prefix: str = "") -> Iterator[str]:
    for field in msgspec.structs.fields(kind):
        bare = get_args(field.type)[0] if type(None) in get_args(field.type) else field.type
        if bare in Figures.__subclasses__():
            yield from _figures_of(bare, f"{prefix}{field.name}.")
        elif bare in (int, float, Decimal):
            yield prefix + field.name


POINT_METRICS = frozenset(_figures_of(Point)) - {"concurrency"}
COMPARISON_METRICS = frozenset(_figures_of(Comparison)) - {"concurrency"}
_OF_TASKS = (
    "answer_tokens",
    "coverage",
    "mean_reward",
    "mix",
    "reward",
    "unanswered",
    "usd_per_correct",
)


def check_gate_metrics(recipe: Recipe) -> None:
    """Refuse, before a run, a gate that could never be judged."""
    for index, gate in enumerate(recipe.gates):
        keys = ("gates", index, "metric")
        if gate.metric not in POINT_METRICS | COMPARISON_METRICS:
            fix = suggest(gate.metric, POINT_METRICS | COMPARISON_METRICS)
            raise SettingError(keys, f"there is no figure `{gate.metric}`", fix)
        if gate.interval and not gate.metric.endswith(".delta"):
            fix = "Use a figure that ends in `.delta`, or remove `interval`."
            raise SettingError(keys, "only a difference has an interval", fix)
        if gate.metric.partition(".")[0] in _OF_TASKS and not recipe.workload.tasks:
            problem = f"a replay has no `{gate.metric}`: its replies are not graded"
            raise SettingError(keys, problem, "Remove the gate, or set `tasks` in [workload].")
        on_baseline = gate.arm == recipe.arms[0].name or len(recipe.arms) == 1
        if gate.metric in COMPARISON_METRICS and on_baseline:
            problem = "this gate matches nothing: the baseline is not compared with itself"
            raise SettingError(keys, problem, "Name another arm, or a figure such as ttft_ms.p50.")


def standing_gates(point: Point, recipe: Recipe) -> Iterator[GateResult]:
    """Yield the gates that every point must pass."""
    result = functools.partial(GateResult, **_place_of(point))
    rounds, completed = recipe.load.rounds, point.ttft_ms.count
    yield result(
        kind="evidence",
        name="point is present",
        passed=point.rounds == rounds,
        value=point.rounds,
        message=f"{point.rounds} of {rounds} rounds finished",
    )
    if point.coverage:
        yield _coverage_gate(point, point.coverage, recipe.workload.max_missing)
        completed = point.coverage.completed
    yield result(
        kind="evidence",
        name="something completed",
        passed=completed > 0,
        value=completed,
        message=f"{completed:,} of {point.requests:,} requests completed with a token",
    )
    if point.coverage:
        return
    most = recipe.load.max_error_rate
    yield result(
        kind="errors",
        name=f"error_rate <= {most:g}",
        passed=point.error_rate is not None and point.error_rate <= most,
        value=point.error_rate,
        message=f"{point.failed:,} of {point.requests:,} requests failed",
    )


def _coverage_gate(point: Point, coverage: Coverage, max_missing: float) -> GateResult:
    absent = coverage.failed + coverage.missing
    return GateResult(
        kind="evidence",
        name="rollouts are complete",
        **_place_of(point),
        passed=absent / coverage.expected <= max_missing,
        value=absent,
        message=f"{coverage.failed:,} of {coverage.expected:,} rollouts failed and "
        f"{coverage.missing:,} are missing, where `max_missing` allows a share of {max_missing:g}",
    )


def judge(
    gate: Gate, points: Sequence[Point], comparisons: Sequence[Comparison]
) -> list[GateResult]:
    """Judge one of the recipe's gates on every point or comparison that it matches."""
    floor = "" if gate.min is None else f"{gate.min:g} <= "
    ceiling = "" if gate.max is None else f" <= {gate.max:g}"
    name = f"{floor}{gate.metric}{' (whole interval)' if gate.interval else ''}{ceiling}"
    candidates: Sequence[Point | Comparison] = (
        comparisons if gate.metric in COMPARISON_METRICS else points
    )
    results = [
        _judge_one(gate, name, subject, _only_queued(gate, subject, comparisons))
        for subject in candidates
        if all(getattr(gate, key) in (None, value) for key, value in _place_of(subject).items())
    ]
    return results or [
        GateResult(kind="recipe", name=name, passed=False, message="matches nothing")
    ]


def _only_queued(
    gate: Gate, subject: Point | Comparison, comparisons: Sequence[Comparison]
) -> bool:
    """Tell whether a gate on a hop's latency has no rung at which that can be seen.

    A gate that names its concurrency asks for the net effect there, and gets it.
    """
    on_latency = isinstance(subject, Comparison) and "_ms." in gate.metric
    rungs = (c for c in comparisons if (c.model, c.arm) == (subject.model, subject.arm))
    return on_latency and gate.concurrency is None and all(c.upstream_saturated for c in rungs)


def _judge_one(gate: Gate, name: str, subject: Point | Comparison, queued: bool) -> GateResult:
    value = low = high = _figure(subject, gate.metric)
    message = "the figure is unknown" if value is None else f"it is {value:.6g}"
    if gate.interval and value is not None:
        low, high = (_figure(subject, gate.metric.replace("delta", end)) for end in ("low", "high"))
        message += ", with no interval" if low is None else f", from {low:.6g} to {high:.6g}"
    if queued:
        message += ", but the upstream is saturated at every rung, which hides the hop's cost"
    # The true figure is higher, so it can be held to a floor but not to a ceiling.
    unseen = gate.metric == "usd_per_correct" and _is_lower_bound(subject) and gate.max is not None
    if unseen:
        message += ", without the classifier, whose calls were not seen"
    passed = (
        not (queued or unseen)
        and low is not None
        and high is not None
        and (gate.min is None or low >= gate.min)
        and (gate.max is None or high <= gate.max)
    )
    return GateResult(
        kind="recipe", name=name, **_place_of(subject), passed=passed, value=value, message=message
    )


def _is_lower_bound(subject: Point | Comparison) -> bool:
    return isinstance(subject, Point) and subject.usd_per_correct_is_lower_bound


def _figure(subject: Any, metric: str) -> float | None:
    for part in metric.split("."):
        subject = getattr(subject, part, None)
    return float(subject) if isinstance(subject, int | float | Decimal) else None


def _place_of(subject: Point | Comparison) -> dict[str, Any]:
    return {"model": subject.model, "arm": subject.arm, "concurrency": subject.concurrency}
