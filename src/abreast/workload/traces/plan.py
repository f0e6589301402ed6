"""Turn a recorded trace into a session that can be played."""

from abreast.workload.traces.messages import Segment, split_messages
from abreast.workload.traces.scaling import scale_block_size, scale_input, scale_output
from abreast.workload.traces.session import Message, Session, Turn
from abreast.workload.traces.streams import Stream
from abreast.workload.traces.timing import find_waits
from abreast.workload.traces.trace import Call, Trace


def plan_session(trace: Trace, streams: list[Stream], scale: int = 1) -> Session:
    """Plan a trace's streams. Structure follows the recorded lengths, so no scale changes it."""
    block_size = scale_block_size(trace.block_size, scale)
    waits = find_waits(streams)
    messages = _MessageTable(block_size)
    turns: dict[Call, Turn] = {}
    for stream in streams:
        prompts = split_messages(stream, trace.block_size)
        for number, (call, (blocks, last)) in enumerate(zip(stream.calls, prompts, strict=True)):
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
                blocks=blocks,
                last_message=messages.index(last),
            )
    return Session(trace.id, tuple(turns[call] for call in waits), block_size, tuple(messages.rows))


class _MessageTable:
    """Flattens linked segments into `Session.messages`."""

    def __init__(self, block_size: int) -> None:
        self.rows: list[Message] = []
        self._block_size = block_size
        self._indices: dict[Segment, int] = {}

    def index(self, segment: Segment) -> int:
        if segment not in self._indices:
            previous = self.index(segment.previous) if segment.previous else None
            self._indices[segment] = len(self.rows)
            self.rows.append(
                Message(segment.role, segment.first_block * self._block_size, previous)
            )
        return self._indices[segment]
