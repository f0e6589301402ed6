"""A recording as it was made: checked and put on one clock, but not yet planned or scaled."""

from typing import Literal

from msgspec import Struct

from abreast.workload.traces.blocks import Blocks

TimeBase = Literal["relative", "absolute"]
SubagentTime = Literal["auto", "relative", "absolute"]
Position = tuple[int, int | None]  # in the trace's `requests`, then in a marker's

TOLERANCE_S = 1e-6  # recorded times this close count as equal


class Call(Struct, frozen=True, eq=False, gc=False):
    """One recorded model request. Times are seconds from the start of the trace."""

    position: Position  # which a scaled copy keeps
    start_s: float
    end_s: float
    model: str
    input_tokens: int
    output_tokens: int
    blocks: Blocks
    block_count: int

    @property
    def order(self) -> tuple[float, Position]:
        """The key that sorts calls by start, then by place in the file."""
        return self.start_s, self.position

    def follows(self, other: "Call") -> bool:
        """Return whether `other` had ended when this call began."""
        return other.end_s <= self.start_s + TOLERANCE_S


class Subagent(Struct, frozen=True):
    """A subagent marker and its calls."""

    agent_id: str
    outer_index: int
    start_s: float
    end_s: float
    system_tokens: int  # tool definitions included
    time_base: TimeBase | None  # None when both readings agree
    calls: list[Call]


class Trace(Struct, frozen=True):
    """One recorded session. Hash ids are renumbered from 0; equal ids stay equal."""

    id: str
    block_size: int
    declares_scope: bool
    system_tokens: int  # tool definitions included
    calls: list[Call]
    subagents: list[Subagent]

    def all_calls(self) -> list[Call]:
        """Return its own calls, then its subagents'."""
        return [*self.calls, *(call for subagent in self.subagents for call in subagent.calls)]
