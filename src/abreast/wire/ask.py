"""A request, the same for every API, and the pieces that all of their bodies are made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from abreast.wire.poller import keep_up

# Text and JSON come in pieces, so that a prompt's megabytes are not copied until they are written.
Piece = bytes | memoryview
Pieces = tuple[Piece, ...]
Text = bytes | Pieces

TOOL_SCHEMA = b'{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}'
_TOOL_NAMES = (b"read", b"edit", b"shell", b"search", b"write", b"list", b"fetch", b"plan")


class Body(NamedTuple):
    """A request's JSON."""

    pieces: Sequence[Piece]
    size: int


class Ask(NamedTuple):
    """What to send. Each text must be safe inside a JSON string already.

    A message's kind is a role, or a tool's `definition`, a `call`, or the `result` that follows
    it. A call's text may hold no escape, because two of the APIs quote it twice.
    """

    messages: Sequence[tuple[str, Text]]
    fields: Mapping[str, Any]  # the model, the output limit, and whatever else the body holds
    stream: bool = True
    cache_lifetime: str | None = None  # for an API that caches only where it is told to
    tail_bytes: int = 0  # the end of the last message, which no later request repeats

    def texts(self, kind: str) -> list[Pieces]:
        """Return the text of each message of one kind."""
        return [_pieces_of(text) for its_kind, text in self.messages if its_kind == kind]

    def tools(self) -> list[tuple[bytes, Pieces]]:
        """Return each tool's name and description."""
        return [(_tool_name(n), text) for n, text in enumerate(self.texts("definition"))]

    def dialogue(self) -> Iterator["Said"]:
        """Yield all but the definitions. A call's id and tool depend only on what precedes it."""
        tools, calls, call_id, tool = len(self.texts("definition")), 0, b"", b""
        for kind, text in self.messages:
            if kind == "call":
                # Nine letters and digits, which is all that Mistral's templates accept.
                call_id, tool = b"call%05d" % calls, _tool_name(calls % tools)
                calls += 1
            if kind != "definition":
                yield Said(kind, _pieces_of(text), call_id, tool)
            keep_up()


class Said(NamedTuple):
    """One message, with the latest call's id and tool."""

    kind: str
    text: Pieces
    call_id: bytes
    tool: bytes

    @property
    def quoted_arguments(self) -> Pieces:
        """A call's arguments, as JSON inside a JSON string."""
        return b'"{\\"input\\":\\"', *self.text, b'\\"}"'


def array(values: Iterable[Sequence[Piece]]) -> list[Piece]:
    """Return the pieces of a JSON array."""
    pieces: list[Piece] = []
    for value in values:
        pieces += (b",", *value)
        keep_up()
    pieces[:1] = [b"["]
    pieces.append(b"]")
    return pieces


def body_of(fields: Mapping[str, Any], **members: Sequence[Piece] | None) -> Body:
    """Return a JSON object of some fields, and of the members in pieces that are not None."""
    pieces: list[Piece] = [msgspec.json.encode(fields)[:-1]]
    for name, value in members.items():
        if value is not None:
            pieces += (b',"%s":' % name.encode(), *value)
    pieces.append(b"}")
    keep_up()
    return Body(pieces, sum(map(len, pieces)))


def cut_tail(text: Pieces, tail_bytes: int) -> tuple[Pieces, Pieces]:
    """Return what comes before a text's last bytes, and those bytes."""
    for index in reversed(range(len(text))):
        if (at := len(text[index]) - tail_bytes) > 0:
            view = memoryview(text[index])
            return (*text[:index], view[:at]), (view[at:], *text[index + 1 :])
        tail_bytes = -at
    return (), text


def _pieces_of(text: Text) -> Pieces:
    if isinstance(text, bytes):
        return (text,) if text else ()
    return text


def _tool_name(number: int) -> bytes:
    lap, index = divmod(number, len(_TOOL_NAMES))
    return _TOOL_NAMES[index] + (b"_%d" % (lap + 1) if lap else b"")
