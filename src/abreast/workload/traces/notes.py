"""Count what is not replayed as written, or may not mean what its author intended."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import pairwise

from abreast.files.rows import plain
from abreast.workload.traces.streams import Stream
from abreast.workload.traces.trace import Trace


class Note(StrEnum):
    """What may be worth saying about a trace that is replayed."""

    UNSPAWNED = "Subagent calls left out because no main-stream call precedes their marker"
    EMPTY_SUBAGENT = "Subagents left out because they have no calls"
    MIXED_TIME = "Traces read with both relative and absolute subagent times (see `subagent_time`)"
    NO_SCOPE = "Traces without `hash_id_scope`, read as local"
    OUT_OF_ORDER = "Calls that start before the call listed above them, replayed in order of `t`"
    MODEL_NAMES = "Traces that spell one `model` two ways or omit it at times, which splits streams"
    NO_INPUT = "Calls with `in` = 0, sent with a prompt of one token"
    NO_OUTPUT = "Calls with `out` = 0, sent with an output limit of one token"
    NO_IDS = "Calls without `hash_ids`, whose prompts no cache can serve"
    FEW_IDS = "Calls with too few hash ids for `in` and `block_size`, filled with uncacheable text"
    MANY_IDS = "Calls with too many hash ids for `in` and `block_size`, cut to `in`"


class Tally:
    """Counts notes over the traces of a corpus. `kinds` gives their order."""

    def __init__(self, kinds: Iterable[str]) -> None:
        self._kinds = tuple(kinds)
        self._counts: Counter[str] = Counter()
        self._first_trace: dict[str, str] = {}

    def add(self, note: str, trace_id: str, count: int = 1) -> None:
        """Count the times that a note applies to a trace."""
        if count:
            self._counts[note] += count
            self._first_trace.setdefault(note, trace_id)

    def sentences(self) -> list[str]:
        """Return one sentence for each kind of note that applied."""
        return [
            f"{note}: {self._counts[note]:,} (first in {self._first_trace[note]})."
            for note in self._kinds
            if note in self._counts
        ]


def notes_on(trace: Trace, streams: list[Stream]) -> Iterator[Note]:
    """Yield a note for each time that it applies to a trace."""
    if not trace.declares_scope:
        yield Note.NO_SCOPE
    if {"relative", "absolute"} <= {subagent.time_base for subagent in trace.subagents}:
        yield Note.MIXED_TIME
    played = {stream.subagent.agent_id for stream in streams if stream.subagent}
    for subagent in trace.subagents:
        if not subagent.calls:
            yield Note.EMPTY_SUBAGENT
        elif subagent.agent_id not in played:
            yield from [Note.UNSPAWNED] * len(subagent.calls)
    for calls in (trace.calls, *(subagent.calls for subagent in trace.subagents)):
        yield from (Note.OUT_OF_ORDER for a, b in pairwise(calls) if b.start_s < a.start_s)
    played_calls = [call for stream in streams for call in stream.calls]
    if _are_inconsistent({call.model for call in played_calls}):
        yield Note.MODEL_NAMES
    for call in played_calls:
        if not call.input_tokens:
            yield Note.NO_INPUT
        if not call.output_tokens:
            yield Note.NO_OUTPUT
        whole_blocks, rest = divmod(call.input_tokens, trace.block_size)
        if call.block_count < whole_blocks:
            yield Note.FEW_IDS if call.blocks else Note.NO_IDS
        elif call.block_count > whole_blocks + bool(rest):
            yield Note.MANY_IDS


def _are_inconsistent(models: set[str]) -> bool:
    return len(models) > 1 and ("" in models or len(set(map(plain, models))) < len(models))
