"""The fields of the Weka format that a replay uses, and what to say when one is wrong."""

import re
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct, field

from abreast.errors import InputError
from abreast.workload.traces.containers import Document

MAX_INPUT_TOKENS = 10_000_000
MAX_OUTPUT_TOKENS = 1_000_000
MAX_SECONDS = 10**10
MAX_NESTING = 64

_Name = Annotated[str, Meta(min_length=1, max_length=1000)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
_Tokens = Annotated[int, Meta(ge=0, le=MAX_INPUT_TOKENS)]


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
_DECODER = msgspec.json.Decoder(WekaTrace, strict=False)  # data frames write 64 as 64.0
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_FINITE = re.compile(rb'"([^"]*)"\s*:\s*(NaN|-?Infinity)')


def decode(document: Document) -> WekaTrace:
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
