"""A worker as a process on this machine."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from typing import Self

_MOST_BYTES_AT_ONCE = 1 << 20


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
