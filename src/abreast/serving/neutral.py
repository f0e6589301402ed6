"""A request and its reply apart from any API, and what the dialects share to convert them."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

Api = Literal["chat", "responses", "messages"]
Json = dict[str, Any]
Lifetime = Literal["short", "long"]  # of what is written to a cache
Limit = Annotated[int, msgspec.Meta(ge=1)]
Stop = Literal["end", "limit", "tools"]


class Message(NamedTuple):
    """A tool's definition, a message, or one block of a message."""

    role: str
    text: str
    marker: Lifetime | None = None  # asks to cache the prompt up to its end


@dataclass(frozen=True)
class Request:
    """What a client asks for."""

    model: str
    stream: bool
    messages: Sequence[Message] = ()  # in the order in which they are cached
    limit: int | None = None
    use_cache: bool = True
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
    signature: str = ""  # of reasoning

    @property
    def text(self) -> str:
        """The pieces, joined."""
        return "".join(self.pieces)


class Reply(NamedTuple):
    """What a model answers."""

    parts: Sequence[Part]
    stop: Stop
    usage: Usage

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


class TextPart(msgspec.Struct):
    """A part of a message's content."""

    text: str = ""


def text_of(content: str | list[TextPart] | None) -> str:
    """Return content that is given plainly or in parts."""
    return " ".join(part.text for part in content) if isinstance(content, list) else content or ""


def words_of(value: Any) -> str:
    """Return what a template would make of a tool's definition or arguments: its words."""
    if isinstance(value, dict):
        return " ".join(f"{key} {words_of(item)}" for key, item in value.items())
    return " ".join(map(words_of, value)) if isinstance(value, list) else str(value)
