"""Turn a recorded trace into a session: each turn's lengths, its messages and what it waits for.

A trace has lengths and hash ids but no roles. What a prompt adds to the one before is taken to be
the previous reply, followed by whatever the user or a tool said next.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.session import Event, Message, Reason, Role, Session, Turn, Wait
from abreast.workload.traces.streams import Stream
from abreast.workload.traces.trace import TOLERANCE_S, Call, Position, Trace


@dataclass(slots=True)
class _Step:
    """How one call changes its stream's prompt. Counts are in blocks."""

    blocks: Blocks  # the prompt's whole blocks
    kept: int
    room: int  # for what comes before the user's new message; -1 if the prompt adds nothing
    reply: int  # the most of that which the previous reply may take


def plan_session(trace: Trace, streams: list[Stream], scale: int = 1) -> Session:
    """Plan a trace's streams. Structure follows the recorded lengths, so no scale changes it."""
    block_size = trace.block_size // scale
    waits = find_waits(streams)
    messages: list[Message] = []
    turns: dict[Call, Turn] = {}
    for stream in streams:
        prompts = split_messages(stream, trace.block_size, scale, messages)
        for number, (call, whole, prompt) in enumerate(prompts):
            turns[call] = Turn(
                stream=stream.name,
                number=number,
                recorded_start_s=call.start_s,
                recorded_end_s=call.end_s,
                input_tokens=max(call.input_tokens // scale, len(prompt)),  # a token a message
                output_tokens=max(1, scale_up(call.output_tokens, scale)),  # no server takes 0
                waits=waits[call],
                outer_index=call.position[0],
                inner_index=call.position[1],
                blocks=whole,
                last_message=prompt[-1],
            )
    return Session(trace.id, tuple(turns[call] for call in waits), block_size, tuple(messages))


def scale_up(tokens: int, scale: int) -> int:
    """Divide a length, rounding up. A prompt's rounds down instead, to keep its whole blocks."""
    return -(-tokens // scale)


def _steps(stream: Stream, block_size: int) -> list[_Step]:
    steps: list[_Step] = []
    previous: Blocks = ()
    reply = 0
    for call in stream.calls:
        size = min(call.block_count, call.input_tokens // block_size)
        whole = call.blocks if size == call.block_count else blocks.head(call.blocks, size)
        kept = blocks.common_prefix(previous, whole)
        # A prompt ends with a user message, so without filler its last block is the user's.
        room = size - kept - (max(1, call.input_tokens) == size * block_size)
        if room < 0:  # so keep that block out of the earlier reply that would hold it
            origin = next(step for step in reversed(steps) if step.kept < size)
            origin.reply = min(origin.reply, size - 1 - origin.kept)
        steps.append(_Step(whole, kept, room, reply))
        previous, reply = whole, scale_up(call.output_tokens, block_size)
    return steps


def split_messages(
    stream: Stream, recorded_block_size: int, scale: int, messages: list[Message]
) -> Iterator[tuple[Call, Blocks, list[int]]]:
    """Add to `messages`, and yield each call with its whole blocks and its messages' indices."""
    steps, block_size = _steps(stream, recorded_block_size), recorded_block_size // scale
    prompt: list[int] = []

    def cut(block: int) -> None:
        while prompt and messages[prompt[-1]].start >= block * block_size:
            prompt.pop()

    def begin(role: Role, block: int) -> None:
        messages.append(Message(role, block * block_size, prompt[-1] if prompt else None))
        prompt.append(len(messages) - 1)

    for call, step in zip(stream.calls, steps, strict=True):
        cut(step.kept)
        has_user = bool(prompt) and messages[prompt[-1]].role != "system"
        share = min(stream.system_blocks if step is steps[0] else step.reply * has_user, step.room)
        if share > 0:
            begin("system" if step is steps[0] else "assistant", step.kept)
        if step.room >= 0:
            begin("user", step.kept + share)
        elif messages[prompt[-1]].role != "user":
            cut(step.kept - 1)
            begin("user", step.kept - 1)
        yield call, step.blocks, prompt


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
    needs: dict[Call, list[_Need]] = {}
    scopes: dict[str | None, list[Stream]] = defaultdict(list)
    for stream in streams:
        needs[stream.calls[0]] = []
        for previous, call in pairwise(stream.calls):
            needs[call] = [_Need(previous, "ended", _gap(previous.end_s, call), "previous")]
        if stream.joined_by:
            needs[stream.joined_by].append(_Need(stream.calls[-1], "ended", 0.0, "join"))
        scopes[stream.subagent.agent_id if stream.subagent else None].append(stream)
    for call, need in _spawns(streams):
        needs[call].append(need)
    for scope in scopes.values():
        for call, earlier in _cross_stream_order(scope) if len(scope) > 1 else ():
            awaited = {need.call for need in needs[call] if need.event == "ended"}
            needs[call] += [_Need(on, "ended", 0.0, "order") for on in earlier if on not in awaited]
    index = {call: number for number, call in enumerate(_turn_order(needs))}
    return {
        call: tuple([Wait(index[on], event, delay, why) for on, event, delay, why in needs[call]])
        for call in index
    }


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
    graph = TopologicalSorter({call: [need.call for need in own] for call, own in needs.items()})
    graph.prepare()
    ready: list[tuple[tuple[float, Position], Call]] = []
    while graph.is_active():
        for call in graph.get_ready():
            heapq.heappush(ready, (call.order, call))
        _, call = heapq.heappop(ready)
        graph.done(call)
        yield call
