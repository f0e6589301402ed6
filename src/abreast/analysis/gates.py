"""Gates check figures, and give the verdict. A missing figure never passes."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, get_args

import msgspec
import numpy as np

from abreast.analysis.arranged import Analysis, Subject
from abreast.analysis.routing import has_classifier
from abreast.analysis.statistics import ratio
from abreast.analysis.summary import Comparison, Figures, GateResult, Point, Verdict, points_beside
from abreast.analysis.table import PointKey, Requests
from abreast.errors import suggest
from abreast.evidence.receipt import Receipt, stamp_of
from abreast.recipe.model import Gate, Recipe
from abreast.recipe.places import SettingError

FEWEST_MEASURED_S = 900
FEWEST_ROUNDS = 8
FEWEST_TASKS = 100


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
_COSTS_OF_ANSWERS = ("cost_usd", "usd_per_million_tokens", "usd_per_session")
_COSTS_WITH_CLASSIFIER = ("usd_per_correct", "mix.usd_per_rollout")
_MARGINS = (
    "reward.delta",
    "reward.low",
    "reward.worst_case",
    "mix.over_mix.delta",
    "mix.over_mix.low",
)
_REASONS = {
    "point is present": "incomplete",
    "rollouts are complete": "incomplete",
    "every rollout was asked for": "stray_records",
    "something completed": "nothing_completed",
    "no request is counted twice": "duplicate_records",
}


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
        if gate.metric.startswith("mix.") and (len(recipe.arms) < 3 or gate.arm is None):
            problem = "a mix is worked out only for a router, beside two arms of one model each"
            raise SettingError(keys, problem, "Give all three arms, and name the router in `arm`.")


def judge_gates(
    analysis: Analysis, points: Sequence[Point], comparisons: Sequence[Comparison]
) -> list[GateResult]:
    """Judge the gates that every point must pass, and then the recipe's own."""
    standing = [result for point in points for result in _standing_gates(point, analysis)]
    gates = analysis.run.recipe.gates
    return standing + [result for gate in gates for result in _judge(gate, points, comparisons)]


def _standing_gates(point: Point, analysis: Analysis) -> Iterator[GateResult]:
    def evidence(name: str, passed: bool, value: int, message: str) -> GateResult:
        return GateResult(
            kind="evidence", name=name, **place, passed=passed, value=value, message=message
        )

    place, load, workload = _place_of(point), analysis.run.recipe.load, analysis.run.recipe.workload
    words = f"{point.rounds} of {load.rounds} rounds finished"
    yield evidence("point is present", point.rounds == load.rounds, point.rounds, words)
    completed, outcome = point.ttft_ms.count, "with a token"
    if coverage := point.coverage:
        absent, most = coverage.failed + coverage.missing, workload.max_missing
        words = (
            f"{coverage.failed:,} of {coverage.expected:,} rollouts failed and "
            f"{coverage.missing:,} are missing, where `max_missing` allows a share of {most:g}"
        )
        yield evidence("rollouts are complete", absent / coverage.expected <= most, absent, words)
        completed, outcome = coverage.completed, "with a reward"
    words = f"{completed:,} of {point.requests:,} requests completed {outcome}"
    yield evidence("something completed", completed > 0, completed, words)
    if not coverage:
        yield _error_gate(point, load.max_error_rate)
    records = analysis.points[PointKey(**place)].measured
    if twice := len(records) - len(np.unique(records.identities())):
        words = f"{twice:,} records repeat another's round, session, stream and turn"
        yield evidence("no request is counted twice", False, twice, words)
    if coverage and (strays := _strays(records, analysis.subjects.values(), workload.repeats)):
        words = "are of a task or repeat that the receipt does not list, or lists once"
        yield evidence("every rollout was asked for", False, strays, f"{strays:,} records {words}")


