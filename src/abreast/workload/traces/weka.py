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
from abreast.workload.traces.blocks import Blocks, HashIdParser, Span, set_lists_aside
from abreast.workload.traces.trace import (
    TOLERANCE_S,
    CacheUse,
    Call,
    Document,
    Position,
    Subagent,
    SubagentTime,
    TimeBase,
    Trace,
)

MAX_CALLS = 20_000
MAX_INPUT_TOKENS = 10_000_000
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
    "span_s": "the length of the logged period in seconds, or null",
    "reuse": '"observed" or "inferred"',
    "cache": "an object with the tokens of `read`, `write_5m` and `write_1h`, or null",
    **dict.fromkeys(("read", "write_5m", "write_1h"), _TOKENS),
    "agent_id": "a string that names the subagent",
    "duration_ms": "the subagent's duration in milliseconds, 0 or more, or null",
}
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_FINITE = re.compile(r'"([^"]*)"\s*:\s*(NaN|-?Infinity)')


class WekaCall(Struct, tag="n"):
    """A model request. `hash_ids` stays unparsed, since most of it repeats the call before."""

    t: Seconds
    input: _Tokens = field(name="in")
    out: Annotated[int, Meta(ge=0, le=MAX_OUTPUT_TOKENS)]
    model: str | None = None
    api_time: Seconds | None = None
    hash_ids: Raw = Raw(b"[]")
    cache: CacheUse | None = None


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
    span_s: Seconds | None = None
    reuse: str | None = None


_DECODER = msgspec.json.Decoder(WekaTrace, strict=False)  # data frames write 64 as 64.0


def read_trace(document: Document, subagent_time: SubagentTime = "auto") -> Trace:
    """Parse and check one trace. Any mistake in it is an `InputError`."""
    # The JSON parser is spared the id lists. If that fails, the whole text tells what is wrong.
    abridged, lists = set_lists_aside(document.text)
    with contextlib.suppress(InputError):
        trace = _trace(_decode(replace(document, text=abridged)), lists, subagent_time)
        if not lists:
            return trace
    written = _decode(document)
    try:
        return _trace(written, {}, subagent_time)
    except InputError as error:
        place = f"{document.place(written.id)}, field `{error.place}`"
        raise InputError(error.problem, place=place, fix=error.fix) from None


def _trace(written: WekaTrace, lists: dict[bytes, Span], subagent_time: SubagentTime) -> Trace:
    """Take from `lists` those that the calls stand in for. An error's place is just its field."""
    entries = dict(_calls_by_position(written))
    _check(written, len(entries))
    ids = _parse_hash_ids(entries, lists)

    def call(position: Position, origin_s: float = 0.0) -> Call:
        entry = entries[position]
        return Call(
            position=position,
            start_s=origin_s + entry.t,
            end_s=origin_s + entry.t + (entry.api_time or 0.0),
            model=entry.model or "",
            input_tokens=entry.input,
            output_tokens=entry.out,
            blocks=ids[position],
            block_count=blocks.length(ids[position]),
            cache=entry.cache,
        )

    subagents: dict[str, Subagent] = {}
    for index, marker in enumerate(written.requests):
        if not isinstance(marker, WekaMarker):
            continue
        if (name := marker.agent_id) in subagents:
            place, fix = f"requests[{index}].agent_id", "Give each subagent of a trace its own id."
            raise InputError(f"`{name}` names two subagents", place=place, fix=fix)
        base = _time_base(marker, index, subagent_time)
        origin_s = marker.t if base == "relative" else 0.0
        calls = [call((index, inner), origin_s) for inner in range(len(marker.requests))]
        if marker.duration_ms is None:
            end_s = max((each.end_s for each in calls), default=marker.t)
        else:
            end_s = marker.t + marker.duration_ms / 1000
        subagents[name] = Subagent(name, index, marker.t, end_s, _system(marker), base, calls)
    return Trace(
        id=written.id,
        block_size=written.block_size,
        declares_scope=written.hash_id_scope is not None,
        system_tokens=_system(written),
        calls=[call(position) for position in entries if position[1] is None],
        subagents=list(subagents.values()),
        span_s=written.span_s,
        reuse_is_inferred=written.reuse == "inferred",
    )


