"""A run's verdict, and whether it may be published."""

from collections.abc import Iterator, Sequence

from abreast.analysis.summary import Finding, GateResult, Point, Verdict
from abreast.evidence.receipt import Receipt, stamp_of
from abreast.recipe.model import Gate, Recipe

FEWEST_MEASURED_S = 900
FEWEST_ROUNDS = 8
FEWEST_TASKS = 100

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
    recipe: Recipe,
    receipt: Receipt,
    verdict: Verdict,
    points: Sequence[Point],
    findings: Sequence[Finding],
) -> Iterator[str]:
    """Yield each reason why a run is not publishable."""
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
    if any(finding.code == "client_saturated" for finding in findings):
        yield "abreast itself was too busy to keep time (client_saturated)"


def _is_floor(gate: Gate) -> bool:
    """A margin for non-inferiority is a floor too, though it lies below zero."""
    return gate.min is not None and gate.min > (-1 if gate.metric in _MARGINS else 0)


def _fewest_completed(points: Sequence[Point]) -> int:
    return min(point.coverage.completed if point.coverage else 0 for point in points)
