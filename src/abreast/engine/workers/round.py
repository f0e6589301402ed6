"""Play one arm's share of a round on several workers, in step."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import msgspec

from abreast.control import Stop
from abreast.engine.admission import Admission
from abreast.engine.context import RunContext
from abreast.engine.native import conduct
from abreast.engine.sender import Sender
from abreast.engine.terms import Terms
from abreast.engine.workers import protocol
from abreast.engine.workers.broker import RequestBroker
from abreast.engine.workers.channel import GoneError
from abreast.engine.workers.handle import WorkerHandle
from abreast.records import ArmRound, RoundKey

T = TypeVar("T")

LEAST_NOTICE_S = 0.02  # between the word to start and the start


class WorkerRound:
    """The workers of one arm in one round. Once one is lost, the others wind down."""

    def __init__(
        self,
        workers: Sequence[WorkerHandle],
        context: RunContext,
        key: RoundKey,
        sender: Sender,
    ) -> None:
        assert isinstance(sender.admission, Admission)
        self.lost: WorkerHandle | None = None
        self._workers, self._context, self._key, self._sender = workers, context, key, sender
        self._admission, self._broker = (
            sender.admission,
            RequestBroker(sender.admission, context.observer),
        )

    async def play(self) -> ArmRound:
        """Play the round, or as much of it as comes before the run stops or a worker is lost."""
        for worker in self._workers:
            worker.handle = functools.partial(self._hear, worker)
        stopping = asyncio.create_task(self._halt_on(self._context.stop))
        try:
            return await conduct(self, self._key, self._sender)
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

    async def _halt_on(self, stop: Stop) -> None:
        await stop.wait()
        self._halt()

    def _halt(self) -> None:
        for worker in self._workers:
            worker.channel.tell(protocol.Halt())


def merged(arm: str, reports: Sequence[ArmRound]) -> ArmRound:
    """Add the abandoned turns up. Every other figure is about a worker itself: the worst counts."""
    figures: dict[str, Any] = {
        name: max(known)
        for name in ArmRound.__struct_fields__
        if (known := [value for each in reports if (value := getattr(each, name)) is not None])
    }
    figures.update(arm=arm, abandoned_turns=sum(report.abandoned_turns for report in reports))
    return ArmRound(**figures)
