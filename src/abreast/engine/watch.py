"""Count a reply's tokens as it streams, so that one which outruns the budget can be closed.

Only probes and requests under a budget are watched. Nothing is decoded: a pattern finds the text.
"""

import asyncio
import math
import zlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from abreast.engine.worst_case import USUAL_TOKENS_PER_BYTE, Streamed
from abreast.wire.framing import TooLargeError, Unpacker
from abreast.wire.http import Response
from abreast.wire.readers import Reader

_LONGEST_MEAN_TOKEN_BYTES = 8
_LEAST_STEP, _STEPS_TO_DOUBLE = 32, 16  # by which a reservation grows


class Allowance(NamedTuple):
    """The output that is reserved for a reply, and how its route's text turns into tokens."""

    tokens: int
    tokens_per_byte: float


class StreamWatch:
    """Asks for more when a stream passes its allowance, and cancels its own task if refused."""

    def __init__(
        self,
        response: Response,
        api: Reader,
        limit: int,
        allowance: Allowance,
        extend: Callable[[int], Awaitable[bool]],
    ) -> None:
        self.closed_it = False
        self._response, self._pattern, self._extend = response, api.TOKEN_TEXT, extend
        self._limit, (self._allowed, self._tokens_per_byte) = limit, allowance
        self._sending = asyncio.current_task()
        self._asking: asyncio.Task[None] | None = None
        self._unpacker: Unpacker | None = None
        self._read = self._next_count_at = 0  # in bytes of the body
        self._unfinished_line = bytearray()
        self._events = self._words = self._text_bytes = self._last_read_bytes = 0
        self._pass_on, response.on_arrival = response.on_arrival, self._on_arrival

    def finish(self) -> Streamed:
        """Stop watching, and return what came."""
        self._response.on_arrival = self._pass_on
        if self._asking:
            self._asking.cancel()
        self._count()
        return Streamed(self._tokens, self._text_bytes)

    @property
    def _tokens(self) -> int:
        """An estimate, which passes the limit only if the reply evidently has."""
        least = max(self._events, self._words)
        likely = max(least, math.floor(self._text_bytes * self._tokens_per_byte))
        is_over = max(least, self._text_bytes // _LONGEST_MEAN_TOKEN_BYTES) > self._limit
        return likely if is_over else min(likely, self._limit)

    @property
    def _in_transit(self) -> int:
        """A server bills for text before we read it, and writes on until a hang-up reaches it."""
        return 2 * math.ceil(self._last_read_bytes * self._tokens_per_byte) if self._asking else 0

    def _on_arrival(self) -> None:
        if len(self._response.pieces.body) > self._next_count_at:
            self._count()
            room = self._allowed - self._tokens - self._in_transit
            if room < 0 and (self._asking is None or self._asking.done()):
                self._asking = asyncio.create_task(self._ask_for_more())
            # A token takes two bytes at least, or next to none once it is packed.
            is_plain = self._unpacker and not self._unpacker.is_packed
            self._next_count_at = self._read + (2 * room if is_plain else 0)
        if self._pass_on:
            self._pass_on()

    async def _ask_for_more(self) -> None:
        # One that has ended needs no more room: its usage is about to settle it.
        while not self._response.ended and self._tokens + self._in_transit > self._allowed:
            needed = self._tokens + self._in_transit
            needed += max(_LEAST_STEP, needed // _STEPS_TO_DOUBLE)
            if not await self._extend(needed):
                assert self._sending
                self.closed_it = self._sending.cancel()
                return
            self._allowed = needed

    def _count(self) -> None:
        body = self._response.pieces.body
        fresh, self._read = bytes(body[self._read :]), len(body)
        try:
            self._unpacker = self._unpacker or Unpacker(self._response.headers)
            fresh = self._unpacker.feed(fresh)
        except (TooLargeError, zlib.error):  # the client gives such a reply up
            return
        lines, whole = self._unfinished_line, max(fresh.rfind(b"\n"), fresh.rfind(b"\r")) + 1
        # A reply that is not streamed has been billed in full by now.
        if whole and not (lines or fresh).startswith(b"{"):
            texts = self._pattern.findall(lines + fresh[:whole])
            text, lines[:] = b"".join(texts), fresh[whole:]
            self._events += len(texts)
            self._words += len(text.split())
            self._text_bytes += len(text) - 3 * text.count(b"\\u")  # as if in UTF-8
            self._last_read_bytes = len(text) or self._last_read_bytes
        else:
            lines += fresh


def closing_watch(response: Response, api: Reader, limit: int, tokens: int) -> StreamWatch:
    """Return a watch that closes its stream after about so many tokens, whatever the budget."""

    async def refuse(_: int) -> bool:
        return False

    return StreamWatch(response, api, limit, Allowance(tokens, USUAL_TOKENS_PER_BYTE), refuse)
