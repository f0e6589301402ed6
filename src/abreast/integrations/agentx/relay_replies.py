"""Pass an arm's reply on to the harness as it arrives, in the form that the harness reads.

A server's error text never gets through: it may quote a key, and the harness would write that to
its log and exports. The words are in the relay's record, which is redacted.
"""

import asyncio
import zlib
from time import monotonic

import msgspec
from aiohttp import web

from abreast.engine.sender import Sent
from abreast.integrations.agentx.relay_translation import (
    CHUNK,
    COMPLETION,
    Translator,
    closing_frames,
    completion_of,
)
from abreast.records import Record
from abreast.wire import chat
from abreast.wire.apis import Api
from abreast.wire.http import Response
from abreast.wire.reading import read_reply
from abreast.wire.reply import Reply, decode_json
from abreast.wire.sse import Event, EventFramer, TooLargeError
from abreast.wire.unpacking import Unpacker

STOPPED = "abreast has stopped the run, and sends nothing more"

_DONE = b"[DONE]"


class FrameMender:
    """Turns the pieces of a streamed body into whole frames, each as soon as it is complete."""

    def __init__(self, headers: dict[str, str], api: Api = chat) -> None:
        self._translator = None if api is chat else Translator(api)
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
        if self._translator:
            return self._translator.frame_for(event)
        data, chunk, reply = event.data.strip(), decode_json(event.data), Reply()
        if isinstance(chunk, dict):
            chat.read_chunk(chunk, 0.0, reply)
        self._failed |= event.name == b"error" or reply.failure is not None
        if self._failed or not (isinstance(chunk, dict) or data == _DONE):
            return b""
        if chunk is not None and (chunk.get("object") != CHUNK or b"\n" in data):
            data = msgspec.json.encode(chunk | {"object": CHUNK})
        return b"data: %s\n\n" % data


class Forwarder:
    """Watches one upstream response fill, and answers the harness's request from it."""

    def __init__(self, request: web.BaseRequest, api: Api) -> None:
        self._request, self._api, self._news = request, api, asyncio.Event()
        self.response = Response(on_arrival=self._news.set)
        self._mender = FrameMender(self.response.headers, api)
        self._stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self._forwarded = 0  # pieces
        self.longest_hold_s = 0.0  # from a frame's arrival until it was written

    async def answer(self, sending: asyncio.Task[Sent]) -> web.StreamResponse:
        """Return once the upstream request has ended. The harness gets our verdict on it."""
        sending.add_done_callback(lambda _: self._news.set())
        while not sending.done():
            await self._news.wait()
            self._news.clear()
            await self._catch_up()
        if sending.cancelled() or sending.exception():
            raise web.HTTPServiceUnavailable(text=STOPPED)
        await self._catch_up()
        await self._write(self._mender.finish(), self.response.ended)
        record = sending.result().record
        if not self._stream.prepared:
            return self._unstreamed(record)
        if not record.ok:  # the only kind of frame that the harness takes for a failure
            await self._stream.write(f"event: error\n: {_failure_words(record)}\n\n".encode())
        elif self._api is not chat:
            await self._stream.write(closing_frames(record))
        return self._stream

    async def _catch_up(self) -> None:
        pieces = self.response.pieces
        while self.response.status == 200 and (fresh := pieces.since(self._forwarded)):
            self._forwarded = len(pieces)
            await self._write(b"".join(self._mender.feed(data) for _, data in fresh), fresh[0][0])

    async def _write(self, frames: bytes, arrived: float) -> None:
        if frames:
            if not self._stream.prepared:
                await self._stream.prepare(self._request)
            await self._stream.write(frames)
            self.longest_hold_s = max(self.longest_hold_s, monotonic() - arrived)

    def _unstreamed(self, record: Record) -> web.Response:
        if not record.ok:
            status = record.status if record.status and 400 <= record.status < 600 else 502
            return web.json_response({"error": {"message": _failure_words(record)}}, status=status)
        if self._api is chat:
            packed = bytes(self.response.pieces.body)
            whole = decode_json(Unpacker(self.response.headers).feed(packed)) or {}
        else:
            whole = completion_of(record, "".join(read_reply(self.response, self._api).text))
        self.longest_hold_s = monotonic() - self.response.ended
        return web.json_response(whole | {"object": COMPLETION})


def _failure_words(record: Record) -> str:
    """Say why a request failed, in words by which the harness also knows a context overflow."""
    cause = "context_length_exceeded" if "context_overflow" in record.notes else record.error_kind
    return f"{cause} (the arm's own words are in abreast's records)"
