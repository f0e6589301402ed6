"""Shrink one trace, read the copy back, and mend it until it replays as the original does."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from abreast.workload.traces.chains import PREAMBLE_LIMIT_TOKENS, find_chains, is_stale
from abreast.workload.traces.containers import Document
from abreast.workload.traces.distill_clock import Clock
from abreast.workload.traces.messages import split_messages
from abreast.workload.traces.scaling import scale_output, scale_recorded
from abreast.workload.traces.streams import Stream, find_streams
from abreast.workload.traces.timing import find_waits
from abreast.workload.traces.trace import Call, Trace
from abreast.workload.traces.weka import read_trace
from abreast.workload.traces.weka_writer import TraceWriter


class Shrunk(NamedTuple):
    """A scaled copy of a trace, and how it departs from the plain rules."""

    line: bytes
    dropped_keys: set[str]
    long_pauses: int  # left over the splice limit
    long_replies: int  # left over the preamble's limit
    added_output: int  # the tokens that those have beyond their scaled length
    longer_prompts: int  # by a token, for their last message
    renamed_streams: int
    is_faithful: bool  # the same streams, waits and whole blocks


def shrink(
    document: Document, trace: Trace, scale: int, time_scale: float, idle_cap_s: float
) -> Shrunk:
    """Scale a trace's lengths and times.

    Chain detection has two thresholds that do not scale. Where crossing one would regroup the
    calls, the pause or the reply in question is left just long enough.
    """
    streams = find_streams(trace)
    shape = _shape(trace, streams)
    keeps_time = time_scale == 1 and math.isinf(idle_cap_s)
    prompts = dict(_emptied_prompts(trace, streams, scale))
    pauses: list[tuple[Call, Call]] = []
    replies: dict[Call, int] = {}
    while True:
        clock = None if keeps_time else Clock(trace, time_scale, idle_cap_s, pauses)
        writer = TraceWriter(trace, scale, clock, prompts, replies)
        line = writer.line(document)
        copy = read_trace(replace(document, text=line))
        new_streams = find_streams(copy)
        if is_faithful := _shape(copy, new_streams) == shape:
            break
        if openings := set(_false_preambles(trace, copy)) - replies.keys():
            replies |= dict.fromkeys(openings, PREAMBLE_LIMIT_TOKENS + 1)
        elif splices := [p for p in _false_splices(trace, new_streams) if p not in pauses]:
            pauses += splices
        else:
            break
    renamed = sum(a.name != b.name for a, b in zip(streams, new_streams, strict=False))
    return Shrunk(
        line=line,
        dropped_keys=writer.dropped_keys,
        long_pauses=len(pauses),
        long_replies=len(replies),
        added_output=sum(n - scale_output(c.output_tokens, scale) for c, n in replies.items()),
        longer_prompts=len(prompts),
        renamed_streams=renamed,
        is_faithful=is_faithful,
    )


def _emptied_prompts(trace: Trace, streams: list[Stream], scale: int) -> Iterator[tuple[Call, int]]:
    """Yield each call whose last message rounds away, with an `in` that leaves it one token.

    A replay would otherwise make a user message of the reply before it, and so change the roles.
    """
    for stream in streams if scale > 1 else ():
        messages = split_messages(stream, trace.block_size)
        for call, (_, last) in zip(stream.calls, messages, strict=True):
            start = last.first_block * trace.block_size // scale
            if 0 < scale_recorded(call, trace.block_size, scale)[0] <= start:
                yield call, start + 1


def _shape(trace: Trace, streams: list[Stream]) -> object:
    """All that decides what is sent and what it waits for, without lengths, delays and labels."""
    turns = [
        (
            call.position,
            min(call.block_count, call.input_tokens // trace.block_size),
            [(wait.turn, wait.event, wait.reason) for wait in waits],
        )
        for call, waits in find_waits(streams).items()
    ]
    return turns, [
        (stream.system_blocks, [call.position for call in stream.calls]) for stream in streams
    ]


def _false_preambles(trace: Trace, copy: Trace) -> Iterator[Call]:
    """Yield the recorded opening calls that only the copy sets aside."""
    scopes = ([each.calls, *(sub.calls for sub in each.subagents)] for each in (trace, copy))
    for before, after in zip(*scopes, strict=True):
        if before and find_chains(after)[0].has_preamble > find_chains(before)[0].has_preamble:
            yield min(before, key=lambda call: call.order)


def _false_splices(trace: Trace, new_streams: list[Stream]) -> Iterator[tuple[Call, Call]]:
    """Yield the recorded calls that the copy joins, though their pause had ruled that out."""
    recorded = {call.position: call for call in trace.all_calls()}
    for stream in new_streams:
        for end, call in pairwise(recorded[c.position] for c in stream.calls if c.blocks):
            if is_stale(end, call):
                yield end, call
