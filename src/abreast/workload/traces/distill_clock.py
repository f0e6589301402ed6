"""A shorter clock for a trace, on which all that happened keeps its order.

Every dependency in a replay comes from comparing two recorded times. So the instants at which
anything starts or ends are mapped by one rising function, each onto a millisecond of its own:
`duration_ms` can hold those, and they are too far apart for any tolerance to confuse.
"""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from abreast.workload.traces.chains import SPLICE_LIMIT_S
from abreast.workload.traces.trace import TOLERANCE_S, Call, Subagent, Trace

_NUDGE_S = 1e-8

_Seconds = NDArray[np.float64]


class Clock:
    """Divides time by `time_scale`, and then caps each gap in which no call is in flight.

    From the end of the first call to the start of the second, each pair in `kept_apart` stays
    further apart than the splice limit.
    """

    def __init__(
        self,
        trace: Trace,
        time_scale: float,
        idle_cap_s: float,
        kept_apart: Iterable[tuple[Call, Call]] = (),
    ) -> None:
        calls = trace.all_calls()
        self._starts: list[float] = []  # the first of each group that lies within the tolerance
        self._rank_of: dict[float, int] = {}  # each start's place in its group
        rank = 0
        for start_s in sorted({*(call.start_s for call in calls), *map(_spawn_s, trace.subagents)}):
            if not self._starts or start_s > self._starts[-1] + TOLERANCE_S:
                self._starts.append(start_s)
                rank = 0
            self._rank_of[start_s] = rank
            rank += 1
        starts = sorted(self._instant(call.start_s) for call in calls)
        ends = sorted(self._instant(call.end_s) for call in calls)
        marker_ends = [self._instant(subagent.end_s) for subagent in trace.subagents]
        self._instants = np.unique([0.0, *self._starts, *ends, *marker_ends])
        begun, ended = (np.searchsorted(times, self._instants, "right") for times in (starts, ends))
        is_idle = (begun == ended)[:-1]  # from each instant to the next

        lengths = _shortened(np.diff(self._instants), is_idle, time_scale, idle_cap_s)
        for earlier, later in kept_apart:
            first, last = np.searchsorted(
                self._instants, [self._instant(earlier.end_s), self._instant(later.start_s)]
            )
            recorded = np.diff(self._instants[first : last + 1])
            _lengthen(lengths[first:last], recorded, is_idle[first:last])

        rounded = np.rint(np.concatenate([[0.0], lengths.cumsum()]) * 1000).astype(np.int64)
        ranks = np.arange(len(rounded))
        self._ticks = np.maximum.accumulate(rounded - ranks) + ranks  # at least 1 ms apart
        self._tick_at: dict[float, int] = dict(
            zip(self._instants.tolist(), self._ticks.tolist(), strict=True)
        )

    def call(self, call: Call) -> tuple[float, float]:
        """Return a call's new `t` and `api_time`."""
        t, end_s = self._t(call.start_s), self._instant(call.end_s)
        next_t = self._tick_at[end_s] / 1000
        api_time = max(0.0, round(next_t - t, 9))
        # The harness orders streams with no tolerance, in milliseconds, and 0.1 + 0.2 > 0.3.
        overshoots = t + api_time > next_t or t * 1000 + api_time * 1000 > next_t * 1000
        if overshoots and api_time and end_s in self._rank_of:
            api_time = round(api_time - _NUDGE_S, 9)
        return t, api_time

    def marker(self, subagent: Subagent) -> tuple[float, int]:
        """Return a marker's new `t` and `duration_ms`."""
        start_s = _spawn_s(subagent)
        start, end = (self._tick_at[self._instant(s)] for s in (start_s, subagent.end_s))
        return self._t(start_s), end - start

    def between(self, from_s: float, to_s: float) -> float:
        """Return the new length of any stretch of recorded time."""
        # Only the neighbouring instants are handed over, or each call would convert them all.
        first, last = np.searchsorted(self._instants, [from_s, to_s])
        near = slice(max(0, first - 1), last + 1)
        start, end = np.interp([from_s, to_s], self._instants[near], self._ticks[near])
        return round(float(end - start) / 1000, 3)

    def _instant(self, time_s: float) -> float:
        """Move a time back onto a start that, within the tolerance, it equals."""
        index = bisect_left(self._starts, time_s, key=lambda start: start + TOLERANCE_S)
        return min([time_s, *self._starts[index : index + 1]])

    def _t(self, start_s: float) -> float:
        """Starts that share a tick stay just apart, since calls are sorted with no tolerance."""
        tick = self._tick_at[self._instant(start_s)]
        return round(tick / 1000 + self._rank_of[start_s] * _NUDGE_S, 9)


def _shortened(
    recorded: _Seconds, is_idle: NDArray[np.bool_], time_scale: float, idle_cap_s: float
) -> _Seconds:
    lengths = recorded / time_scale
    gap = np.cumsum(~is_idle)[is_idle]  # a marker's start or end may cut one gap into parts
    whole = np.bincount(gap, lengths[is_idle])[gap]
    lengths[is_idle] *= np.divide(idle_cap_s, whole, np.ones(len(gap)), where=whole > idle_cap_s)
    return lengths


def _lengthen(lengths: _Seconds, recorded: _Seconds, is_idle: NDArray[np.bool_]) -> None:
    """Give back recorded time, idle time first, until the lengths add up to over the limit.

    No part grows past its recorded length, so no other pause is pushed over the limit.
    """
    lacking = SPLICE_LIMIT_S + 1 - lengths.sum()
    for part in np.lexsort((-recorded, ~is_idle)):
        restored = max(0.0, min(lacking, recorded[part] - lengths[part]))
        lengths[part] += restored
        lacking -= restored


def _spawn_s(subagent: Subagent) -> float:
    """A call that is just ahead of its marker must not end up a tick ahead, and look relative."""
    return min([subagent.start_s, *(call.start_s for call in subagent.calls)])
