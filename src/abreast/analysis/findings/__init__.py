"""Named diagnoses. A new one is a file here and a row in `FINDERS`: see `analysis/view.py`."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from abreast.analysis.findings import (
    cache,
    context,
    harm,
    open_loop,
    proxies,
    reasoning,
    replies,
    saturation,
    simulator,
    tap,
    timing,
    tools,
    usage,
)
from abreast.analysis.summary import Finding
from abreast.analysis.view import RungView

Finder = Callable[[RungView], Iterable[Finding]]


class Row(NamedTuple):
    """A finder, and what follows from its findings. Only gates decide the verdict."""

    find: Finder
    # A rung's findings are listed arm by arm, and then those about the rung as a whole. A finder
    # about the run is given the last rung only.
    about: Literal["arm", "rung", "run"] = "arm"
    bars_publishing: str | None = None  # the reason that a run with such a finding is given


FINDERS = [
    Row(harm.find_more_failures),
    Row(harm.find_higher_cost),
    Row(harm.find_slow_replies),
    Row(harm.find_harm_under_load),
    Row(saturation.find_gateway_saturation),
    Row(open_loop.find_held_back, bars_publishing=open_loop.HELD_BACK),
    Row(open_loop.find_growing_queue),
    Row(cache.find_lost_discount),
    Row(timing.find_unlike_streaming),
    Row(proxies.find_unlike_proxies),
    Row(timing.find_buffering),
    Row(timing.find_client_saturation, bars_publishing=timing.TOO_BUSY),
    Row(tap.find_tap_saturation, bars_publishing=tap.TOO_BUSY),
    Row(tap.find_unknown_hop),
    Row(tap.find_own_answers),
    Row(tap.find_retries),
    Row(tap.find_added_calls),
    Row(tap.find_grown_prompts),
    Row(tap.find_calls_left_running),
    Row(simulator.find_late_simulator),
    Row(context.find_context_overflow),
    Row(replies.find_reply_faults),
    Row(usage.find_usage_faults),
    Row(reasoning.find_hidden_reasoning),
    Row(tools.find_unrecorded_requests),
    Row(tools.find_router_faults),
    Row(replies.find_unpriced_models),
    Row(replies.find_open_grades),
    Row(replies.find_missing_answers),
    Row(tools.find_hidden_retries),
    Row(tools.find_same_routes),
    Row(cache.find_remembered_questions, about="rung"),
    Row(cache.find_contamination, about="rung"),
    Row(cache.find_cache_loss, about="rung"),
    Row(timing.find_upstream_saturation, about="rung"),
    Row(tools.find_ledger_faults, about="run"),
]


def find_all(rungs: list[RungView]) -> tuple[list[Finding], list[str]]:
    """Return a run's findings, and the reasons that they give not to publish it."""
    found: list[tuple[Row, Finding]] = []
    for rung in rungs:
        rows = [row for row in FINDERS if row.about != "run" or rung is rungs[-1]]
        here = [(row, each) for row in rows for each in row.find(rung)]
        names = [arm.name for arm in rung.arms]
        here.sort(key=lambda it: names.index(it[1].arm) if it[0].about == "arm" else len(names))
        found += here
    reasons = (f"{row.bars_publishing} ({each.code})" for row, each in found if row.bars_publishing)
    return [each for _, each in found], list(dict.fromkeys(reasons))
