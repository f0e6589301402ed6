"""Play one arm's share of a round on several workers in step, and admit their requests."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import msgspec

from abreast.control import Observer
from abreast.engine.admission import Admission, Ending, LocalTurn
from abreast.engine.context import RunContext
from abreast.engine.native import conduct
from abreast.engine.outcome import Planned, record_of
from abreast.engine.sender import Sender
from abreast.engine.terms import Terms
from abreast.engine.workers import protocol
from abreast.engine.workers.handle import WorkerHandle
from abreast.engine.workers.protocol import GoneError
from abreast.records import ArmRound, Record, RoundKey
from abreast.wire.http import Response
from abreast.wire.reply import Reply

T = TypeVar("T")

LEAST_NOTICE_S = 0.02  # between the word to start and the start
_UNHEARD_OF = "cut_off", "its worker was lost or ended while it was in flight"


@dataclass
class _Request:
    turn: LocalTurn
    waiting: asyncio.Task[None] | None = None
    planned: Planned | None = None  # once it may leave
    left: float = 0.0
    in_flight: int = 0


class RequestBroker:
    """Knows every open request of one arm's round, whichever worker has it."""

    def __init__(self, admission: Admission, observer: Observer) -> None:
        self.terms, self.origin = Terms(), monotonic()  # of the phase that is under way
        self._admission, self._observer = admission, observer
        self._requests: dict[tuple[WorkerHandle, int], _Request] = {}
        self._in_flight = 0

    def hear(self, worker: WorkerHandle, message: object) -> Awaitable[bool] | None:
        """Act on what a worker says about a request, and answer it if it asks."""
        match message:
            case protocol.Depart(ticket, planned):
                request = self._requests[worker, ticket] = _Request(self._admission.turn())
                if self._admission.may_hold_back:
                    request.waiting = asyncio.create_task(self._admit(worker, request, message))
                else:
                    self._count_as_sent(request, planned)
            case protocol.Extend(ticket, output_tokens):
                return self._requests[worker, ticket].turn.extend(output_tokens)
            case protocol.Ended(ticket, ending):
                self._end(self._requests.pop((worker, ticket)), ending)
            case protocol.Withdraw(ticket) if (worker, ticket) in self._requests:
                self._withdraw(self._requests.pop((worker, ticket)))
        return None

    def write_off(self, worker: WorkerHandle) -> None:
        """Close the requests of a worker that will say no more. Their reservations stand."""
        for key in [key for key in self._requests if key[0] is worker]:
            request = self._requests.pop(key)
            if planned := request.planned:
                self._end(request, Ending(self._unheard_of(planned, request.left)))
            else:
                self._withdraw(request)

    async def _admit(self, worker: WorkerHandle, request: _Request, asked: protocol.Depart) -> None:
        """Once the run has stopped this is cancelled, and the worker hears `Halt` instead."""
        await request.turn.enter()
        allowance = await request.turn.reserve(asked.planned, asked.size)
        self._count_as_sent(request, asked.planned)
        worker.channel.tell(protocol.Proceed(asked.ticket, request.turn.throttled_ms, allowance))

    def _count_as_sent(self, request: _Request, planned: Planned) -> None:
        self._in_flight += 1
        request.planned, request.left, request.in_flight = planned, monotonic(), self._in_flight

    def _end(self, request: _Request, ending: Ending) -> None:
        self._in_flight -= 1
        ending.record.in_flight = request.in_flight
        with contextlib.closing(request.turn):
            request.turn.settle(ending, self.terms)
        self._observer.record(ending.record)

    def _withdraw(self, request: _Request) -> None:
        self._in_flight -= request.planned is not None
        if request.waiting:
            request.waiting.cancel()
        request.turn.withdraw()
        request.turn.close()

    def _unheard_of(self, planned: Planned, left: float) -> Record:
        """Return a record by our own clock, since the worker's can no longer be read."""
        planned = planned._replace(origin=self.origin, due=left)
        response = Response(started=left, ended=monotonic())
        record = record_of(
            planned, self._admission.route.arm.name, response, Reply(failure=_UNHEARD_OF)
        )
        record.chunks = record.bursts = None
        return record


