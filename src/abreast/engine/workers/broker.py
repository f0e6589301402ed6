"""Admit the workers' requests at the coordinator, and pass their records to its observer."""

import asyncio
import contextlib
from collections.abc import Awaitable
from dataclasses import dataclass
from time import monotonic

from abreast.control import Observer
from abreast.engine.admission import Admission, LocalTurn
from abreast.engine.outcome import Planned, record_of
from abreast.engine.terms import Terms
from abreast.engine.workers import protocol
from abreast.engine.workers.handle import WorkerHandle
from abreast.engine.worst_case import Streamed
from abreast.records import Record
from abreast.wire.http import Response
from abreast.wire.reply import Reply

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
            case protocol.Ended(ticket, record, streamed, pause_s):
                self._end(self._requests.pop((worker, ticket)), record, streamed, pause_s)
            case protocol.Withdraw(ticket) if (worker, ticket) in self._requests:
                self._withdraw(self._requests.pop((worker, ticket)))
        return None

    def write_off(self, worker: WorkerHandle) -> None:
        """Close the requests of a worker that will say no more. Their reservations stand."""
        for key in [key for key in self._requests if key[0] is worker]:
            request = self._requests.pop(key)
            if planned := request.planned:
                self._end(request, self._unheard_of(planned, request.left), Streamed(), None)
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

    def _end(
        self, request: _Request, record: Record, streamed: Streamed, pause_s: float | None
    ) -> None:
        self._in_flight -= 1
        record.in_flight = request.in_flight
        with contextlib.closing(request.turn):
            request.turn.settle(record, streamed, self.terms, pause_s)
        self._observer.record(record)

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