def _system(owner: WekaTrace | WekaMarker) -> int:
    return (owner.tool_tokens or 0) + (owner.system_tokens or 0)


def _calls_by_position(written: WekaTrace) -> Iterator[tuple[Position, WekaCall]]:
    for outer, entry in enumerate(written.requests):
        if isinstance(entry, WekaCall):
            yield (outer, None), entry
            continue
        for inner, call in enumerate(entry.requests):
            if isinstance(call, WekaMarker):
                problem = "a subagent marker is nested inside another"
                fix = "Move it to the trace's own `requests`."
                raise InputError(problem, place=_path((outer, inner)), fix=fix)
            yield (outer, inner), call


def _check(written: WekaTrace, call_count: int) -> None:
    if (scope := written.hash_id_scope) not in ("local", None):
        fix = 'Set it to "local" to replay each trace with no prefix shared between traces.'
        raise InputError(f'the scope "{scope}" is not supported', place="hash_id_scope", fix=fix)
    if not any(isinstance(entry, WekaCall) for entry in written.requests):
        fix = "Add one, or remove this trace."
        raise InputError("there is no top-level call", place="requests", fix=fix)
    if call_count > MAX_CALLS:
        problem = f"{call_count:,} calls are more than the limit of {MAX_CALLS:,}"
        raise InputError(problem, place="requests", fix="Split the trace into shorter sessions.")


def _parse_hash_ids(
    calls: dict[Position, WekaCall], lists: dict[bytes, Span]
) -> dict[Position, Blocks]:
    parser = HashIdParser()
    for position, call in calls.items():
        text = bytes(call.hash_ids)
        try:
            parser.add(*lists.pop(text, (text, 0, len(text))))
        except msgspec.DecodeError:
            problem = f"expected a list of at most {blocks.MAX_IDS:,} integers"
            fix = "Give one integer for each block of the prompt, in order."
            raise InputError(problem, place=f"{_path(position)}.hash_ids", fix=fix) from None
    return dict(zip(calls, parser.finish(), strict=True))


def _time_base(marker: WekaMarker, index: int, setting: SubagentTime) -> TimeBase | None:
    if not marker.requests or marker.t <= TOLERANCE_S:
        return None
    first_s = min(entry.t for entry in marker.requests)
    precedes_marker = first_s < marker.t - TOLERANCE_S
    if setting == "auto":
        return "relative" if precedes_marker else "absolute"
    if setting == "absolute" and precedes_marker:
        problem = f"a call at t = {first_s:g} precedes its marker at t = {marker.t:g}"
        fix = 'These times look relative: set `subagent_time` to "relative" or "auto".'
        raise InputError(problem, place=f"requests[{index}].requests", fix=fix)
    return setting


def _path(position: Position) -> str:
    return ".".join(f"requests[{index}]" for index in position if index is not None)


def _decode(document: Document) -> WekaTrace:
    """Parse one trace and check the type and range of each field."""
    if _nesting(document.text) > MAX_NESTING:
        problem = f"the JSON is nested deeper than the limit of {MAX_NESTING} levels"
        fix = "Remove the deeply nested value; the format itself needs 6 levels."
        raise InputError(problem, place=document.place(), fix=fix)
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
    if not (position := re.search(r" \(byte (\d+)\)", message)):
        problem = "the JSON ends in the middle of this trace"
        fix = "If the file was cut short, copy it again or remove its last trace."
        return InputError(problem, place=document.place(), fix=fix)
    offset = int(position[1])
    place, near = document.place(offset=offset), document.text[max(0, offset - 60) : offset + 12]
    if found := _NOT_FINITE.search(near.decode(errors="replace")):
        name, problem = found[1], f"{found[2]} is not a number that JSON allows"
        fix = f"Set `{name}` to {_EXPECTED.get(name, 'a finite number or null')}."
        return InputError(problem, place=f"{place}, field `{name}`", fix=fix)
    excerpt = " ".join(near[-42:].decode(errors="replace").split())
    fix = "Look for a missing or extra comma, quote or bracket, or a line that was cut short."
    return InputError(f"{message[: position.start()]} near {excerpt!r}", place=place, fix=fix)
