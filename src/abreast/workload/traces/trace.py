"""A recording as it was made: its text, and its calls on one clock, not yet planned or scaled."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from abreast.workload.traces.blocks import Blocks

TimeBase = Literal["relative", "absolute"]
SubagentTime = Literal["auto", "relative", "absolute"]
Position = tuple[int, int | None]  # in the trace's `requests`, then in a marker's

TOLERANCE_S = 1e-6  # recorded times this close count as equal


class TraceFile(Struct, frozen=True):
    """A file of a corpus, in any format. It is opened when it is first read, and is read once."""

    name: str
    chunks: Iterator[bytes]  # UTF-8, with plain line feeds and no byte-order marks


class Document(Struct, frozen=True):
    """The JSON text of one trace, and where it begins."""

    text: bytes
    file: str
    line: int

    def place(self, trace_id: str | None = None, *, offset: int = 0) -> str:
        """Name its file, line and trace. Without an id, take the first that the text shows."""
        if trace_id is None and (match := re.search(rb'"id"\s*:\s*"([^"]{1,200})"', self.text)):
            trace_id = match[1].decode(errors="replace")
        line = self.line + self.text.count(b"\n", 0, offset)
        return f"{self.file}, line {line}" + (f", trace {trace_id}" if trace_id else "")


class CacheUse(Struct, frozen=True, omit_defaults=True, gc=False):
    """The input tokens that the provider's cache read or wrote, as logged. The rest is plain."""

    read: Annotated[int, Meta(ge=0)] = 0
    write_5m: Annotated[int, Meta(ge=0)] = 0  # or for a lifetime that the log does not give
    write_1h: Annotated[int, Meta(ge=0)] = 0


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
    cache: CacheUse | None = None  # None if the trace does not say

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
    span_s: float | None = None  # of the logs that it was imported from
    reuse_is_inferred: bool = False

    def all_calls(self) -> list[Call]:
        """Return its own calls, then its subagents'."""
        return [*self.calls, *(call for subagent in self.subagents for call in subagent.calls)]
