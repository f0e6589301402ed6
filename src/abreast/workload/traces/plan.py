"""Turn a recorded trace into a session: each turn's lengths, scaled, and its messages.

A trace has lengths and hash ids but no roles. What a prompt adds to the one before is taken to be
the previous reply, followed by whatever the user or a tool said next.
"""

from dataclasses import dataclass
from math import isqrt

from abreast.errors import InputError
from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.session import Message, Role, Session, Turn
from abreast.workload.traces.streams import Stream
from abreast.workload.traces.trace import Call, Trace
from abreast.workload.traces.waits import find_waits


@dataclass(eq=False, slots=True)
class Segment:
    """A message that begins at a block and runs until the next, linked to the one before it."""

    role: Role
    first_block: int
    previous: "Segment | None"
    number: int  # position in the prompt, from 1


@dataclass(slots=True)
class _Step:
    """How one call changes its stream's prompt. Counts are in blocks."""

    blocks: Blocks
    size: int
    kept: int
    reply: int  # the most that the previous reply may take of what is new
    has_filler: bool


def plan_session(trace: Trace, streams: list[Stream], scale: int = 1) -> Session:
    """Plan a trace's streams. Structure follows the recorded lengths, so no scale changes it."""
    block_size = scale_block_size(trace.block_size, scale)
    waits = find_waits(streams)
    indices: dict[Segment, int] = {}  # into the session's messages
    turns: dict[Call, Turn] = {}
    for stream in streams:
        prompts = split_messages(stream, trace.block_size)
        for number, (call, (whole, last)) in enumerate(zip(stream.calls, prompts, strict=True)):
            turns[call] = Turn(
                stream=stream.name,
                number=number,
                recorded_start_s=call.start_s,
                recorded_end_s=call.end_s,
                input_tokens=max(scale_input(call.input_tokens, scale), last.number),
                output_tokens=scale_output(call.output_tokens, scale),
                waits=waits[call],
                outer_index=call.outer_index,
                inner_index=call.inner_index,
                blocks=whole,
                last_message=_index(last, indices),
            )
    messages = tuple(
        Message(
            each.role,
            each.first_block * block_size,
            indices[each.previous] if each.previous else None,
        )
        for each in indices
    )
    return Session(trace.id, tuple(turns[call] for call in waits), block_size, messages)


def _index(segment: Segment, indices: dict[Segment, int]) -> int:
    """Number a segment, after all those before it in its prompt."""
    if segment.previous and segment.previous not in indices:
        _index(segment.previous, indices)
    return indices.setdefault(segment, len(indices))


def scale_block_size(block_size: int, scale: int, *, place: str | None = None) -> int:
    """Divide a block size, or refuse a scale that would leave blocks of unequal length."""
    if scale < 1 or block_size % scale:
        small = [factor for factor in range(1, isqrt(block_size) + 1) if block_size % factor == 0]
        factors = sorted({*small, *(block_size // factor for factor in small)})
        raise InputError(
            f"scale {scale} does not divide the `block_size` of {block_size}",
            place=place,
            fix=f"Set `scale` to one of: {', '.join(map(str, factors))}.",
        )
    return block_size // scale


def scale_input(tokens: int, scale: int) -> int:
    """Divide a prompt length, rounding down, which keeps its number of whole blocks."""
    return max(1, tokens // scale)


def scale_output(tokens: int, scale: int) -> int:
    """Divide a reply length, rounding up. No server takes a limit of 0."""
    return max(1, -(-tokens // scale))


def split_messages(stream: Stream, block_size: int) -> list[tuple[Blocks, Segment]]:
    """Return, for each call, the whole blocks of its prompt and its last message."""
    prompts = []
    last: Segment | None = None
    steps = _steps(stream, block_size)
    for step in steps:
        # A prompt ends with a user message, so without filler its last block is the user's.
        room = step.size - step.kept - (not step.has_filler)
        last = _cut(last, step.kept)
        role: Role = "system" if step is steps[0] else "assistant"
        share = stream.system_blocks if step is steps[0] else step.reply * _has_user(last)
        share = max(0, min(share, room))
        if share:
            last = _append(last, role, step.kept)
        if room >= 0:
            last = _append(last, "user", step.kept + share)
        elif last is None or last.role != "user":
            last = _append(_cut(last, step.size - 1), "user", step.size - 1)
        prompts.append((step.blocks, last))
    return prompts


def _steps(stream: Stream, block_size: int) -> list[_Step]:
    steps: list[_Step] = []
    previous: Blocks = ()
    reply = 0
    for call in stream.calls:
        size = min(call.block_count, call.input_tokens // block_size)
        whole = call.blocks if size == call.block_count else blocks.head(call.blocks, size)
        has_filler = max(1, call.input_tokens) > size * block_size
        step = _Step(whole, size, blocks.common_prefix(previous, whole), reply, has_filler)
        if step.kept == size and not has_filler:
            _give_to_user(steps, size - 1)
        steps.append(step)
        previous, reply = whole, -(-call.output_tokens // block_size)
    return steps


def _give_to_user(steps: list[_Step], block: int) -> None:
    """Keep a block out of the reply that would hold it, since a later prompt ends there."""
    origin = next(step for step in reversed(steps) if step.kept <= block)
    origin.reply = min(origin.reply, block - origin.kept)


def _cut(last: Segment | None, size: int) -> Segment | None:
    while last and last.first_block >= size:
        last = last.previous
    return last


def _has_user(last: Segment | None) -> bool:
    while last and last.role != "user":
        last = last.previous
    return last is not None


def _append(last: Segment | None, role: Role, first_block: int) -> Segment:
    return Segment(role, first_block, last, last.number + 1 if last else 1)
