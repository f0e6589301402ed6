"""What the coordinator and a worker say to each other, and how. Times are on the worker's clock."""

import asyncio
import contextlib
import inspect
import itertools
import pickle
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from abreast.engine.admission import Ending
from abreast.engine.outcome import Planned
from abreast.engine.terms import Terms
from abreast.engine.watch import Allowance
from abreast.engine.worst_case import Size
from abreast.recipe.routes import Route
from abreast.recipe.target import Target
from abreast.records import Machine
from abreast.wire.http import KeepAlive
from abreast.workload.protocol import Share

# Silence is counted in beats, not seconds, so that a side which was itself held up blames no one.
BEAT_S = 1.0
# A worker that is cut off gives up first, so it has stopped sending before its round is redone.
BEATS_UNTIL_WORKER_LEAVES, BEATS_UNTIL_WORKER_IS_LOST = 15, 20

_Kind = Literal["tell", "ask", "answer", "fault"]
_LENGTH_BYTES, _MOST_BYTES_AT_ONCE = 4, 1 << 20


class Hello(Struct, frozen=True, kw_only=True):
    """A worker's first words. They are JSON, which another version of abreast can read too."""

    abreast: str
    source_sha256: str
    host: str
    machine: Machine


# To a worker.


class Beat(NamedTuple):
    """The sender is alive. A worker says it back."""


class Clock(NamedTuple):
    """Answer with the monotonic time."""


class Prepare(NamedTuple):
    """Take on a share of an arm's round, and answer whether it has a warm-up."""

    share: Share
    route: Route
    target: Target
    certificates: bytes | None  # the content of the target's `ca_file`
    keep_alive: KeepAlive  # as the coordinator's probes found it
    may_hold_back: bool  # so each request has to wait for `Proceed`


class WarmUp(NamedTuple):
    """Play the warm-up from `origin` on."""

    terms: Terms
    origin: float


class Connect(NamedTuple):
    """Open a connection for each lane."""


class Measure(NamedTuple):
    """Play the measured phase from `origin` on, and answer with the report."""

    terms: Terms
    origin: float


class Halt(NamedTuple):
    """Send nothing more, and let the requests in flight finish."""


class Proceed(NamedTuple):
    """The request may leave."""

    ticket: int
    throttled_ms: float
    allowance: Allowance | None  # under a budget


# To the coordinator. A ticket is one request's number.


class Fetch(NamedTuple):
    """Answer with a trace's session."""

    trace: int


class Depart(NamedTuple):
    """The request is built, and leaves as soon as the limits and the budget let it."""

    ticket: int
    planned: Planned
    size: Size


class Extend(NamedTuple):
    """Answer whether the budget lets the reply run on to so many tokens."""

    ticket: int
    output_tokens: int


class Ended(NamedTuple):
    """The request has ended."""

    ticket: int
    ending: Ending


class Withdraw(NamedTuple):
    """The request never left, and will not."""

    ticket: int


# The channel that carries them.


class Link(Protocol):
    """A worker, as a stream of bytes in each direction. This is all that a kind of worker is."""

    def write(self, data: bytes) -> None:
        """Send bytes, in order, without waiting."""

    async def read(self) -> bytes:
        """Return the next bytes, or none once the other side has gone."""

    async def close(self) -> None:
        """End the worker."""


class SocketLink:
    """One end of a pair of sockets."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def write(self, data: bytes) -> None:
        """Send bytes, unless the other end has gone."""
        if not self._writer.is_closing():
            self._writer.write(data)

    async def read(self) -> bytes:
        """Return the next bytes, or none once the other end has gone."""
        with contextlib.suppress(OSError):
            return await self._reader.read(_MOST_BYTES_AT_ONCE)
        return b""

    async def close(self) -> None:
        """Close this end."""
        self._writer.transport.abort()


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
