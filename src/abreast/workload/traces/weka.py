"""Read one Weka trace, in either dialect, into a checked `Trace`."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from abreast.errors import InputError
from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.containers import Document
from abreast.workload.traces.hash_ids import HashIdParser, Span, set_lists_aside
from abreast.workload.traces.trace import TOLERANCE_S, Call, Position, Subagent, TimeBase, Trace
from abreast.workload.traces.weka_schema import (
    MAX_INPUT_TOKENS,
    WekaCall,
    WekaMarker,
    WekaTrace,
    decode,
)

MAX_CALLS = 20_000

SubagentTime = Literal["auto", "relative", "absolute"]


def read_trace(document: Document, subagent_time: SubagentTime = "auto") -> Trace:
    """Parse and check one trace. Any mistake in it is an `InputError`."""
    # The JSON parser is spared the id lists. If that fails, the whole text tells what is wrong.
    abridged, lists = set_lists_aside(document.text)
    with contextlib.suppress(InputError):
        trace = _read(replace(document, text=abridged), lists, subagent_time)
        if not lists:
            return trace
    return _read(document, {}, subagent_time)


def _read(document: Document, lists: dict[bytes, Span], subagent_time: SubagentTime) -> Trace:
    """Read a trace, and take from `lists` those that its calls stand in for."""
    written = decode(document)
    return _Reader(document.place(written.id), lists, subagent_time).trace(written)


class _Reader:
    def __init__(self, place: str, lists: dict[bytes, Span], subagent_time: SubagentTime) -> None:
        self._place, self._lists, self._subagent_time = place, lists, subagent_time
        self._blocks: dict[Position, Blocks] = {}

    def trace(self, written: WekaTrace) -> Trace:
        self._check(written)
        self._blocks = self._parse_hash_ids(dict(self._calls_by_position(written)))
        calls: list[Call] = []
        subagents: dict[str, Subagent] = {}
        for index, entry in enumerate(written.requests):
            if isinstance(entry, WekaCall):
                calls.append(self._call(entry, (index, None), 0.0))
            elif entry.agent_id in subagents:
                raise self._error(
                    f"requests[{index}].agent_id",
                    f"`{entry.agent_id}` names two subagents",
                    "Give each subagent of a trace its own id.",
                )
            else:
                subagents[entry.agent_id] = self._subagent(entry, index)
        return Trace(
            id=written.id,
            block_size=written.block_size,
            declares_scope=written.hash_id_scope is not None,
            system_tokens=(written.tool_tokens or 0) + (written.system_tokens or 0),
            calls=calls,
            subagents=list(subagents.values()),
        )

    def _check(self, written: WekaTrace) -> None:
        if written.hash_id_scope not in ("local", None):
            raise self._error(
                "hash_id_scope",
                f'the scope "{written.hash_id_scope}" is not supported',
                'Set it to "local" to replay each trace with no prefix shared between traces.',
            )
        markers = [entry for entry in written.requests if isinstance(entry, WekaMarker)]
        top_level = len(written.requests) - len(markers)
        if not top_level:
            raise self._error(
                "requests", "there is no top-level call", "Add one, or remove this trace."
            )
        if (count := top_level + sum(len(marker.requests) for marker in markers)) > MAX_CALLS:
            raise self._error(
                "requests",
                f"{count:,} calls are more than the limit of {MAX_CALLS:,}",
                "Split the trace into shorter sessions.",
            )

    def _calls_by_position(self, written: WekaTrace) -> Iterator[tuple[Position, WekaCall]]:
        for outer, entry in enumerate(written.requests):
            if isinstance(entry, WekaCall):
                yield (outer, None), entry
                continue
            for inner, call in enumerate(entry.requests):
                if isinstance(call, WekaMarker):
                    raise self._error(
                        _path((outer, inner)),
                        "a subagent marker is nested inside another",
                        "Move it to the trace's own `requests`.",
                    )
                yield (outer, inner), call

    def _parse_hash_ids(self, calls: dict[Position, WekaCall]) -> dict[Position, Blocks]:
        parser = HashIdParser()
        for position, call in calls.items():
            text = bytes(call.hash_ids)
            try:
                parser.add(*self._lists.pop(text, (text, 0, len(text))))
            except ValueError:
                raise self._error(
                    f"{_path(position)}.hash_ids",
                    f"expected a list of at most {MAX_INPUT_TOKENS:,} integers",
                    "Give one integer for each block of the prompt, in order.",
                ) from None
        return dict(zip(calls, parser.finish(), strict=True))

    def _subagent(self, marker: WekaMarker, index: int) -> Subagent:
        time_base = self._time_base(marker, index)
        origin_s = marker.t if time_base == "relative" else 0.0
        calls = [
            self._call(entry, (index, inner_index), origin_s)
            for inner_index, entry in enumerate(marker.requests)
            if isinstance(entry, WekaCall)
        ]
        if marker.duration_ms is None:
            end_s = max((call.end_s for call in calls), default=marker.t)
        else:
            end_s = marker.t + marker.duration_ms / 1000
        system_tokens = (marker.tool_tokens or 0) + (marker.system_tokens or 0)
        return Subagent(marker.agent_id, index, marker.t, end_s, system_tokens, time_base, calls)

    def _time_base(self, marker: WekaMarker, index: int) -> TimeBase | None:
        if not marker.requests or marker.t <= TOLERANCE_S:
            return None
        first_s = min(entry.t for entry in marker.requests)
        precedes_marker = first_s < marker.t - TOLERANCE_S
        if self._subagent_time == "auto":
            return "relative" if precedes_marker else "absolute"
        if self._subagent_time == "absolute" and precedes_marker:
            raise self._error(
                f"requests[{index}].requests",
                f"a call at t = {first_s:g} precedes its marker at t = {marker.t:g}",
                'These times look relative: set `subagent_time` to "relative" or "auto".',
            )
        return self._subagent_time

    def _call(self, entry: WekaCall, position: Position, origin_s: float) -> Call:
        outer, inner = position
        ids = self._blocks[position]
        start_s = origin_s + entry.t
        return Call(
            outer_index=outer,
            inner_index=inner,
            start_s=start_s,
            end_s=start_s + (entry.api_time or 0.0),
            model=entry.model or "",
            input_tokens=entry.input,
            output_tokens=entry.out,
            blocks=ids,
            block_count=blocks.length(ids),
        )

    def _error(self, field: str, problem: str, fix: str) -> InputError:
        return InputError(problem, place=f"{self._place}, field `{field}`", fix=fix)


def _path(position: Position) -> str:
    return ".".join(f"requests[{index}]" for index in position if index is not None)
