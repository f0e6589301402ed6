"""The verdict in words. It follows gates alone, so it says what they left unjudged."""

from abreast.analysis.ranking import HARMS, harms_of
from abreast.analysis.summary import Summary
from abreast.errors import first_few

_REASONS = {
    "incomplete": "the run is incomplete",
    "nothing_completed": "a point completed no request",
    "duplicate_records": "some requests are recorded twice",
    "stray_records": "some rollouts were not asked for",
    "too_many_errors": "too many requests failed",
    "gate_failed": "a gate failed",
}


def harms_found(summary: Summary) -> list[str]:
    """Return the codes of the harms that any arm shows."""
    routes = {(c.model, c.arm) for c in summary.comparisons}
    found = {h.finding.code for route in routes for h in harms_of(summary, *route) if h.finding}
    return [code for code in HARMS if code in found]


def verdict_line(summary: Summary) -> str:
    """Return the verdict with its reasons, and the class with its stamp."""
    reasons = " and ".join(_REASONS.get(reason, reason) for reason in summary.reasons)
    # A search goes on until it does harm.
    if summary.verdict == "pass" and harms_found(summary) and not summary.capacity:
        reasons = "with harm that no gate forbids"
    standing = summary.stamp or ("publishable" if summary.publishable else "not publishable")
    verdict = f"{summary.verdict.upper()}{f' ({reasons})' if reasons else ''}"
    return f"{verdict}. Class {summary.run_class}: {standing}."


def checked_line(summary: Summary) -> str | None:
    """Say what a pass vouches for, and how to make it vouch for more."""
    if summary.verdict != "pass":
        return None
    names = (g.name for kind in ("recipe", "errors") for g in summary.gates if g.kind == kind)
    words = f"Checked only: {first_few(['the run is complete', *dict.fromkeys(names)], 4)}."
    if harms := harms_found(summary):
        return f'{words} To fail on a harm, add [[gates]] with finding = "{harms[0]}".'
    if not any(gate.kind == "recipe" for gate in summary.gates):
        words += f" No gate judges {'reward' if summary.workload == 'tasks' else 'speed'} or cost."
    return words
