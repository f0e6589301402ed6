"""A request and its reply apart from any API, and what the dialects share to convert them."""

import itertools
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

Api = Literal["chat", "responses", "messages"]
Json = dict[str, Any]
Lifetime = Literal["short", "long"]  # of what is written to a cache
Limit = Annotated[int, msgspec.Meta(ge=1)]
Stop = Literal["end", "limit", "tools", "sequence", "filter"]

MOST_MARKERS = 4


class Message(NamedTuple):
    """A tool's definition, a message, or one block of a message."""

    role: str  # or `definition`; a developer's message is `system`
    text: str
    marker: Lifetime | None = None  # asks Anthropic to cache the prompt up to its end
    breakpoint: Lifetime | None = None  # asks OpenAI to
    is_last_part: bool = True  # of its message, on OpenAI's APIs


@dataclass(frozen=True)
class Request:
    """What a client asks for."""

    model: str
    stream: bool
    messages: Sequence[Message] = ()  # in the order in which they are cached
    limit: int | None = None
    use_cache: bool = True
    cache_key: str = ""
    implicit_breakpoint: Lifetime | None = "short"  # OpenAI's own, unless it is turned off
    streams_usage: bool = False  # a chat stream has usage only if that is asked for
    schema_name: str | None = None  # of the JSON that a chat reply must be
    reply_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created: int = field(default_factory=lambda: int(time.time()))


class Usage(NamedTuple):
    """Counts of tokens. `input` includes those that were read from a cache or written to it."""

    input: int
    output: int
    cached: int
    written: Mapping[Lifetime, int]  # empty if the cache does not count its writes
    reasoning: int | None = None


class Part(NamedTuple):
    """One block of a reply, in the pieces that it is streamed in. A call's are its arguments."""

    kind: Literal["text", "reasoning", "call"]
    pieces: Sequence[str]
    call_id: str = ""
    name: str = ""  # of a call's tool
    signature: str = ""  # opaque, and sent back next turn. Reasoning without pieces has only this
    namespace: str = ""  # of a call's tool, on Responses
    is_freeform: bool = False  # a call whose input is any text, which only Responses has

    @property
    def text(self) -> str:
        """The pieces, joined."""
        return "".join(self.pieces)


class Reply(NamedTuple):
    """What a model answers."""

    parts: Sequence[Part]
    stop: Stop
    usage: Usage
    stop_sequence: str | None = None  # that ended it, which only Messages tells

    def text(self, kind: str) -> str:
        """Return all the text of one kind."""
        return "".join(part.text for part in self.parts if part.kind == kind)

    @property
    def calls(self) -> list[Part]:
        """The tool calls."""
        return [part for part in self.parts if part.kind == "call"]


class Event(NamedTuple):
    """The bytes of a server-sent event, and whether it holds one of the reply's pieces."""

    data: bytes
    is_piece: bool = False


def event(data: Json, *, is_piece: bool = False) -> Event:
    """Frame an object as an event, which is named after its `type` if it has one."""
    name = b"event: %b\n" % data["type"].encode() if "type" in data else b""
    return Event(b"%bdata: %b\n\n" % (name, msgspec.json.encode(data)), is_piece)


class Marker(msgspec.Struct):
    """Anthropic's `cache_control`."""

    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] = "5m"


class Breakpoint(msgspec.Struct):
    """OpenAI's `prompt_cache_breakpoint`."""

    mode: Literal["explicit"]
    ttl: Literal["30m", "12h"] | None = None  # or else the request's


class CacheOptions(msgspec.Struct, frozen=True):
    """OpenAI's `prompt_cache_options`."""

    mode: Literal["implicit", "explicit"] = "implicit"
    ttl: Literal["30m", "12h"] = "30m"

    @property
    def implicit(self) -> Lifetime | None:
        """The lifetime of the breakpoint that the server adds, if it does."""
        return lifetime_of(self) if self.mode == "implicit" else None


class TextPart(msgspec.Struct):
    """A part of a message's content."""

    text: str = ""
    encrypted_content: str = ""  # a task for Codex's subagent, which no server here encrypts
    cache_control: Marker | None = None  # as gateways take it for Claude
    prompt_cache_breakpoint: Breakpoint | None = None


def lifetime_of(asked: Marker | Breakpoint | CacheOptions | None) -> Lifetime | None:
    """Return which of a provider's two lifetimes is asked for."""
    return None if asked is None else "long" if asked.ttl in ("1h", "12h") else "short"


def parts_of(
    role: str, content: str | list[TextPart] | None, options: CacheOptions, marker: Marker | None
) -> Iterator[Message]:
    """Yield a message of OpenAI's APIs, as one for each part. Its own marker goes to the last."""
    parts = content if content and isinstance(content, list) else [TextPart(text_of(content))]
    for part in parts:
        if (asked := part.prompt_cache_breakpoint) and role == "assistant":
            raise ValueError("an assistant's message cannot have a `prompt_cache_breakpoint`")
        yield Message(
            "system" if role == "developer" else role,
            part.text or part.encrypted_content,
            marker=lifetime_of(part.cache_control or (marker if part is parts[-1] else None)),
            breakpoint=lifetime_of(asked if asked is None or asked.ttl else options),
            is_last_part=part is parts[-1],
        )


def check_markers(messages: Sequence[Message]) -> None:
    """Raise `ValueError` for markers that Anthropic refuses, whatever API they came by."""
    markers = [message.marker for message in messages if message.marker]
    if len(markers) > MOST_MARKERS:
        raise ValueError(f"{len(markers)} blocks have `cache_control`, and {MOST_MARKERS} may")
    if ("short", "long") in itertools.pairwise(markers):
        raise ValueError("a marker for 1h must not follow one for 5m")


def text_of(content: str | list[TextPart] | None) -> str:
    """Return content that is given plainly or in parts."""
    return " ".join(part.text for part in content) if isinstance(content, list) else content or ""


def words_of(value: Any) -> str:
    """Return what a template would make of a tool's definition or arguments: its words."""
    if isinstance(value, dict):
        return " ".join(f"{key} {words_of(item)}" for key, item in value.items())
    return " ".join(map(words_of, value)) if isinstance(value, list) else str(value)