def _strays(rollouts: Requests, subjects: Iterable[Subject], repeats: int) -> int:
    """Count the records of a task or repeat that was not to be asked, or not a second time."""
    listed = np.isin(rollouts.session, [task for subject in subjects for task in subject.sessions])
    asked = rollouts.take(listed & (rollouts.turn >= 0) & (rollouts.turn < repeats))
    return len(rollouts) - len(np.unique(asked.session + 1j * asked.turn))


def _error_gate(point: Point, most: float) -> GateResult:
    """The harness does not hold the end of a timed run against an arm that was keeping pace."""
    excused = point.harness.cut_off_on_pace if point.harness else 0
    failed, requests = point.failed - excused, point.requests - excused
    rate = ratio(failed, requests)
    return GateResult(
        kind="errors",
        name=f"error_rate <= {most:g}",
        **_place_of(point),
        passed=rate is not None and rate <= most,
        value=rate,
        message=f"{failed:,} of {requests:,} requests failed"
        + (f", and {excused:,} more were cut off while keeping pace" if excused else ""),
    )


def gate_name(gate: Gate) -> str:
    """Write a gate as the inequality that must hold."""
    floor = "" if gate.min is None else f"{gate.min:g} <= "
    ceiling = "" if gate.max is None else f" <= {gate.max:g}"
    return f"{floor}{gate.metric}{' (whole interval)' if gate.interval else ''}{ceiling}"


def _judge(
    gate: Gate, points: Sequence[Point], comparisons: Sequence[Comparison]
) -> list[GateResult]:
    """Judge one of the recipe's gates on every point or comparison that it matches."""
    name = gate_name(gate)
    results = [
        _judge_one(gate, name, subject, _objection(gate, subject, points, comparisons))
        for subject in (comparisons if gate.metric in COMPARISON_METRICS else points)
        if all(getattr(gate, key) in (None, value) for key, value in _place_of(subject).items())
    ]
    unmatched = GateResult(kind="recipe", name=name, passed=False, message="matches nothing")
    return results or [unmatched]


def _objection(
    gate: Gate,
    subject: Point | Comparison,
    points: Sequence[Point],
    comparisons: Sequence[Comparison],
) -> str | None:
    """Say why a figure cannot pass, whatever its value."""
    if _only_queued(gate, subject, comparisons):
        return "but the upstream is saturated at every rung, which hides the hop's cost"
    rung = points_beside(subject, points)
    own, has_floor, has_ceiling = rung.get(subject.arm), gate.min is not None, gate.max is not None
    # What leaves a classifier out is too low: it can be held to a floor, but not to a ceiling.
    if gate.metric.partition(".")[0] in _COSTS_OF_ANSWERS and not gate.metric.endswith(".pairs"):
        baseline = rung.get(subject.baseline) if isinstance(subject, Comparison) else None
        if (has_ceiling and _pays_classifier(own)) or (has_floor and _pays_classifier(baseline)):
            return "without the classifier, which `routing.classifier_cost_usd` holds"
    too_low = has_ceiling and gate.metric in _COSTS_WITH_CLASSIFIER
    too_high = has_floor and gate.metric.startswith("mix.over_mix.")
    if (too_low or too_high) and own and own.usd_per_correct_is_lower_bound:
        return "without the classifier, whose calls were not seen"
    return None


def _pays_classifier(point: Point | None) -> bool:
    """Tell whether an arm has, or may have, a classifier that is not known to be free."""
    if point and point.routing:
        return has_classifier(point) and point.routing.classifier_cost_usd != 0
    return bool(point and point.usd_per_correct_is_lower_bound)


def _only_queued(
    gate: Gate, subject: Point | Comparison, comparisons: Sequence[Comparison]
) -> bool:
    """Tell whether a gate on a hop's latency has no rung at which that can be seen.

    A gate that names its concurrency asks for the net effect there, and gets it.
    """
    on_latency = isinstance(subject, Comparison) and "_ms." in gate.metric
    rungs = (c for c in comparisons if (c.model, c.arm) == (subject.model, subject.arm))
    return on_latency and gate.concurrency is None and all(c.upstream_saturated for c in rungs)


