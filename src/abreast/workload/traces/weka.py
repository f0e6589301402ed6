"""Read one Weka trace, in either dialect, into a checked `Trace`."""

import contextlib
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from abreast.errors import InputError
from abreast.workload.traces import blocks
from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.documents import Document
from abreast.workload.traces.hash_ids import HashIdParser, Span, set_lists_aside
from abreast.workload.traces.trace import (
    MAX_INPUT_TOKENS,
    TOLERANCE_S,
    Call,
    Position,
    Subagent,
    SubagentTime,
    TimeBase,
    Trace,
)

MAX_CALLS = 20_000
MAX_OUTPUT_TOKENS = 1_000_000
MAX_SECONDS = 10**10
MAX_NESTING = 64

_Name = Annotated[str, Meta(min_length=1, max_length=1000)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
_Tokens = Annotated[int, Meta(ge=0, le=MAX_INPUT_TOKENS)]


_TOKENS = f"a whole number of tokens from 0 to {MAX_INPUT_TOKENS:,}"
_EXPECTED = {
    "id": "a string that names the trace",
    "block_size": "the number of tokens that one hash id stands for, such as 64",
    "requests": "a list of calls and subagent markers",
    "hash_id_scope": '"local"',
    "tool_tokens": _TOKENS,
    "system_tokens": _TOKENS,
    "type": '"n" or "s" for a call, or "subagent" for a marker',
    "t": f"the start in seconds, from 0 to {MAX_SECONDS:,}",
    "in": _TOKENS,
    "out": f"a whole number of tokens from 0 to {MAX_OUTPUT_TOKENS:,}",
    "model": "the recorded model's name",
    "api_time": f"the call's duration in seconds, from 0 to {MAX_SECONDS:,}, or null",
    "agent_id": "a string that names the subagent",
    "duration_ms": "the subagent's duration in milliseconds, 0 or more, or null",
}
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_FINITE = re.compile(rb'"([^"]*)"\s*:\s*(NaN|-?Infinity)')


class WekaCall(Struct, tag="n"):
    """A model request. `hash_ids` stays unparsed, since most of it repeats the call before."""

    t: Seconds
    input: _Tokens = field(name="in")
    out: Annotated[int, Meta(ge=0, le=MAX_OUTPUT_TOKENS)]
    model: str | None = None
    api_time: Seconds | None = None
    hash_ids: Raw = Raw(b"[]")


class WekaStreamedCall(WekaCall, tag="s"):
    """A request that was streamed when recorded. It replays like any other."""


class WekaMarker(Struct, tag="subagent"):
    """The spawn of a subagent. Markers inside it parse, so that they can be refused by name."""

    t: Seconds
    agent_id: _Name
    requests: "list[WekaCall | WekaStreamedCall | WekaMarker]"
    duration_ms: Annotated[float, Meta(ge=0, le=MAX_SECONDS * 1000)] | None = None
    tool_tokens: _Tokens | None = None
    system_tokens: _Tokens | None = None


class WekaTrace(Struct):
    """One trace as it is written."""

    id: _Name
    block_size: Annotated[int, Meta(ge=1, le=MAX_INPUT_TOKENS)]
    requests: list[WekaCall | WekaStreamedCall | WekaMarker]
    hash_id_scope: str | None = None
    tool_tokens: _Tokens | None = None
    system_tokens: _Tokens | None = None


_DECODER = msgspec.json.Decoder(WekaTrace, strict=False)  # data frames write 64 as 64.0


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
    written = _decode(document)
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


def _decode(document: Document) -> WekaTrace:
    """Parse one trace and check the type and range of each field."""
    if _nesting(document.text) > MAX_NESTING:
        raise InputError(
            f"the JSON is nested deeper than the limit of {MAX_NESTING} levels",
            place=document.place(),
            fix="Remove the deeply nested value; the format itself needs 6 levels.",
        )
    try:
        return _DECODER.decode(document.text)
    except msgspec.ValidationError as error:
        raise _wrong_field(document, str(error)) from None
    except msgspec.DecodeError as error:
        raise _not_json(document, str(error)) from None


def _nesting(text: bytes) -> int:
    unescaped = re.sub(rb"\\.", b"", text) if b"\\" in text else text
    marks = np.frombuffer(unescaped.translate(None, _ALL_BUT_BRACKETS_AND_QUOTES), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.where(opens, np.int8(1), np.int8(-1)).cumsum(dtype=np.int32).max(initial=0))


def _wrong_field(document: Document, message: str) -> InputError:
    problem, _, path = message.partition(" - at `$")
    path = path.rstrip("`").lstrip(".")
    if missing := re.search(r"missing required field `(\w+)`", problem):
        problem, path = "this field is missing", f"{path}.{missing[1]}".lstrip(".")
    name = path.rpartition(".")[2]
    expected = _EXPECTED.get(name, "a JSON object for a call or a subagent marker")
    fix = f"Set `{name}` to {expected}."
    if missing and b'"requests"' not in document.text:
        fix = "This is not a Weka trace, which has `id`, `block_size` and `requests`."
    problem = problem[:1].lower() + problem[1:200]
    return InputError(problem, place=f"{document.place()}, field `{path}`", fix=fix)


def _not_json(document: Document, message: str) -> InputError:
    text = document.text
    if not (position := re.search(r" \(byte (\d+)\)", message)):
        return InputError(
            "the JSON ends in the middle of this trace",
            place=document.place(),
            fix="If the file was cut short, copy it again or remove its last trace.",
        )
    offset = int(position[1])
    place = document.place(offset=offset)
    near = text[max(0, offset - 60) : offset + 12]
    if value := _NOT_FINITE.search(near):
        name = value[1].decode(errors="replace")
        return InputError(
            f"{value[2].decode()} is not a number that JSON allows",
            place=f"{place}, field `{name}`",
            fix=f"Set `{name}` to {_EXPECTED.get(name, 'a finite number or null')}.",
        )
    excerpt = " ".join(near[-42:].decode(errors="replace").split())
    return InputError(
        f"{message[: position.start()]} near {excerpt!r}",
        place=place,
        fix="Look for a missing or extra comma, quote or bracket, or a line that was cut short.",
    )
