"""The worker: plays the lanes that it is given. It runs as a script, on a socket as its input."""

import asyncio
import contextlib
import dataclasses
import gc
import itertools
import os
import socket
import tempfile
from importlib.metadata import version
from time import monotonic
from typing import Any

import msgspec

from abreast import host
from abreast.control import Stop
from abreast.engine.admission import Ending
from abreast.engine.native import player_of
from abreast.engine.outcome import Planned
from abreast.engine.sender import Sender
from abreast.engine.terms import Terms
from abreast.engine.watch import Allowance
from abreast.engine.workers import protocol
from abreast.engine.workers.protocol import Channel, SocketLink
from abreast.engine.worst_case import Size
from abreast.workload.traces.session import Session


class _RemoteAdmission:
    """Stands for the coordinator's admission, which also counts waits and records."""

    def __init__(self, channel: Channel, stop: Stop, *, may_hold_back: bool) -> None:
        self.channel, self.stop, self.may_hold_back = channel, stop, may_hold_back
        self.throttled_s = 0.0
        self.waiting: dict[int, asyncio.Future[protocol.Proceed]] = {}

    def turn(self) -> "_RemoteTurn":
        return _RemoteTurn(self)


class _RemoteTurn:
    _tickets = itertools.count()

    def __init__(self, admission: _RemoteAdmission) -> None:
        self._admission, self._ticket, self._settled = admission, next(self._tickets), False
        self._throttled_ms = 0.0

    async def enter(self) -> None:
        """Asking for a place and for the budget together saves a round trip."""

    async def reserve(self, planned: Planned, size: Size) -> Allowance | None:
        self._admission.channel.tell(protocol.Depart(self._ticket, planned, size))
        allowance = None
        if self._admission.may_hold_back:
            granted = self._admission.waiting[self._ticket] = asyncio.Future()
            _, self._throttled_ms, allowance = await granted
        if self._admission.stop.reason:
            raise asyncio.CancelledError
        return allowance

    async def extend(self, output_tokens: int) -> bool:
        return bool(await self._admission.channel.ask(protocol.Extend(self._ticket, output_tokens)))

    def settle(self, ending: Ending, terms: Terms) -> None:
        self._settled, ending.record.throttled_ms = True, self._throttled_ms
        self._admission.channel.tell(protocol.Ended(self._ticket, ending))

    def close(self) -> None:
        self._admission.waiting.pop(self._ticket, None)
        if not self._settled:
            self._admission.channel.tell(protocol.Withdraw(self._ticket))


class _Job:
    """One share of one arm's round."""

    def __init__(self, channel: Channel, order: protocol.Prepare) -> None:
        self._channel, self.stop = channel, Stop()
        self.admission = _RemoteAdmission(channel, self.stop, may_hold_back=order.may_hold_back)
        with contextlib.ExitStack() as stack:
            target = order.target
            if order.certificates is not None:
                file = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))
                file.write(order.certificates)
                target = dataclasses.replace(target, ca_file=file.name)
            self.sender = Sender(
                order.route,
                target,
                self.admission,
                self.stop,
                on_record=lambda _: None,  # it has gone to the coordinator with its turn
                keep_replies=order.share.settings.keep_replies,
            )
        self.sender.client.keep_alive = order.keep_alive
        self.player = player_of(order.share, self.sender, self._fetch)

    async def _fetch(self, trace: int) -> Session:
        return msgspec.msgpack.decode(await self._channel.ask(protocol.Fetch(trace)), type=Session)


class _Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._job: _Job | None = None

    def handle(self, message: object) -> Any:
        match message, self._job:
            case protocol.Beat(), _:
                self._channel.tell(message)
            case protocol.Clock(), _:
                return monotonic()
            case protocol.Prepare() as order, last:
                if last:
                    last.sender.client.close()  # a share that was cut short leaves them open
                self._job = _Job(self._channel, order)
                return self._job.player.prepare()
            case protocol.WarmUp(terms, origin), _Job() as job:
                return job.player.warm_up(terms, origin)
            case protocol.Connect(), _Job() as job:
                return job.player.connect()
            case protocol.Measure(terms, origin), _Job() as job:
                return job.player.measure(terms, origin)
            case protocol.Halt(), _Job() as job:
                job.stop.request("halted")
            case protocol.Proceed(ticket), _Job() as job:
                if (granted := job.admission.waiting.pop(ticket, None)) and not granted.done():
                    granted.set_result(message)
        return None


async def _serve() -> None:
    channel = Channel(SocketLink(*await asyncio.open_connection(sock=socket.socket(fileno=0))))
    hello = protocol.Hello(
        abreast=version("abreast"),
        source_sha256=host.source_digest(),
        host=host.identity(),
        machine=host.describe_machine(),
    )
    gc.freeze()  # a full collection over all that is loaded would stall every stream's clock
    channel.write_frame(msgspec.json.encode(hello))
    listening = asyncio.create_task(channel.listen(_Worker(channel).handle))
    while not listening.done() and channel.quiet_beats < protocol.BEATS_UNTIL_WORKER_LEAVES:
        channel.quiet_beats += 1
        await asyncio.wait([listening], timeout=protocol.BEAT_S)
    if listening.done():
        listening.result()
    os._exit(0)  # at once: nobody is left to account for another request


if __name__ == "__main__":
    asyncio.Runner(loop_factory=host.new_loop).run(_serve())
