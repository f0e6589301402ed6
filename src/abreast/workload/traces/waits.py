"""Work out what each call waits for, and an order in which all of them can be sent."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from abreast.workload.traces.session import Event, Reason, Wait
from abreast.workload.traces.streams import Stream
from abreast.workload.traces.trace import TOLERANCE_S, Call


class _Need(NamedTuple):
    """A `Wait` on a call that has no turn index yet."""

    call: Call
    event: Event
    delay_s: float
    reason: Reason


def find_waits(streams: list[Stream]) -> dict[Call, tuple[Wait, ...]]:
    """Return each call's waits. The calls are in turn order, which the waits' indices refer to."""
    if len(streams) == 1:  # most traces; there is no order to work out
        calls = streams[0].calls
        return {calls[0]: ()} | {
            call: (Wait(number, "ended", _gap(previous.end_s, call), "previous"),)
            for number, (previous, call) in enumerate(pairwise(calls))
        }
    needs: dict[Call, list[_Need]] = {call: [] for stream in streams for call in stream.calls}
    for call, need in (*_previous(streams), *_spawns(streams), *_joins(streams)):
        needs[call].append(need)

    scopes: dict[str | None, list[Stream]] = defaultdict(list)
    for stream in streams:
        scopes[stream.subagent.agent_id if stream.subagent else None].append(stream)
    for scope in scopes.values():
        for call, earlier_calls in _cross_stream_order(scope) if len(scope) > 1 else ():
            awaited = {need.call for need in needs[call] if need.event == "ended"}
            needs[call] += [
                _Need(earlier, "ended", 0.0, "order")
                for earlier in earlier_calls
                if earlier not in awaited
            ]

    index = {call: number for number, call in enumerate(_turn_order(needs))}
    return {
        call: tuple([Wait(index[on], event, delay, why) for on, event, delay, why in needs[call]])
        for call in index
    }


def _previous(streams: list[Stream]) -> Iterator[tuple[Call, _Need]]:
    for stream in streams:
        for previous, call in pairwise(stream.calls):
            yield call, _Need(previous, "ended", _gap(previous.end_s, call), "previous")


def _spawns(streams: list[Stream]) -> Iterator[tuple[Call, _Need]]:
    groups: dict[tuple[Call, Call | None, bool], list[Stream]] = defaultdict(list)
    for stream in streams:
        if stream.spawned_by:
            groups[stream.spawned_by, stream.joined_by, stream.subagent is None].append(stream)
    for (parent, _, _), children in groups.items():
        start_s = min(child.spawned_s for child in children)
        for call in (child.calls[0] for child in children):
            if parent.end_s <= start_s + TOLERANCE_S:
                yield call, _Need(parent, "ended", _gap(start_s, call), "spawn")
            else:
                yield call, _Need(parent, "sent", _gap(parent.start_s, call), "spawn")


def _joins(streams: list[Stream]) -> Iterator[tuple[Call, _Need]]:
    for stream in streams:
        if stream.joined_by:
            yield stream.joined_by, _Need(stream.calls[-1], "ended", 0.0, "join")


def _gap(since_s: float, call: Call) -> float:
    return max(0.0, call.start_s - since_s)


def _cross_stream_order(scope: list[Stream]) -> Iterator[tuple[Call, list[Call]]]:
    """Yield each call with the calls of other streams that had ended before it began.

    Calls that it already waits for through another are left out: the sweep keeps a frontier of
    ended calls, and a call that ends takes the place of all those that it waited for.
    """
    stream_of = {call: stream for stream in scope for call in stream.calls}
    running: list[tuple[float, int, Call, set[Call]]] = []
    frontier: set[Call] = set()
    seen_by: dict[Stream, set[Call]] = defaultdict(set)  # the frontier at its last call
    for rank, call in enumerate(sorted(stream_of, key=lambda call: call.order)):
        while running and call.follows(running[0][2]):
            _, _, ended, awaited = heapq.heappop(running)
            frontier = (frontier - awaited) | {ended}
        stream = stream_of[call]
        new = [other for other in frontier - seen_by[stream] if stream_of[other] is not stream]
        yield call, sorted(new, key=lambda other: other.order)
        seen_by[stream] = frontier
        heapq.heappush(running, (call.end_s, rank, call, frontier))


def _turn_order(needs: dict[Call, list[_Need]]) -> Iterator[Call]:
    """Yield every call after all that it waits for, and otherwise by recorded start."""
    unmet = {call: len(own) for call, own in needs.items()}
    waiting_on: dict[Call, list[Call]] = defaultdict(list)
    for call, own in needs.items():
        for need in own:
            waiting_on[need.call].append(call)
    ready = sorted((call.order, call) for call, count in unmet.items() if not count)
    while ready:
        _, call = heapq.heappop(ready)
        yield call
        for waiter in waiting_on[call]:
            unmet[waiter] -= 1
            if not unmet[waiter]:
                heapq.heappush(ready, (waiter.order, waiter))
