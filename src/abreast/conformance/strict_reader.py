"""Read a gateway's response as a client of its API would.

`wire` reads all that it can, in order to time it. This reader must notice what is amiss.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from abreast.conformance.paths import at, compact, list_at, parsed, text_at
from abreast.conformance.results import Defect
from abreast.conformance.streams import STREAMS, grammar
from abreast.serving.neutral import Api, Json
from abreast.wire.framing import Event, EventFramer, TooLargeError, Unpacker
from abreast.wire.http import Response


class Block(NamedTuple):
    """A piece of what a reply says, apart from its API."""

    kind: str  # `text`, `reasoning`, `call`, or the type of anything else
    text: str = ""  # or a call's arguments
    signature: str = ""
    call_id: str = ""
    name: str = ""


@dataclass(eq=False)
class Reading:
    """What a client makes of a reply."""

    api: Api
    reply: Json = field(default_factory=dict)  # a stream's, in the form of one that is whole
    restated: Json | None = None  # by a last event that repeats the whole reply
    breaches: list[Defect] = field(default_factory=list)  # of a stream's grammar
    order: list[tuple[int, str]] = field(default_factory=list)  # of chat's deltas, with their ranks
    error: str | None = None
    skips_error: bool = False  # Anthropic's clients pass over an event without a name
    ended: bool = False
    body: str = ""
    is_stream: bool = False
    growth: list[tuple[float, int]] = field(default_factory=list)  # each arrival, and `size` then

    @property
    def text(self) -> str:
        """The answer's text."""
        return "".join(b.text for b in blocks_of(self.reply, self.api) if b.kind == "text")

    @property
    def size(self) -> int:
        """The characters of text and of tool arguments so far."""
        blocks = blocks_of(self.reply, self.api)
        return sum(len(block.text) for block in blocks if block.kind in ("text", "call"))


def read(response: Response, api: Api) -> Reading:
    """Parse all that has arrived. Whether it is a stream is told by the bytes themselves."""
    reading = Reading(api)
    try:
        unpacker = Unpacker(response.headers)
        pieces = [(arrived, unpacker.feed(packed)) for arrived, packed in response.pieces]
        body = b"".join(piece for _, piece in pieces)
        reading.body = body.decode(errors="replace")
        if isinstance(whole := parsed(body), dict):
            reading.reply, reading.error = whole, _error_in(whole)
            reading.ended = stop_of(whole, api) not in (None, "queued", "in_progress")
            reading.growth.append((response.ended, reading.size))
        else:
            _read_stream(response, pieces, reading)
    except (zlib.error, TooLargeError, RecursionError) as problem:
        reading.error, reading.skips_error = f"the reply cannot be read ({problem})", False
    if (stop := stop_of(reading.reply, api)) in ("error", "failed") and not reading.error:
        reading.error = compact(reading.reply.get("error") or f"it ended with `{stop}`")
    return reading


def _read_stream(response: Response, pieces: list[tuple[float, bytes]], reading: Reading) -> None:
    stream, framer = STREAMS[reading.api](), EventFramer()

    def take(events: list[Event], arrived: float) -> None:
        for event in events:
            stream.take(event)
            if not reading.error and (error := _error_of(event)):
                reading.error = error
                reading.skips_error = reading.api == "messages" and not event.name
        if events:
            reading.reply, reading.is_stream = stream.reply, True
            reading.growth.append((arrived, reading.size))

    for arrived, piece in pieces:
        take(list(framer.feed(piece)), arrived)
    take(unclosed := list(framer.finish()), response.ended)
    if unclosed and unclosed[0].data != b"[DONE]":
        stream.breach("no blank line closes the last event", grammar.SKIPPED)
    if "text/event-stream" not in response.headers.get("content-type", "").lower():
        harm = "A client that goes by the header does not read the reply as a stream."
        stream.breach("the `content-type` is not `text/event-stream`", harm)
    if response.failure:
        harm = "A client that reads to the end raises an error or hangs, and the turn is lost."
        stream.breach(f"the body does not end well: {response.failure[1]}", harm)
    stream.finish()
    reading.restated, reading.order, reading.ended = stream.restated, stream.order, stream.ended
    reading.breaches = list(stream.breaches.values())


def _error_of(event: Event) -> str | None:
    error = _error_in(data) if isinstance(data := parsed(event.data), dict) else None
    if event.name == b"error" and not error:
        return event.data.decode(errors="replace") or "an error event"
    return error


def _error_in(data: Json) -> str | None:
    return compact(data) if data.get("error") or data.get("type") == "error" else None


def stop_of(reply: Json, api: Api) -> str | None:
    """Return why a reply ended, in its API's own word."""
    if api == "chat":
        return text_at(next(iter(list_at(reply, "choices")), None), "finish_reason") or None
    return text_at(reply, "status" if api == "responses" else "stop_reason") or None


def blocks_of(reply: Json, api: Api) -> Iterator[Block]:
    """Yield what a reply says, in its order."""
    holder, read_entry = _ENTRIES[api]
    for entry in list_at(reply, holder):
        yield from read_entry(entry)


def _choice(choice: Any) -> Iterator[Block]:
    said = at(choice, "message")
    yield Block("reasoning", text_at(said, "reasoning_content") or text_at(said, "reasoning"))
    yield Block("text", text_at(said, "content"))
    if refusal := text_at(said, "refusal"):
        yield Block("refusal", refusal)
    for call in list_at(said, "tool_calls"):
        name, arguments = text_at(call, "function.name"), text_at(call, "function.arguments")
        kind = "call" if at(call, "type") == "function" else "a call without its type"
        yield Block(kind, arguments, call_id=text_at(call, "id"), name=name)


def _item(item: Any) -> Iterator[Block]:
    match text_at(item, "type"):
        case "message":
            for part in list_at(item, "content"):
                kind = text_at(part, "type")
                yield Block(
                    "text" if kind == "output_text" else f"{kind} part", text_at(part, "text")
                )
        case "reasoning":
            summary, content = (
                "".join(text_at(part, "text") for part in list_at(item, holder))
                for holder in ("summary", "content")
            )
            yield Block("reasoning", summary or content, text_at(item, "encrypted_content"))
        case "function_call":
            id, name = text_at(item, "call_id"), text_at(item, "name")
            yield Block("call", text_at(item, "arguments"), call_id=id, name=name)
        case other:
            yield Block(f"{other} item")


def _content_block(block: Any) -> Iterator[Block]:
    match text_at(block, "type"):
        case "text":
            yield Block("text", text_at(block, "text"))
        case "thinking":
            yield Block("reasoning", text_at(block, "thinking"), text_at(block, "signature"))
        case "redacted_thinking":
            yield Block("reasoning", signature=text_at(block, "data"))
        case "tool_use":
            id, name = text_at(block, "id"), text_at(block, "name")
            yield Block("call", compact(block.get("input")), call_id=id, name=name)
        case other:
            yield Block(f"{other} block")


_ENTRIES = {
    "chat": ("choices", _choice),
    "responses": ("output", _item),
    "messages": ("content", _content_block),
}
