"""Pass an upstream response's body on to a client while it is still arriving."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from aiohttp import web

from abreast.wire.http import Response


class Forwarder:
    """Answers a request with `downstream`, from the `upstream` response that its owner has filled.

    The headers leave with the first bytes, so until then the owner can still answer otherwise.
    """

    def __init__(self, request: web.BaseRequest, downstream: web.StreamResponse) -> None:
        self._request, self.downstream, self._news = request, downstream, asyncio.Event()
        self.upstream = Response(on_arrival=self._news.set)
        self.longest_hold_s = 0.0  # from a piece's arrival until it was written

    async def follow(self, filling: asyncio.Future[Any], rewrite: Callable[[bytes], bytes]) -> None:
        """Write what `rewrite` makes of each piece of a good response, until `filling` is done."""
        filling.add_done_callback(lambda _: self._news.set())
        pieces, forwarded = self.upstream.pieces, 0
        while True:
            while self.upstream.status == 200 and (fresh := pieces.since(forwarded)):
                forwarded = len(pieces)
                await self.write(b"".join(rewrite(data) for _, data in fresh), fresh[0][0])
            if filling.done():
                return
            await self._news.wait()
            self._news.clear()

    async def write(self, data: bytes, arrived: float) -> None:
        """Send bytes, if there are any, that arrived at this monotonic time."""
        if data:
            if not self.downstream.prepared:
                await self.downstream.prepare(self._request)
            await self.downstream.write(data)
            self.longest_hold_s = max(self.longest_hold_s, monotonic() - arrived)
