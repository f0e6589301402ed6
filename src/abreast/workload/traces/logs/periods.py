"""The period that each format's calls stand for, which sets how many of them a month holds."""

import math
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from abreast.workload.traces.calls import DAY_S, whole_days_s

KEPT_S = 30 * DAY_S  # for so long after its last call Claude Code keeps a session
_WEEKEND_S = 3 * DAY_S


class Period(NamedTuple):
    """From one time to another."""

    start_s: float
    end_s: float


ALWAYS = Period(-math.inf, math.inf)


def spans_of(
    logged: Mapping[str, Period], agents: Collection[str], chosen: Period
) -> dict[str, float]:
    """Return the seconds that stand behind each format's calls within the `chosen` dates.

    An export covers its own period only. The logs of `agents` are always on, so they share an end.
    Each has its own start, as Claude Code deletes its logs and Codex never does. But a tool that
    was first tried today has not been in use for only an hour.
    """
    periods = {name: _within(period, chosen) for name, period in logged.items()}
    if shared := [name for name in periods if name in agents]:
        end_s = max(periods[name].end_s for name in shared)
        latest_s = max(end_s - KEPT_S, min(periods[name].start_s for name in shared))
        periods |= {name: Period(min(periods[name].start_s, latest_s), end_s) for name in shared}
    return {name: _span_s(period, chosen) for name, period in periods.items()}


def _within(logged: Period, chosen: Period) -> Period:
    """Chosen days without a call count, but not those long before or after the logs."""
    reached_s = min(logged.end_s + _WEEKEND_S, max(logged.end_s, time.time()))
    end_s = chosen.end_s if chosen.end_s <= reached_s else logged.end_s
    return Period(max(logged.start_s, chosen.start_s), end_s)


def _span_s(period: Period, chosen: Period) -> float:
    span_s = max(0, period.end_s - period.start_s)
    # A change of the clocks makes chosen days an hour longer.
    return round(span_s / DAY_S) * DAY_S if period == chosen else whole_days_s(span_s)
