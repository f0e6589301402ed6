"""Findings about a router: how often it gave up, and whether it ever chose anything."""

from collections.abc import Iterator

from abreast.analysis.arranged import Analysis
from abreast.analysis.findings.wording import finding
from abreast.analysis.pairing import Pairs
from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Finding, Point, Routing
from abreast.analysis.table import PointKey


def find_router_faults(point: Point, *, has_router: bool) -> Iterator[Finding]:
    """Yield what a router's own counts, or their absence, show."""
    key = PointKey(point.model, point.arm, point.concurrency)
    if point.routing:
        yield from filter(None, [_gave_up(key, point.routing), _hidden_errors(key, point)])
    elif point.requests and (has_router or point.usd_per_correct_is_lower_bound):
        why = "are not known for every round" if has_router else "were not asked for"
        yield finding(
            "classifier_unseen",
            key,
            f"The router's statistics on `{point.arm}` {why}, and no reply shows a classifier's "
            "calls. If it has one, the arm costs more than is shown.",
            "See the notes." if has_router else "Set `router_url` if it is a Switchyard.",
        )


def find_same_routes(point: Point, pairs: Pairs, analysis: Analysis) -> Finding | None:
    """Tell whether an arm that might have chosen another model never did."""
    if not (analysis.expected_tasks or has_classifier(point)) or not len(pairs):
        return None
    unnamed = analysis.names.served.get(None)
    if (pairs.arm.served == unnamed).any():
        return None
    if (pairs.arm.served == pairs.baseline.served).all():
        seen = "the same model as the baseline's"
    elif has_classifier(point) and len(point.served_models) == 1:
        seen = f"`{next(iter(point.served_models))}`, whatever its classifier said"
    else:
        return None
    return finding(
        "routes_never_differed",
        PointKey(point.model, point.arm, point.concurrency),
        f"In all {len(pairs):,} pairs, the replies on `{point.arm}` name {seen}. This run says "
        "nothing about routing: no difference in reward comes from a choice between models.",
        "Check the route's threshold and its fail-opens, and that the arms ask for unlike routes.",
        pairs=len(pairs),
    )


def _gave_up(key: PointKey, routing: Routing) -> Finding | None:
    counted = routing.fail_opens or {}
    reasons = [f"{times:,} fail-opens for `{why}`" for why, times in counted.items() if times]
    if routing.unusable_verdicts:
        reasons.append(f"{routing.unusable_verdicts:,} unusable verdicts that only its log shows")
    if routing.classifier_errors:
        reasons.append(f"{routing.classifier_errors:,} classifier errors")
    if not reasons:
        return None
    return finding(
        "classifier_failed",
        key,
        f"The classifier on `{key.arm}` did not always decide: {', '.join(reasons)}. A fail-open "
        "goes to the default model unjudged, and an error fails the request.",
        "Read the router's log: the classifier may need another prompt, limit or model.",
        fail_opens=None if routing.fail_opens is None else sum(routing.fail_opens.values()),
        unusable_verdicts=routing.unusable_verdicts,
        classifier_errors=routing.classifier_errors,
    )


def _hidden_errors(key: PointKey, point: Point) -> Finding | None:
    errors = sum(calls.errors or 0 for calls in point.by_model if calls.role == "answer")
    if errors <= point.failed:
        return None
    return finding(
        "router_fell_back",
        key,
        f"The router on `{key.arm}` counts {errors:,} errors of its models, but only "
        f"{point.failed:,} requests failed. The rest were tried again, perhaps on another model "
        "than the one that it chose.",
        "Read the router's log, and check that both models are up.",
        errors=errors,
    )
