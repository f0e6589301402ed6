"""Findings about a router: how often it gave up, and whether it ever chose anything."""

from collections.abc import Iterator

from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Finding, Routing
from abreast.analysis.table import UNNAMED
from abreast.analysis.view import ArmView, RungView


def find_router_faults(rung: RungView) -> Iterator[Finding]:
    """Yield what a router's own counts, or their absence, show."""
    for arm in rung.arms:
        point, has_router = arm.point, arm.data.route.has_router
        if point.routing:
            yield from _gave_up(arm, point.routing)
            yield from _hidden_errors(arm)
        elif point.requests and (has_router or point.usd_per_correct_is_lower_bound):
            why = "are not known for every round" if has_router else "were not asked for"
            yield arm.finding(
                "classifier_unseen",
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
            f"In all {len(pairs):,} pairs, the replies on `{arm.name}` name {seen}. This run says "
            "nothing about routing: no difference in reward comes from a choice between models.",
            "Check the route's threshold and its fail-opens, and that the arms ask for unlike "
            "routes.",
            pairs=len(pairs),
        )


def _gave_up(arm: ArmView, routing: Routing) -> Iterator[Finding]:
    counted = routing.fail_opens or {}
    reasons = [f"{times:,} fail-opens for `{why}`" for why, times in counted.items() if times]
    if routing.unusable_verdicts:
        reasons.append(f"{routing.unusable_verdicts:,} unusable verdicts that only its log shows")
    if routing.classifier_errors:
        reasons.append(f"{routing.classifier_errors:,} classifier errors")
    if reasons:
        yield arm.finding(
            "classifier_failed",
            f"The classifier on `{arm.name}` did not always decide: {', '.join(reasons)}. A "
            "fail-open goes to the default model unjudged, and an error fails the request.",
            "Read the router's log: the classifier may need another prompt, limit or model.",
            fail_opens=None if routing.fail_opens is None else sum(counted.values()),
            unusable_verdicts=routing.unusable_verdicts,
            classifier_errors=routing.classifier_errors,
        )


def _hidden_errors(arm: ArmView) -> Iterator[Finding]:
    errors = sum(calls.errors or 0 for calls in arm.point.by_model if calls.role == "answer")
    if errors > arm.point.failed:
        yield arm.finding(
            "router_fell_back",
            f"The router on `{arm.name}` counts {errors:,} errors of its models, but only "
            f"{arm.point.failed:,} requests failed. The rest were tried again, perhaps on another "
            "model than the one that it chose.",
            "Read the router's log, and check that both models are up.",
            errors=errors,
        )
