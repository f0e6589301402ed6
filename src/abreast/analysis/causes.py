"""What gave way at the lightest load at which a route's gates failed."""

from collections.abc import Sequence
from typing import NamedTuple

from abreast.analysis.numbers import number
from abreast.analysis.statistics import mean, ratio
from abreast.analysis.summary import Cause, Finding, GateResult
from abreast.analysis.table import key_of
from abreast.analysis.view import ArmView
from abreast.analysis.waits import added_waits, cores_of, is_tapped
from abreast.evidence.stored import StoredRun

FULL_LOAD = "the load was sent in full"
STAYS_UP = "its service stays up"
# With one of these the route may well carry more.
OURS: set[Cause] = {"abreast", "tap", "simulator", "in_flight_limit", "budget", "context"}

_OUR_SHARE = 1 / 3  # of the added wait; from there the instrument is named, and not the route
_OUR_ERRORS = ("Too many open files", "Cannot assign requested address")
_WAITED_OUT = ("timeout", "cut_off")
_NEXT_STEPS: dict[Cause, tuple[str, str]] = {
    "abreast": ("abreast itself", "Raise `workers`, or use more cores."),
    "tap": ("the tap", "Give it a core, or search without it."),
    "simulator": ("the simulator", "Use more cores."),
}


class Limit(NamedTuple):
    """A cause, and the evidence for it."""

    cause: Cause
    why: str


class Overload(NamedTuple):
    """A route at that load, and what it can be set against."""

    arm: ArmView
    failed: Sequence[GateResult]
    light: ArmView | None  # the same route at its lightest load, if that is another
    baseline_carried: bool | None  # about this load or more; None if unknown
    is_baseline: bool


def what_gave_way(case: Overload, run: StoredRun, findings: Sequence[Finding]) -> Limit:
    """Name the limit. What is abreast's own, or the recipe's, is ruled out first."""
    arm = case.arm
    if crash := run.history.crashes.get(arm.data.key):
        cause: Cause = "gateway" if arm.data.tap and arm.data.tap.calls else "route"
        return Limit(cause, f"Its service ended: {' '.join(crash.reason.split())}")
    limit = _held_back(case) or _by_errors(case) or _by_waits(case, findings)
    if limit.cause == "upstream" and run.recipe.capacity and run.recipe.capacity.stand_in:
        return Limit("simulator", f"{limit.why} The upstream is only abreast's simulator.")
    return limit


def _held_back(case: Overload) -> Limit | None:
    arm, point = case.arm, case.arm.point
    if all(gate.name != FULL_LOAD for gate in case.failed):
        return None
    if "http_429" in point.errors:
        return _rate_limit(arm)
    if (point.send_lag_ms.mean or 0) > (mean(arm.requests.throttled_ms) or 0):
        late = f"abreast sent requests {number(point.send_lag_ms.mean)} ms late on average."
        return Limit("abreast", f"{late} {_NEXT_STEPS['abreast'][1]}")
    if (most := arm.data.route.max_in_flight) and arm.requests.in_flight.max() >= most:
        return in_flight_limit(most)
    if point.failed:
        return Limit("rate_limit", "It failed requests and asked for pauses, which abreast kept.")
    return Limit("budget", "Requests waited for room in the budget. Raise it.")


def in_flight_limit(most: int) -> Limit:
    """Return the limit of an arm that is not owned."""
    why = f"It may have {most:,} requests in flight. More needs `owned` or `consent` on the arm."
    return Limit("in_flight_limit", why)


def _rate_limit(arm: ArmView) -> Limit:
    refused, sent = arm.point.errors["http_429"], arm.point.requests
    return Limit("rate_limit", f"It answered {refused:,} of {sent:,} requests with status 429.")


def _by_errors(case: Overload) -> Limit | None:
    """Name who failed the requests, unless slow replies would have broken a gate without them."""
    arm, point = case.arm, case.arm.point
    kind = next(iter(point.errors), None)
    # A gate has no value where the failures alone have put it out of bounds.
    by_failures = any(g.value is None or g.name.startswith("error_rate") for g in case.failed)
    if kind is None or not by_failures:
        return None
    if kind == "http_429":
        return _rate_limit(arm)
    failures = f"{point.failed:,} of {point.requests:,} requests failed, most with {kind}."
    if 2 * arm.data.notes["context_overflow"] > point.failed:
        return Limit("context", "Prompts were too long for the server. Set `max_context`.")
    if any(words in point.error_examples[kind] for words in _OUR_ERRORS):
        return Limit("abreast", f"{failures} This machine ran out of files or ports.")
    if kind in _WAITED_OUT and 2 * point.failed < point.requests:
        return None  # the others show where the time went
    if not ((seen := arm.data.tap) and (seen.calls or (case.light and is_tapped(case.light)))):
        return _by_baseline(case, failures)
    if 2 * (seen.own_calls - seen.joined) < point.failed:
        return Limit("gateway", f"{failures} Most of them never reached the upstream.")
    return Limit("upstream", f"{failures} The tap saw them reach the upstream.")


def _by_waits(case: Overload, findings: Sequence[Finding]) -> Limit:
    arm, light = case.arm, case.light
    on_first = any("ttft_ms" in gate.name for gate in case.failed)
    waits = added_waits(arm, light, "ttft_ms" if on_first else "e2e_ms")
    total, what = f"{number(sum(waits))} ms", "a first token" if on_first else "a reply"
    whole = f"the {total} that load adds to {what}" if light else f"the {total} for {what}"
    if waits.ours > _OUR_SHARE * sum(waits):
        cause = max(_NEXT_STEPS, key=lambda name: getattr(waits, name))
        who, step = _NEXT_STEPS[cause]
        return Limit(cause, f"{who} ran late: {number(getattr(waits, cause))} of {whole}. {step}")
    cores = cores_of(arm)
    used = "" if cores is None else f" Its service used {cores:.0%} of a core."
    if is_tapped(arm):
        cause, ms = ("gateway", waits.gateway)
        if waits.rest > waits.gateway:
            cause, ms, used = "upstream", waits.rest, ""
        return Limit(cause, f"Of {whole} on average, the {cause} takes {number(ms)}.{used}")
    if any(f.code == "gateway_saturated" and key_of(f) == arm.data.key for f in findings):
        return Limit("gateway", f"Load adds {total} to {what} on average.{used}")
    return _by_baseline(case, f"Load adds {total} to {what} on average.{used}" if light else "")


def _by_baseline(case: Overload, evidence: str) -> Limit:
    """Without a tap, only the baseline can tell a route from its upstream."""
    if case.is_baseline:
        return Limit("upstream", f"{evidence} That is all that lies behind its URL.".strip())
    hint = {
        True: "The baseline carries this load, so the limit is this route's own.",
        False: "The baseline fails at this load too. A tap would tell gateway from upstream.",
        None: "A tap would tell gateway from upstream.",
    }[case.baseline_carried]
    return Limit("route", f"{evidence} {hint}".strip())


def idle_share(arm: ArmView, least_lag_ms: float) -> float | None:
    """Return the share of its requests' time in which abreast had not yet sent them."""
    lag_ms = arm.point.send_lag_ms.mean or 0
    unsent_ms = (mean(arm.requests.throttled_ms) or 0) + lag_ms * (lag_ms > least_lag_ms)
    return ratio(unsent_ms, unsent_ms + (mean(arm.requests.total_ms) or 0))
