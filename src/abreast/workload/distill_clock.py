"""A shorter clock for a trace, on which all that happened keeps its order.

Every dependency in a replay comes from comparing two recorded times. So the instants at which
anything starts or ends are mapped by one strictly rising function, onto whole milliseconds:
`duration_ms` can hold those, and they are too far apart for any tolerance to confuse.
"""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from abreast.workload.trace import TOLERANCE_S, Call, Subagent, Trace

SPLICE_LIMIT_S = 3600  # after a longer pause, a much smaller prompt is a new conversation

_HAIR_S = 1e-7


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
        calls = [*trace.calls, *(call for each in trace.subagents for call in each.calls)]
        self._starts = sorted({*(c.start_s for c in calls), *map(_spawn_s, trace.subagents)})
        spans = [(call.start_s, self._end_s(call.start_s, call.end_s)) for call in calls]
        ends = [self._end_s(_spawn_s(each), each.end_s) for each in trace.subagents]
        self._instants = np.unique([0.0, *self._starts, *ends, *(end for _, end in spans)])

        recorded = np.diff(self._instants)
        begun, ended = (
            np.searchsorted(np.sort(t), self._instants, "right") for t in zip(*spans, strict=True)
        )
        is_idle = (begun == ended)[:-1]
        lengths = recorded / time_scale
        gap = np.cumsum(~is_idle)[is_idle]  # a marker's start or end may cut one gap into parts
        gap_lengths = np.bincount(gap, lengths[is_idle])[gap]
        lengths[is_idle] *= np.minimum(gap_lengths, idle_cap_s) / np.maximum(gap_lengths, 1e-300)

        for earlier, later in kept_apart:
            between = range(*np.searchsorted(self._instants, [earlier.end_s, later.start_s]))
            # Give back recorded time, idle time first. No span grows past its recorded length,
            # so no other pair is pushed over the limit.
            lacking = SPLICE_LIMIT_S + 1 - lengths[between].sum()
            for part in sorted(between, key=lambda part: (not is_idle[part], -recorded[part])):
                restored = max(0.0, min(lacking, recorded[part] - lengths[part]))
                lengths[part] += restored
                lacking -= restored

        rounded = np.rint(np.concatenate([[0.0], lengths.cumsum()]) * 1000).astype(np.int64)
        ranks = np.arange(len(rounded))
        self._ticks = np.maximum.accumulate(rounded - ranks) + ranks  # at least 1 ms apart
        self._tick_at = dict(zip(self._instants.tolist(), self._ticks.tolist(), strict=True))

    def call(self, call: Call) -> tuple[float, float]:
        """Return a call's new `t` and `api_time`."""
        end_s = self._end_s(call.start_s, call.end_s)
        start, end = self._tick_at[call.start_s], self._tick_at[end_s]
        t, api_time, next_t = start / 1000, (end - start) / 1000, end / 1000
        # The harness orders streams with no tolerance, in milliseconds, and 0.1 + 0.2 > 0.3.
        overshoots = t + api_time > next_t or t * 1000 + api_time * 1000 > next_t * 1000
        if overshoots and self._is_start(end_s):
            api_time = round(api_time - _HAIR_S, 7)
        return t, api_time

    def marker(self, subagent: Subagent) -> tuple[float, int]:
        """Return a marker's new `t` and `duration_ms`."""
        start_s = _spawn_s(subagent)
        start, end = self._tick_at[start_s], self._tick_at[self._end_s(start_s, subagent.end_s)]
        return start / 1000, end - start

    def between(self, from_s: float, to_s: float) -> float:
        """Return the new length of any stretch of recorded time."""
        # Only the neighbouring instants are handed over, or each call would convert them all.
        first, last = np.searchsorted(self._instants, [from_s, to_s])
        near = slice(max(0, first - 1), last + 1)
        start, end = np.interp([from_s, to_s], self._instants[near], self._ticks[near])
        return round(float(end - start) / 1000, 3)

    def _end_s(self, start_s: float, end_s: float) -> float:
        """Move an end back onto the first start that, within the tolerance, counts as after it."""
        index = bisect_left(self._starts, end_s, key=lambda start: start + TOLERANCE_S)
        return max(start_s, min([end_s, *self._starts[index : index + 1]]))

    def _is_start(self, instant_s: float) -> bool:
        index = bisect_left(self._starts, instant_s)
        return self._starts[index : index + 1] == [instant_s]


def _spawn_s(subagent: Subagent) -> float:
    """A call that is a hair ahead of its marker must not end up a tick ahead, and look relative."""
    return min([subagent.start_s, *(call.start_s for call in subagent.calls)])
