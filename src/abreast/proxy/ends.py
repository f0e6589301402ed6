"""One end of a passage through a proxy: a socket that is read at once and never refuses a write."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from time import monotonic, time

from abreast.wire.link import STAMP_BYTES, TIMESPEC, Tls

_BUFFER = memoryview(bytearray(1 << 20))
_OLDEST_STAMP_S = 10.0  # beyond it, the wall clock has been set


class End:
    """Gives `on_data` what arrives, with the kernel's time for it, and `on_lost` the other's close.

    What cannot be written waits here. Were the other end read more slowly instead, a slow upstream
    would delay the request's last byte, and the gateway would be blamed.
    """

    def __init__(
        self,
        sock: socket.socket,
        tls: Tls | None,
        on_data: Callable[[bytes, float], None],
        on_lost: Callable[[], None],
    ) -> None:
        self._socket, self._tls, self._on_data, self._on_lost = sock, tls, on_data, on_lost
        self._loop, self._descriptor = asyncio.get_running_loop(), sock.fileno()
        self._unsent: deque[memoryview] = deque()
        self._closing = False
        self._loop.add_reader(self._descriptor, self._read)

    @property
    def backlog(self) -> int:
        """The bytes that wait to be sent."""
        return sum(map(len, self._unsent))

    def write(self, data: bytes) -> None:
        """Send bytes now, or as soon as the kernel has room."""
        self._unsent.append(memoryview(self._tls.encrypt(data) if self._tls else data))
        if len(self._unsent) == 1 and not self._send():
            self._loop.add_writer(self._descriptor, self._send_on)

    def close(self, *, at_once: bool) -> None:
        """Read no more, and close: with whatever is unsent, or after it."""
        if self._socket.fileno() < 0:
            return
        self._closing = True
        self._loop.remove_reader(self._descriptor)
        if at_once or not self._unsent:
            self._loop.remove_writer(self._descriptor)
            self._socket.close()

    def _send(self) -> bool:
        """Return whether nothing is left to send."""
        try:
            while self._unsent:
                if rest := self._unsent[0][self._socket.send(self._unsent[0]) :]:
                    self._unsent[0] = rest
                    return False
                self._unsent.popleft()
        except BlockingIOError:
            return False
        except OSError:  # reading will find the close, after what was said before it
            self._unsent.clear()
        return True

    def _send_on(self) -> None:
        if self._send():
            self._loop.remove_writer(self._descriptor)
            if self._closing:
                self._socket.close()

    def _read(self) -> None:
        tls = self._tls
        try:
            size, stamps, _, _ = self._socket.recvmsg_into([_BUFFER], STAMP_BYTES)
            wall, arrived, packed = time(), monotonic(), bytes(_BUFFER[:size])
            data = tls.decrypt(packed) if tls else packed
        except BlockingIOError:
            return
        except OSError:
            self._on_lost()
            return
        if stamps:
            seconds, nanoseconds = TIMESPEC.unpack(stamps[0][2])
            age = wall - seconds - nanoseconds * 1e-9
            arrived -= age if 0 < age < _OLDEST_STAMP_S else 0.0
        if data:
            self._on_data(data, arrived)
        if not size or (tls and tls.closed):
            self._on_lost()
