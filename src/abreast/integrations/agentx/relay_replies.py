"""Pass an arm's reply on to the harness as it arrives, as chat, which is all that it reads.

A server's error text never gets through: it may quote a key, and the harness would write that to
its log and exports. The words are in the relay's record, which is redacted.
"""

import asyncio
import zlib
from time import monotonic
from typing import Any

import msgspec
from aiohttp import web

from abreast.engine.sender import Sent
from abreast.proxy.forwarding import Forwarder
from abreast.records import Record
from abreast.wire.framing import Event, EventFramer, TooLargeError, Unpacker
from abreast.wire.http import Response
from abreast.wire.readers import Reader, chat, read_event
from abreast.wire.reading import read_reply
from abreast.wire.reply import Reply
from abreast.wire.values import decode_json

STOPPED = "abreast has stopped the run, and sends nothing more"

_CHUNK = "chat.completion.chunk"


class FrameMender:
    """Turns the pieces of a streamed body into whole frames, each as soon as it is complete."""

    def __init__(self, headers: dict[str, str], api: Reader = chat) -> None:
        self._api, self._translated = api, Reply()
        self._headers, self._framer = headers, EventFramer()
        self._unpacker: Unpacker | None = None
        self._failed = False

    def feed(self, piece: bytes) -> bytes:
        """Return the frames that this piece completes. After a fault there are no more."""
        if self._failed:
            return b""
        try:
            self._unpacker = self._unpacker or Unpacker(self._headers)
            return b"".join(map(self._mend, self._framer.feed(self._unpacker.feed(piece))))
        except (TooLargeError, zlib.error):  # the record says which
            self._failed = True
            return b""

    def finish(self) -> bytes:
        """Return a last frame that the server did not close with a blank line."""
        return b"" if self._failed else b"".join(map(self._mend, self._framer.finish()))

    def _mend(self, event: Event) -> bytes:
        if self._api is not chat:
            return self._translate(event)
        data, chunk, reply = event.data.strip(), decode_json(event.data), Reply()
        if isinstance(chunk, dict):
            chat.read_chunk(chunk, 0.0, reply)
        self._failed |= event.name == b"error" or reply.failure is not None
        if self._failed or not (isinstance(chunk, dict) or data == b"[DONE]"):
            return b""
        if chunk is not None and (chunk.get("object") != _CHUNK or b"\n" in data):
            return _frame(chunk)
        return b"data: %s\n\n" % data

    def _translate(self, event: Event) -> bytes:
        """Reasoning is left out: the figures come from the relay's own record."""
        reply, known = self._translated, len(self._translated.text)
        read_event(self._api, event, 0.0, reply)
        if reply.failure or len(reply.text) == known:
            return b""
        return _frame({"choices": [{"index": 0, "delta": {"content": reply.text[-1]}}]})


async def answer(
    forwarder: Forwarder, sending: asyncio.Task[Sent], api: Reader
) -> web.StreamResponse:
    """Return once the request to the arm has ended. The harness gets our verdict on it."""
    upstream, stream = forwarder.upstream, forwarder.downstream
    mender = FrameMender(upstream.headers, api)
    await forwarder.follow(sending, mender.feed)
    if sending.cancelled() or sending.exception():
        raise web.HTTPServiceUnavailable(text=STOPPED)
    await forwarder.write(mender.finish(), upstream.ended)
    record = sending.result().record
    if not stream.prepared:
        whole = _whole(record, upstream, api)
        forwarder.longest_hold_s = monotonic() - upstream.ended if record.ok else 0.0
        return whole
    if not record.ok:  # the only kind of frame that the harness takes for a failure
        await stream.write(f"event: error\n: {_failure_words(record)}\n\n".encode())
    elif api is not chat:
        await stream.write(_frame(_ending(record, delta={})) + b"data: [DONE]\n\n")
    return stream


def _whole(record: Record, upstream: Response, api: Reader) -> web.Response:
    if not record.ok:
        status = record.status if record.status and 400 <= record.status < 600 else 502
        return web.json_response({"error": {"message": _failure_words(record)}}, status=status)
    if api is chat:
        whole = decode_json(Unpacker(upstream.headers).feed(bytes(upstream.pieces.body))) or {}
    else:
        text = "".join(read_reply(upstream, api).text)
        whole = _ending(record, message={"role": "assistant", "content": text})
    return web.json_response(whole | {"object": "chat.completion"})


def _frame(chunk: dict[str, Any]) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode(chunk | {"object": _CHUNK})


def _ending(record: Record, **content: object) -> dict[str, Any]:
    """Return the finish reason and usage of another API's reply, in chat's words."""
    choice = {"index": 0, **content, "finish_reason": record.finish_reason or "stop"}
    if record.input_tokens is None or record.output_tokens is None:
        return {"choices": [choice], "usage": None}
    usage: dict[str, Any] = {
        "prompt_tokens": record.input_tokens,
        "completion_tokens": record.output_tokens,
        "total_tokens": record.input_tokens + record.output_tokens,
    }
    if record.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": record.cached_tokens}
    return {"choices": [choice], "usage": usage}


def _failure_words(record: Record) -> str:
    """Say why a request failed, in words by which the harness also knows a context overflow."""
    cause = "context_length_exceeded" if "context_overflow" in record.notes else record.error_kind
    return f"{cause} (the arm's own words are in abreast's records)"