class WorkerRound:
    """The workers of one arm in one round. Once one is lost, the others wind down."""

    def __init__(
        self, workers: Sequence[WorkerHandle], context: RunContext, key: RoundKey, sender: Sender
    ) -> None:
        assert isinstance(sender.admission, Admission)
        self.lost: WorkerHandle | None = None
        self._workers, self._context, self._key, self._sender = workers, context, key, sender
        self._admission = sender.admission
        self._broker = RequestBroker(sender.admission, context.observer)

    async def play(self) -> ArmRound:
        """Play the round, or as much of it as comes before the run stops or a worker is lost."""
        for worker in self._workers:
            worker.handle = functools.partial(self._hear, worker)
        stopping = asyncio.create_task(self._halt_on_stop())
        try:
            return await conduct(self, self._context, self._key, self._sender)
        finally:
            stopping.cancel()
            for worker in self._workers:
                worker.handle = lambda _: None
                self._broker.write_off(worker)

    async def prepare(self) -> bool:
        """Give each worker its lanes, and return whether any of them has a warm-up."""
        sender, ca_file = self._sender, self._sender.target.ca_file
        certificates = Path(ca_file).read_bytes() if ca_file else None

        def ask(worker: WorkerHandle) -> Awaitable[bool]:
            order = protocol.Prepare(
                self._context.share(self._key, worker.number, len(self._workers)),
                sender.route,
                sender.target,
                certificates,
                sender.client.keep_alive,
                self._admission.may_hold_back,
            )
            return worker.channel.ask(order)

        sender.client.close()  # the probes' connection
        return any(await self._each(ask))

    async def warm_up(self, terms: Terms) -> None:
        """Return once every worker's warm-up is over."""
        await self._together(protocol.WarmUp, terms)

    async def connect(self) -> None:
        """Return once every lane has a connection."""
        await self._each(lambda worker: worker.channel.ask(protocol.Connect()))

    async def measure(self, terms: Terms) -> ArmRound:
        """Return the workers' reports as one."""
        return merged(self._sender.route.arm.name, await self._together(protocol.Measure, terms))

    async def _together(self, order: Callable[[Terms, float], object], terms: Terms) -> list[Any]:
        """Start a phase at one instant, which each worker is told by its own clock."""
        clocks = await self._each(WorkerHandle.read_clock)
        notice_s = LEAST_NOTICE_S + max((round_trip_s for _, round_trip_s in clocks), default=0)
        origin, portable = monotonic() + notice_s, terms.portable()
        self._broker.terms, self._broker.origin = terms, origin
        return await self._each(
            lambda worker: worker.channel.ask(order(portable, origin + clocks[worker.number][0]))
        )

    async def _each(self, step: Callable[[WorkerHandle], Awaitable[T]]) -> list[T]:
        """Return every worker's answer, or none at all if one is lost."""

        async def take(worker: WorkerHandle) -> list[T]:
            try:
                return [await step(worker)]
            except GoneError:
                self.lost = self.lost or worker
                self._halt()
                await worker.end()
                self._broker.write_off(worker)
                return []

        if self.lost or self._admission.stop.reason:
            return []
        answers = await asyncio.gather(*map(take, self._workers))
        return [] if self.lost else [answer for (answer,) in answers]

    def _hear(self, worker: WorkerHandle, message: object) -> object:
        if isinstance(message, protocol.Fetch):
            return msgspec.msgpack.encode(self._context.session(self._key, message.trace))
        return self._broker.hear(worker, message)

    async def _halt_on_stop(self) -> None:
        await self._context.stop.wait()
        self._halt()

    def _halt(self) -> None:
        for worker in self._workers:
            worker.channel.tell(protocol.Halt())


def merged(arm: str, reports: Sequence[ArmRound]) -> ArmRound:
    """Add up what was not sent. Every other figure is about a worker itself: the worst counts."""
    figures: dict[str, Any] = {
        name: max(known)
        for name in ArmRound.__struct_fields__
        if (known := [value for each in reports if (value := getattr(each, name)) is not None])
    }
    for name in ("abandoned_turns", "unsent"):
        figures[name] = sum(getattr(report, name) for report in reports)
    figures["arm"] = arm
    return ArmRound(**figures)