def _judge_one(
    gate: Gate, name: str, subject: Point | Comparison, objection: str | None
) -> GateResult:
    value = low = high = _figure(subject, gate.metric)
    message = "the figure is unknown" if value is None else f"it is {value:.6g}"
    if gate.interval and value is not None:
        low, high = (_figure(subject, gate.metric.replace("delta", end)) for end in ("low", "high"))
        message += ", with no interval" if low is None else f", from {low:.6g} to {high:.6g}"
    if objection:
        message += f", {objection}"
    passed = (
        not objection
        and low is not None
        and high is not None
        and (gate.min is None or low >= gate.min)
        and (gate.max is None or high <= gate.max)
    )
    return GateResult(
        kind="recipe", name=name, **_place_of(subject), passed=passed, value=value, message=message
    )


def _figure(subject: Any, metric: str) -> float | None:
    for part in metric.split("."):
        subject = getattr(subject, part, None)
    return float(subject) if isinstance(subject, int | float | Decimal) else None


def _place_of(subject: Point | Comparison) -> dict[str, Any]:
    return {"model": subject.model, "arm": subject.arm, "concurrency": subject.concurrency}


def verdict_of(gates: Sequence[GateResult]) -> tuple[Verdict, list[str]]:
    """Return the verdict and its reasons."""
    failed = [gate for gate in gates if not gate.passed]
    if flaws := {gate.name for gate in failed if gate.kind == "evidence"}:
        reasons = [reason for name, reason in _REASONS.items() if name in flaws]
        # A point that was never reached has of course completed nothing.
        return "invalid", ["incomplete"] if "incomplete" in reasons else reasons
    kinds = {"errors": "too_many_errors", "recipe": "gate_failed"}
    reasons = sorted({kinds[gate.kind] for gate in failed})
    return ("fail" if reasons else "pass"), reasons


def obstacles_to_publishing(
    recipe: Recipe, receipt: Receipt, verdict: Verdict, points: Sequence[Point]
) -> Iterator[str]:
    """Yield each reason why a run is not publishable, its findings aside."""
    if stamp := stamp_of(recipe.run_class):
        yield f"its class is {recipe.run_class} ({stamp})"
    if recipe.workload.sha256 != receipt.dataset.sha256:
        yield "its data is not pinned with `sha256`"
    if recipe.workload.tasks:
        if (tasks := receipt.dataset.traces) < FEWEST_TASKS:
            yield f"it has {tasks:,} tasks, under {FEWEST_TASKS}"
        elif (done := _fewest_completed(points) // recipe.workload.repeats) < FEWEST_TASKS:
            yield f"a point completed the rollouts of {done:,} tasks, under {FEWEST_TASKS}"
    elif (shortest := min(point.measured_s for point in points)) < FEWEST_MEASURED_S:
        yield f"a point has {shortest:,.1f} measured seconds, under {FEWEST_MEASURED_S}"
    if len(recipe.arms) > 1 and recipe.load.rounds < FEWEST_ROUNDS:
        yield f"a comparison needs {FEWEST_ROUNDS} rounds, and it has {recipe.load.rounds}"
    if not any(map(_is_floor, recipe.gates)):
        yield "no gate sets a floor above zero"
    if receipt.overrides:
        yield f"it was overridden with {', '.join(receipt.overrides)}"
    if verdict != "pass":
        yield f"its verdict is {verdict}"


def _is_floor(gate: Gate) -> bool:
    """A margin for non-inferiority is a floor too, though it lies below zero."""
    return gate.min is not None and gate.min > (-1 if gate.metric in _MARGINS else 0)


def _fewest_completed(points: Sequence[Point]) -> int:
    return min(point.coverage.completed if point.coverage else 0 for point in points)
