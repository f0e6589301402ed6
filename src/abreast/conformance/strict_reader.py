"""Read a gateway's response as a client of its API would.

`wire` reads all that it can, in order to time it. This reader must notice what is amiss.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from abreast.conformance.outgoing import Call
from abreast.conformance.paths import at, compact, list_at, parsed, text_at
from abreast.serving.neutral import Api, Json
from abreast.wire.framing import Event, EventFramer, TooLargeError, Unpacker
from abreast.wire.http import Response


@dataclass
class Reading:
    """What a client makes of a reply."""

    text: str = ""
    reasoning: str = ""
    signature: str = ""
    calls: dict[object, Call] = field(default_factory=dict)  # by their place in the reply
    stop: str | None = None  # in the API's own word
    usage: Json = field(default_factory=dict)
    error: str | None = None
    ended: bool = False
    restated: "Reading | None" = None  # by a last event that repeats the whole reply
    body: str = ""
    is_stream: bool = False
    growth: list[tuple[float, int]] = field(default_factory=list)  # each arrival, and `size` then
    # Anthropic's clients pass over an event without a name.
    skips_events: bool = False
    skips_error: bool = False

    @property
    def size(self) -> int:
        """The characters of text and of tool arguments so far."""
        return len(self.text) + sum(len(call.arguments) for call in self.calls.values())

    def add_to_call(self, place: object, id: str = "", name: str = "", arguments: str = "") -> None:
        """Add a fragment to the call at this place."""
        call = self.calls.get(place, Call("", "", ""))
        self.calls[place] = Call(id or call.id, name or call.name, call.arguments + arguments)


def read(response: Response, api: Api) -> Reading:
    """Parse all that has arrived. Whether it is a stream is told by the bytes themselves."""
    reading, (read_whole, read_event) = Reading(), _READERS[api]
    try:
        unpacker = Unpacker(response.headers)
        pieces = [(arrived, unpacker.feed(packed)) for arrived, packed in response.pieces]
        body = b"".join(piece for _, piece in pieces)
        reading.body = body.decode(errors="replace")
        if isinstance(whole := parsed(body), dict):
            read_whole(whole, reading)
            reading.error = reading.error or _error_in(whole)
            reading.growth.append((response.ended, reading.size))
            return reading
        for arrived, event in _events(pieces, response.ended):
            data, is_skipped = parsed(event.data), api == "messages" and not event.name
            if isinstance(data, dict):
                read_event(data, reading)
                if not reading.error and (error := _error_in(data)):
                    reading.error, reading.skips_error = error, is_skipped
            if event.name == b"error" and not reading.error:
                reading.error = event.data.decode(errors="replace") or "an error event"
            reading.is_stream = True
            reading.skips_events |= is_skipped and bool(data)
            reading.growth.append((arrived, reading.size))
    except (zlib.error, TooLargeError) as problem:
        reading.error, reading.skips_error = f"the reply cannot be read ({problem})", False
    return reading


def _events(pieces: list[tuple[float, bytes]], ended: float) -> Iterator[tuple[float, Event]]:
    framer = EventFramer()
    for arrived, piece in pieces:
        yield from ((arrived, event) for event in framer.feed(piece))
    yield from ((ended, event) for event in framer.finish())


def _error_in(data: Json) -> str | None:
    return compact(data) if data.get("error") or data.get("type") == "error" else None


def _chat(holder: str, reply: Json, reading: Reading) -> None:
    for choice in list_at(reply, "choices"):
        said = at(choice, holder)
        reading.text += text_at(said, "content")
        reading.reasoning += text_at(said, "reasoning_content") or text_at(said, "reasoning")
        for position, call in enumerate(list_at(said, "tool_calls")):
            place = str(at(call, "index")) if holder == "delta" else position
            name, arguments = text_at(call, "function.name"), text_at(call, "function.arguments")
            reading.add_to_call(place, text_at(call, "id"), name, arguments)
        if reason := text_at(choice, "finish_reason"):
            reading.stop, reading.ended = reason, True
        if reason == "error":
            reading.error = reading.error or 'finish_reason "error"'
    if isinstance(usage := reply.get("usage"), dict):
        reading.usage = usage


def _response(reply: Json, reading: Reading) -> None:
    for index, item in enumerate(list_at(reply, "output")):
        text = "".join(text_at(part, "text") for part in list_at(item, "content"))
        if at(item, "type") == "function_call":
            reading.calls[index] = _called(item)
        elif at(item, "type") == "reasoning":
            summary = "".join(text_at(part, "text") for part in list_at(item, "summary"))
            reading.reasoning += summary or text
            reading.signature += text_at(item, "encrypted_content")
        else:
            reading.text += text
    _response_ending(reply, reading)


def _response_event(event: Json, reading: Reading) -> None:
    place, item = str(event.get("output_index")), event.get("item")
    match text_at(event, "type").removeprefix("response."):
        case "output_text.delta":
            reading.text += text_at(event, "delta")
        case "reasoning_summary_text.delta" | "reasoning_text.delta":
            reading.reasoning += text_at(event, "delta")
        case "function_call_arguments.delta":
            reading.add_to_call(place, arguments=text_at(event, "delta"))
        case "output_item.added" | "output_item.done" if at(item, "type") == "function_call":
            id, name, arguments = _called(item)
            was_streamed = place in reading.calls and reading.calls[place].arguments
            reading.add_to_call(place, id, name, "" if was_streamed else arguments)
        case "output_item.done":
            reading.signature += text_at(item, "encrypted_content")
        case "completed" | "incomplete" | "failed":
            reading.restated = Reading()
            if isinstance(final := event.get("response"), dict):
                _response(final, reading.restated)
                _response_ending(final, reading)


def _called(item: object) -> Call:
    return Call(text_at(item, "call_id"), text_at(item, "name"), text_at(item, "arguments"))


def _response_ending(reply: Json, reading: Reading) -> None:
    reading.stop = text_at(reply, "status") or None
    reading.ended = reading.stop in ("completed", "incomplete")
    if reading.stop == "failed":
        reading.error = reading.error or compact(reply.get("error") or 'status "failed"')
    if isinstance(usage := reply.get("usage"), dict):
        reading.usage = usage


def _message(reply: Json, reading: Reading) -> None:
    for index, block in enumerate(list_at(reply, "content")):
        _message_block(block, index, reading)
    _message_usage(reply.get("usage"), reading)
    reading.stop = text_at(reply, "stop_reason") or None
    reading.ended = reading.stop is not None


def _message_event(event: Json, reading: Reading) -> None:
    place = str(event.get("index"))
    match event.get("type"):
        case "message_start":
            _message_usage(at(event, "message.usage"), reading)
        case "content_block_start":
            _message_block(event.get("content_block"), place, reading)
        case "content_block_delta":
            _message_block(event.get("delta"), place, reading)
        case "message_delta":
            _message_usage(event.get("usage"), reading)
            reading.stop = text_at(event, "delta.stop_reason") or reading.stop
        case "message_stop":
            reading.ended = True


def _message_block(block: object, place: object, reading: Reading) -> None:
    reading.text += text_at(block, "text")
    reading.reasoning += text_at(block, "thinking")
    reading.signature += text_at(block, "signature")
    if at(block, "type") == "tool_use":
        arguments = compact(at(block, "input")) if at(block, "input") else ""
        reading.add_to_call(place, text_at(block, "id"), text_at(block, "name"), arguments)
    elif fragment := text_at(block, "partial_json"):
        reading.add_to_call(place, arguments=fragment)


def _message_usage(usage: object, reading: Reading) -> None:
    if isinstance(usage, dict):
        reading.usage |= {name: count for name, count in usage.items() if count is not None}


# Each API's reader of a whole reply, and its reader of one event.
_READERS: dict[Api, tuple[Callable[[Json, Reading], None], ...]] = {
    "chat": (partial(_chat, "message"), partial(_chat, "delta")),
    "responses": (_response, _response_event),
    "messages": (_message, _message_event),
}
