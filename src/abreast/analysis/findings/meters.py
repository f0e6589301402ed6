"""Findings about what an arm's ledger, or an outside engine, counted and the records lack."""

from collections.abc import Iterator
from decimal import Decimal

from abreast.analysis.summary import Finding, LedgerCheck
from abreast.analysis.view import RungView
from abreast.recipe.routes import Route, who_answered

_WHEN_UNAVAILABLE = {
    "file": "Once the export exists, run: abreast report RUN --ledger ARM=FILE",
    "prometheus": "See logs/abreast.log and the saved pages, and check the counters' names.",
    "provider": "Its usage could not be read in time: look it up at the provider.",
}


def find_ledger_faults(rung: RungView) -> Iterator[Finding]:
    """Yield what is wrong with each of the run's ledgers."""
    routes = {route.key: route for route in rung.routes}
    for check in rung.ledgers:
        for code, message, next_step in _faults(check, routes[check.model, check.arm], rung.routes):
            yield Finding(
                code=code,
                model=check.model,
                arm=check.arm,
                concurrency=check.concurrency,
                message=f"The ledger of `{check.arm}` {message.rstrip('.')}.",
                next_step=next_step,
            )


def _faults(check: LedgerCheck, route: Route, routes: list[Route]) -> Iterator[tuple[str, ...]]:
    if check.matches is None:
        why = f": {check.problem}" if check.problem else ""
        yield "ledger_unavailable", f"could not be compared{why}", _WHEN_UNAVAILABLE[check.source]
        return
    if not check.matches:
        details = [f"{number:,} rows {kind}" for kind, number in check.rows.items() if number]
        for name in check.differing_figures:
            both = check.figures[name]
            details.append(f"{name} {_amount(both.metered)} metered, {_amount(both.seen)} seen")
        yield (
            "ledger_mismatch",
            f"disagrees with the replies: {'; '.join(details)}",
            "Look for hidden retries, billed failures, other traffic or other prices.",
        )
    if others := [m for m in check.models if who_answered(route, m, routes) != check.model]:
        yield (
            "model_substituted",
            f"names the model that answered as {', '.join(f'`{name}`' for name in others)}, "
            f"where `{route.requested_model}` was asked for",
            "Check the route's fallbacks.",
        )
    if check.source == "provider" and check.figures["cost_usd"].metered is None:
        yield (
            "ledger_unpriced",
            "has no price for at least one round, so what was charged is unknown, and not free",
            "One call that another or an unpriced model answers does that to a whole round.",
        )


def _amount(value: Decimal | None) -> str:
    return "unknown" if value is None else f"{value.normalize():,f}"


def find_unrecorded_requests(rung: RungView) -> Iterator[Finding]:
    """Tell where the official harness's report counts requests that its records lack."""
    for arm in rung.arms:
        if not (report := arm.point.harness):
            continue
        lost = {
            "ended in a context overflow": report.context_overflows,
            "were cancelled at the end": report.unrecorded_requests,
        }
        if words := " and ".join(f"{count:,} {what}" for what, count in lost.items() if count):
            yield arm.finding(
                "unrecorded_requests",
                f"Of the harness's requests to {arm.name}, {words}. It kept no record of them, so "
                "they are in no figure and the arm may look better than it is.",
                'Run it from a recipe with engine = "agentx", which records them.',
            )


def find_hidden_retries(rung: RungView) -> Iterator[Finding]:
    """Tell where an engine sent a call again inside one rollout."""
    for arm in rung.arms if rung.graded else ():
        if retries := sum(report.retries or 0 for report in arm.data.finished.values()):
            yield arm.finding(
                "hidden_retries",
                f"On `{arm.name}`, the engine sent {retries:,} calls again after an error. Their "
                "time is inside the rollouts' latency, and they may be billed.",
                "See the engine's log for the errors.",
                requests=retries,
            )
