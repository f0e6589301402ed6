"""Divide a stream's prompts into system, user and assistant messages.

A trace has lengths and hash ids but no roles. What a prompt adds to the one before is taken to be
the previous reply, followed by whatever the user or a tool said next.
"""

from dataclasses import dataclass

from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.session import Role
from abreast.workload.traces.streams import Stream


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
