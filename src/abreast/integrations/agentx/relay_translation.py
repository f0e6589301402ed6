"""Put another API's reply into chat's words, which are all that the harness reads."""

from typing import Any

import msgspec

from abreast.records import Record
from abreast.wire.apis import Api, read_event
from abreast.wire.reply import Reply
from abreast.wire.sse import Event

CHUNK, COMPLETION = "chat.completion.chunk", "chat.completion"


class Translator:
    """Follows one stream. Reasoning is left out: the figures come from the relay's own record."""

    def __init__(self, api: Api) -> None:
        self._api, self._reply = api, Reply()

    def frame_for(self, event: Event) -> bytes:
        """Return the text that an event adds, as a chunk. After an error there is no more."""
        reply, known = self._reply, len(self._reply.text)
        read_event(self._api, event, 0.0, reply)
        if reply.failure or len(reply.text) == known:
            return b""
        return _frame(choices=[{"index": 0, "delta": {"content": reply.text[-1]}}])


def closing_frames(record: Record) -> bytes:
    """Return the end of a stream that succeeded."""
    choice = {"index": 0, "delta": {}, "finish_reason": record.finish_reason or "stop"}
    return _frame(choices=[choice], usage=_usage(record)) + b"data: [DONE]\n\n"


def completion_of(record: Record, text: str) -> dict[str, Any]:
    """Return a reply that came whole."""
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": record.finish_reason or "stop"}
    return {"object": COMPLETION, "choices": [choice], "usage": _usage(record)}


def _frame(**chunk: object) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode({"object": CHUNK, **chunk})


def _usage(record: Record) -> dict[str, Any] | None:
    if record.input_tokens is None or record.output_tokens is None:
        return None
    usage: dict[str, Any] = {
        "prompt_tokens": record.input_tokens,
        "completion_tokens": record.output_tokens,
        "total_tokens": record.input_tokens + record.output_tokens,
    }
    if record.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": record.cached_tokens}
    return usage
