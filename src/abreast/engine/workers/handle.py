"""One worker as the coordinator holds it: its process, and the watch on it."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, Self

from abreast.engine.workers import protocol
from abreast.engine.workers.protocol import Channel, Link, SocketLink


class ProcessLink(SocketLink):
    """The process leaves when its socket closes, which the kernel sees to however this one ends."""

    _process: subprocess.Popen[bytes]

    @classmethod
    async def start(cls) -> Self:
        """Start a worker."""
        search_path = os.pathsep.join(filter(None, sys.path))  # so that it finds this abreast
        ours, theirs = socket.socketpair()
        with theirs:
            link = cls(*await asyncio.open_connection(sock=ours))
            link._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "abreast.engine.workers.worker"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the coordinator to act on
            )
        return link

    async def close(self) -> None:
        """End the process, even one that has stopped answering."""
        self._process.kill()
        await super().close()
        await asyncio.to_thread(self._process.wait)


_CLOCK_READINGS = 4


class WorkerHandle:
    """Listens to a worker, and notices when it has gone or fallen silent."""

    def __init__(self, number: int, link: Link, channel: Channel, hello: protocol.Hello) -> None:
        self.number, self.channel, self.hello = number, channel, hello
        self.handle: Callable[[Any], Any] = lambda _: None  # set for each share
        self.fate = "its process or its node has gone"  # if it is lost
        self._link = link
        self._listening = asyncio.create_task(channel.listen(lambda message: self.handle(message)))
        self._watching = asyncio.create_task(self._watch())

    @property
    def lost(self) -> bool:
        """Whether nothing more will be heard from it."""
        return self._listening.done()

    async def _watch(self) -> None:
        while not self.lost and self.channel.quiet_beats < protocol.BEATS_UNTIL_WORKER_IS_LOST:
            self.channel.quiet_beats += 1
            self.channel.tell(protocol.Beat())
            await asyncio.sleep(protocol.BEAT_S)
        if not self.lost:
            self.fate = f"it was silent for {self.channel.quiet_beats * protocol.BEAT_S:g} s"
            self._listening.cancel()

    async def read_clock(self) -> tuple[float, float]:
        """Return how far its clock is ahead of ours, and the slowest round trip to it.

        The quickest reading counts, and is wrong by at most half its own round trip.
        """
        readings = []
        for _ in range(_CLOCK_READINGS):
            asked = monotonic()
            theirs = await self.channel.ask(protocol.Clock())
            round_trip_s = monotonic() - asked
            readings.append((round_trip_s, theirs - asked - round_trip_s / 2))
        return min(readings)[1], max(readings)[0]

    async def end(self) -> None:
        """End the worker. A fault of our own in listening to it is raised here."""
        self._watching.cancel()
        self._listening.cancel()
        await self._link.close()
        await asyncio.wait([self._listening])
        if not self._listening.cancelled():
            self._listening.result()
