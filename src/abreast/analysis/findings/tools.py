"""Findings about what others counted: an arm's ledger, an outside engine or a router."""

from collections.abc import Iterator
from decimal import Decimal

from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Finding, LedgerCheck, Routing
from abreast.analysis.table import UNNAMED, key_of
from abreast.analysis.view import ArmView, RungView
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
        place = key_of(check)._asdict()
        route = routes[check.model, check.arm]
        for code, gist, words, next_step in _faults(check, route, rung.routes):
            message = f"The ledger of `{check.arm}` {words.rstrip('.')}."
            yield Finding(code=code, **place, gist=gist, message=message, next_step=next_step)


def _faults(check: LedgerCheck, route: Route, routes: list[Route]) -> Iterator[tuple[str, ...]]:
    if check.matches is None:
        why = f": {check.problem}" if check.problem else ""
        words, next_step = f"could not be compared{why}", _WHEN_UNAVAILABLE[check.source]
        yield "ledger_unavailable", "has a ledger that could not be compared", words, next_step
        return
    if not check.matches:
        details = [f"{number:,} rows {kind}" for kind, number in check.rows.items() if number]
        for name in check.differing_figures:
            both = check.figures[name]
            details.append(f"{name} {_amount(both.metered)} metered, {_amount(both.seen)} seen")
        next_step = "Look for hidden retries, billed failures, other traffic or other prices."
        gist = f"has a ledger that disagrees{f': {details[-1]}' if details else ''}"
        words = f"disagrees with the replies: {'; '.join(details)}"
        yield "ledger_mismatch", gist, words, next_step
    if others := [m for m in check.models if who_answered(route, m, routes) != check.model]:
        named, asked = ", ".join(f"`{name}`" for name in others), route.requested_model
        words = f"names the model that answered as {named}, where `{asked}` was asked for"
        gist = f"has another model in its ledger: `{others[0]}`"
        yield "model_substituted", gist, words, "Check the route's fallbacks."
    if check.source == "provider" and check.figures["cost_usd"].metered is None:
        words = "has no price for at least one round, so what was charged is unknown, and not free"
        next_step = "One call that another or an unpriced model answers does that to a whole round."
        yield "ledger_unpriced", "has a ledger with no price for some rounds", words, next_step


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
                f"has {sum(filter(None, lost.values())):,} requests that went unrecorded",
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
                f"had {retries:,} calls sent again by the engine",
                f"On `{arm.name}`, the engine sent {retries:,} calls again after an error. Their "
                "time is inside the rollouts' latency, and they may be billed.",
                "See the engine's log for the errors.",
                requests=retries,
            )


def find_router_faults(rung: RungView) -> Iterator[Finding]:
    """Yield what a router's own counts, or their absence, show."""
    for arm in rung.arms:
        point, has_router = arm.point, arm.data.route.has_router
        if point.routing:
            yield from _counted_faults(arm, point.routing)
        elif point.requests and (has_router or point.usd_per_correct_is_lower_bound):
            why = "are not known for every round" if has_router else "were not asked for"
            yield arm.finding(
                "classifier_unseen",
                "may have a classifier whose cost is not counted",
                f"The router's statistics on `{arm.name}` {why}, and no reply shows a classifier's "
                "calls. If it has one, the arm costs more than is shown.",
                "See the notes." if has_router else "Set `router_url` if it is a Switchyard.",
            )


def find_same_routes(rung: RungView) -> Iterator[Finding]:
    """Tell where an arm that might have chosen another model never did."""
    for arm in rung.arms:
        pairs, classifies = arm.pairs, has_classifier(arm.point)
        if not (rung.graded or classifies) or not pairs or (pairs.arm.served == UNNAMED).any():
            continue
        if (pairs.arm.served == pairs.baseline.served).all():
            seen = "the same model as the baseline's"
        elif classifies and len(arm.point.served_models) == 1:
            seen = f"`{next(iter(arm.point.served_models))}`, whatever its classifier said"
        else:
            continue
        yield arm.finding(
            "routes_never_differed",
            f"never made a choice of model in {len(pairs):,} pairs",
            f"In all {len(pairs):,} pairs, the replies on `{arm.name}` name {seen}. This run says "
            "nothing about routing: no difference in reward comes from a choice between models.",
            "Check the route's threshold and its fail-opens, and that the arms ask for unlike "
            "routes.",
            pairs=len(pairs),
        )


def _counted_faults(arm: ArmView, routing: Routing) -> Iterator[Finding]:
    counted = routing.fail_opens or {}
    reasons = [f"{times:,} fail-opens for `{why}`" for why, times in counted.items() if times]
    if routing.unusable_verdicts:
        reasons.append(f"{routing.unusable_verdicts:,} unusable verdicts that only its log shows")
    if routing.classifier_errors:
        reasons.append(f"{routing.classifier_errors:,} classifier errors")
    if reasons:
        yield arm.finding(
            "classifier_failed",
            f"has a classifier that did not always decide: {reasons[0]}",
            f"The classifier on `{arm.name}` did not always decide: {', '.join(reasons)}. A "
            "fail-open goes to the default model unjudged, and an error fails the request.",
            "Read the router's log: the classifier may need another prompt, limit or model.",
            fail_opens=None if routing.fail_opens is None else sum(counted.values()),
            unusable_verdicts=routing.unusable_verdicts,
            classifier_errors=routing.classifier_errors,
        )
    errors = sum(calls.errors or 0 for calls in arm.point.by_model if calls.role == "answer")
    if errors > arm.point.failed:
        yield arm.finding(
            "router_fell_back",
            f"tried {errors - arm.point.failed:,} failed calls again, perhaps on another model",
            f"The router on `{arm.name}` counts {errors:,} errors of its models, but only "
            f"{arm.point.failed:,} requests failed. The rest were tried again, perhaps on another "
            "model than the one that it chose.",
            "Read the router's log, and check that both models are up.",
            errors=errors,
        )
