"""A recipe's gates, on figures and on findings. What is unknown never passes."""

import functools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, get_args

import msgspec

from abreast.analysis.arranged import Analysis
from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Comparison, Figures, GateResult, Point
from abreast.analysis.table import key_of
from abreast.analysis.verdict import standing_gates
from abreast.analysis.view import RungView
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
_OF_TASKS = re.compile("answer_tokens|coverage|mean_reward|mix|reward|unanswered|usd_per_correct")
_COSTS_OF_ANSWERS = ("cost_usd", "usd_per_million_tokens", "usd_per_session")
_COSTS_WITH_CLASSIFIER = ("usd_per_correct", "mix.usd_per_rollout")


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
        if _OF_TASKS.fullmatch(gate.metric.partition(".")[0]) and not recipe.workload.tasks:
            problem = f"a replay has no `{gate.metric}`: its replies are not graded"
            raise SettingError(keys, problem, "Remove the gate, or set `tasks` in [workload].")
        on_baseline = gate.arm == recipe.arms[0].name or len(recipe.arms) == 1
        if gate.metric in COMPARISON_METRICS and on_baseline:
            problem = "this gate matches nothing: the baseline is not compared with itself"
            raise SettingError(keys, problem, "Name another arm, or a figure such as ttft_ms.p50.")
        if gate.metric.startswith("mix.") and (len(recipe.arms) < 3 or gate.arm is None):
            problem = "a mix is worked out only for a router, beside two arms of one model each"
            raise SettingError(keys, problem, "Give all three arms, and name the router in `arm`.")


def judge_gates(analysis: Analysis, rungs: list[RungView]) -> list[GateResult]:
    """Judge the gates that every point must pass, and then the recipe's own."""
    arms = [(arm, rung.baseline.point) for rung in rungs for arm in rung.arms]
    results = [result for arm, _ in arms for result in standing_gates(arm, analysis)]
    unqueued = {rung.baseline.point.model for rung in rungs if not rung.queueing}
    for gate in analysis.run.recipe.gates:
        name, wanted = gate_name(gate), key_of(gate)
        matched = [
            _judge(gate, subject, _objection(gate, arm.point, baseline, unqueued))
            for arm, baseline in arms
            if (subject := arm.comparison if gate.metric in COMPARISON_METRICS else arm.point)
            if all(part in (None, own) for part, own in zip(wanted, arm.data.key, strict=True))
        ]
        unmatched = GateResult(kind="recipe", name=name, passed=False, message="matches nothing")
        results += matched or [unmatched]
    return results


def gate_name(gate: Gate) -> str:
    """Write a gate as the inequality that must hold."""
    floor = "" if gate.min is None else f"{gate.min:g} <= "
    ceiling = "" if gate.max is None else f" <= {gate.max:g}"
    return f"{floor}{gate.metric}{' (whole interval)' if gate.interval else ''}{ceiling}"


def _objection(gate: Gate, own: Point, baseline: Point, unqueued: set[str]) -> str | None:
    """Say why a figure cannot pass, whatever its value. `unqueued` models have a quiet rung."""
    compares = gate.metric in COMPARISON_METRICS
    # A gate that names its concurrency asks for the net effect there, and gets it.
    on_hop = compares and "_ms." in gate.metric and gate.concurrency is None
    if on_hop and own.model not in unqueued:
        return "but the upstream is saturated at every rung, which hides the hop's cost"
    # What leaves a classifier out is too low: it can be held to a floor, but not to a ceiling.
    has_floor, has_ceiling = gate.min is not None, gate.max is not None
    if gate.metric.partition(".")[0] in _COSTS_OF_ANSWERS and not gate.metric.endswith(".pairs"):
        too_high = has_floor and compares and _pays_classifier(baseline)
        if too_high or (has_ceiling and _pays_classifier(own)):
            return "without the classifier, which `routing.classifier_cost_usd` holds"
    too_low = has_ceiling and gate.metric in _COSTS_WITH_CLASSIFIER
    too_high = has_floor and gate.metric.startswith("mix.over_mix.")
    if (too_low or too_high) and own.usd_per_correct_is_lower_bound:
        return "without the classifier, whose calls were not seen"
    return None


def _pays_classifier(point: Point) -> bool:
    """Tell whether an arm has, or may have, a classifier that is not known to be free."""
    if point.routing:
        return has_classifier(point) and point.routing.classifier_cost_usd != 0
    return point.usd_per_correct_is_lower_bound


def _judge(gate: Gate, subject: Point | Comparison, objection: str | None) -> GateResult:
    def figure(end: str) -> float | None:
        found = figure_at(subject, gate.metric.replace("delta", end))
        return float(found) if isinstance(found, int | float | Decimal) else None

    value = low = high = figure("delta")
    words = "the figure is unknown" if value is None else f"it is {value:.6g}"
    if gate.interval and value is not None:
        low, high = figure("low"), figure("high")
        words += ", with no interval" if low is None else f", from {low:.6g} to {high:.6g}"
    if objection:
        words += f", {objection}"
    passed = False
    if not objection and low is not None and high is not None:
        passed = (gate.min is None or low >= gate.min) and (gate.max is None or high <= gate.max)
    name, place = gate_name(gate), key_of(subject)._asdict()
    return GateResult(kind="recipe", name=name, **place, passed=passed, value=value, message=words)


def figure_at(subject: Point | Comparison | None, metric: str) -> Any:
    """Return the figure that a name such as `ttft_ms.p50` stands for, or None if there is none."""
    return functools.reduce(lambda at, name: getattr(at, name, None), metric.split("."), subject)
