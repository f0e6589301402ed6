"""A request and its reply, apart from any API. `dialects` spells them for each."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Api = Literal["chat", "responses", "messages"]
Json = dict[str, Any]
Stop = Literal["end", "limit", "tools"]

APIS: tuple[Api, ...] = ("chat", "responses", "messages")
# Small, in case a gateway sends the request to a model that is paid for.
OUTPUT_LIMIT = 16


class Said(NamedTuple):
    """A turn of text."""

    role: Literal["user", "assistant"]
    text: str


class Call(NamedTuple):
    """A call of a tool."""

    id: str
    name: str
    arguments: str


class Returned(NamedTuple):
    """What a tool gave back."""

    call_id: str
    text: str


class Tool(NamedTuple):
    """A tool's definition."""

    name: str
    description: str
    schema: Json


Turn = Said | Call | Returned


@dataclass(frozen=True)
class Ask:
    """A request. Its first turn is left to the sender, who names the script in it."""

    script: str = "text"
    stream: bool = False
    system: str | None = None
    tools: tuple[Tool, ...] = ()
    turns: tuple[Turn, ...] = ()
    fields: Json = field(default_factory=dict)  # of the body; None takes one out
    headers: dict[str, str] = field(default_factory=dict)
    # Fields to add to a block, by its text, or by the name of its tool or the id of its call.
    marks: dict[str, Json] = field(default_factory=dict)
    padded_to: int | None = None  # bytes of body

    def marked(self, block: Json, anchor: str) -> Json:
        """Return a block with the fields that belong on it."""
        return block | self.marks.get(anchor, {})

    def content(self, text: str, kind: str) -> str | list[Json]:
        """Return text as it is, or as a block of this kind if it has to carry a mark."""
        return [self.marked({"type": kind, "text": text}, text)] if text in self.marks else text


@dataclass(frozen=True)
class Part:
    """One block of a reply, in the pieces that it is streamed in."""

    kind: Literal["text", "reasoning", "call"]
    pieces: tuple[str, ...]
    id: str = ""
    name: str = ""

    @property
    def whole(self) -> str:
        """The pieces, joined."""
        return "".join(self.pieces)


@dataclass(frozen=True)
class Answer:
    """What the upstream does. Pieces are counted from 1, across all parts."""

    parts: tuple[Part, ...] = ()
    stop: Stop = "end"
    gap_s: float = 0.0
    pauses_after: tuple[int, ...] = ()
    breaks: Literal["error", "cut"] | None = None  # after the last piece, in place of an ending
    status: int = 200

    def whole(self, kind: str) -> str:
        """Return all the text of one kind."""
        return "".join(part.whole for part in self.parts if part.kind == kind)

    @property
    def calls(self) -> list[Call]:
        """The tool calls."""
        return [Call(part.id, part.name, part.whole) for part in self.parts if part.kind == "call"]


class Sent(NamedTuple):
    """An event of a stream."""

    data: Json | str
    is_piece: bool = False


@dataclass
class Heard:
    """What a client makes of a reply."""

    text: str = ""
    reasoning: str = ""
    signature: str = ""
    calls: dict[object, Call] = field(default_factory=dict)  # by their place in the reply
    stop: str | None = None  # in the API's own word
    usage: Json = field(default_factory=dict)
    error: str | None = None
    ended: bool = False
    restated: "Heard | None" = None  # by a last event that repeats the whole reply

    @property
    def size(self) -> int:
        """The characters of text and of tool arguments so far."""
        return len(self.text) + sum(len(call.arguments) for call in self.calls.values())

    def add_to_call(self, place: object, id: str = "", name: str = "", arguments: str = "") -> None:
        """Add a fragment to the call at this place."""
        call = self.calls.get(place, Call("", "", ""))
        self.calls[place] = Call(id or call.id, name or call.name, call.arguments + arguments)
