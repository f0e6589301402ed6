"""A request, the same for every API, and the pieces that all of their bodies are made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

# A JSON value in pieces, so that a prompt's megabytes are copied once, when the body is joined.
Pieces = tuple[bytes, ...]

TOOL_SCHEMA = b'{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}'
_TOOL_NAMES = (b"read", b"edit", b"shell", b"search", b"write", b"list", b"fetch", b"plan")


class Ask(NamedTuple):
    """What to send. Each text must be safe inside a JSON string already.

    A message's kind is a role, or a tool's `definition`, a `call`, or the `result` that follows
    it. A call's text may hold no escape, because two of the APIs quote it twice.
    """

    messages: Sequence[tuple[str, bytes]]
    fields: Mapping[str, Any]  # the model, the output limit, and whatever else the body holds
    stream: bool = True
    cache_lifetime: str | None = None  # for an API that caches only where it is told to
    tail_bytes: int = 0  # the end of the last message, which no later request repeats

    def texts(self, kind: str) -> list[bytes]:
        """Return the text of each message of one kind."""
        return [text for its_kind, text in self.messages if its_kind == kind]

    def tools(self) -> list[tuple[bytes, bytes]]:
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
                yield Said(kind, text, call_id, tool)


class Said(NamedTuple):
    """One message, with the latest call's id and tool."""

    kind: str
    text: bytes
    call_id: bytes
    tool: bytes

    @property
    def quoted_arguments(self) -> Pieces:
        """A call's arguments, as JSON inside a JSON string."""
        return b'"{\\"input\\":\\"', self.text, b'\\"}"'


def array(values: Iterable[Sequence[bytes]]) -> list[bytes]:
    """Return the pieces of a JSON array."""
    pieces: list[bytes] = []
    for value in values:
        pieces += (b",", *value)
    return [b"[", *pieces[1:], b"]"]


def body_of(fields: Mapping[str, Any], **members: Sequence[bytes] | None) -> bytes:
    """Return a JSON object of some fields, and of the members in pieces that are not None."""
    pieces = [msgspec.json.encode(fields)[:-1]]
    for name, value in members.items():
        if value is not None:
            pieces += (b',"%s":' % name.encode(), *value)
    return b"".join([*pieces, b"}"])


def _tool_name(number: int) -> bytes:
    lap, index = divmod(number, len(_TOOL_NAMES))
    return _TOOL_NAMES[index] + (b"_%d" % (lap + 1) if lap else b"")
