"""Messages between the coordinator and a worker, over any stream of bytes."""

import asyncio
import inspect
import itertools
import pickle
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

_Kind = Literal["tell", "ask", "answer", "fault"]
_LENGTH_BYTES = 4


class Link(Protocol):
    """A worker, as a stream of bytes in each direction. This is all that a kind of worker is."""

    def write(self, data: bytes) -> None:
        """Send bytes, in order, without waiting."""

    async def read(self) -> bytes:
        """Return the next bytes, or none once the other side has gone."""

    async def close(self) -> None:
        """End the worker."""


class GoneError(Exception):
    """The other side has gone."""


class Channel:
    """Both sides tell and ask. Messages are handled in the order in which they were sent.

    They are pickled: a link joins two copies of one build that the same user started.
    """

    def __init__(self, link: Link) -> None:
        self.quiet_beats = 0  # whoever keeps watch raises it, and any message resets it
        self._link, self._gone = link, False
        self._received = bytearray()
        self._outbox: list[tuple[_Kind, int, Any]] = []
        self._numbers = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    def write_frame(self, frame: bytes) -> None:
        """Send bytes that arrive as one piece."""
        self._link.write(len(frame).to_bytes(_LENGTH_BYTES) + frame)

    async def read_frame(self) -> bytes:
        """Return the next piece."""
        return await self._take(int.from_bytes(await self._take(_LENGTH_BYTES)))

    def tell(self, message: object) -> None:
        """Send a message that needs no answer."""
        self._post("tell", 0, message)

    async def ask(self, message: object) -> Any:
        """Return what the other side's handler made of a message."""
        if self._gone:
            raise GoneError
        number = next(self._numbers)
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        self._post("ask", number, message)
        try:
            return await answer
        finally:
            del self._asked[number]

    async def listen(self, handle: Callable[[Any], Any]) -> None:
        """Handle messages until the other side goes. `handle` may give its answer as awaitable."""
        try:
            while True:
                for kind, number, body in pickle.loads(await self.read_frame()):
                    self._take_in(kind, number, body, handle)
        except GoneError:
            pass
        finally:
            self._gone = True
            for answer in self._asked.values():
                if not answer.done():
                    answer.set_exception(GoneError())

    def _take_in(self, kind: _Kind, number: int, body: Any, handle: Callable[[Any], Any]) -> None:
        if kind == "tell":
            handle(body)
        elif kind == "ask" and inspect.isawaitable(outcome := handle(body)):
            self._answering.add(task := asyncio.create_task(self._answer(number, outcome)))
            task.add_done_callback(self._answering.discard)
        elif kind == "ask":
            self._post("answer", number, outcome)
        elif (answer := self._asked.get(number)) and not answer.done():
            if kind == "answer":
                answer.set_result(body)
            else:
                answer.set_exception(RuntimeError(f"in a worker: {body}"))

    async def _answer(self, number: int, outcome: Awaitable[Any]) -> None:
        try:
            self._post("answer", number, await outcome)
        except Exception:
            self._post("fault", number, traceback.format_exc())

    def _post(self, kind: _Kind, number: int, body: Any) -> None:
        # Written on the loop's next turn, and so after the request that the message is about.
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append((kind, number, body))

    def _flush(self) -> None:
        batch, self._outbox = self._outbox, []
        if not self._gone:
            self.write_frame(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))

    async def _take(self, count: int) -> bytes:
        while len(self._received) < count:
            if not (more := await self._link.read()):
                raise GoneError
            self._received += more
            self.quiet_beats = 0
        taken = bytes(self._received[:count])
        del self._received[:count]
        return taken
