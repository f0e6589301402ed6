"""Read all of a thread's sockets, whenever one has data and in the middle of long work too."""

import asyncio
import math
import selectors
import socket
import threading
from collections.abc import Callable
from time import monotonic, time

# While a reply is awaited the sockets are looked at this often, so that a longer gap is a delay.
BEAT_S = 0.002
_WORK_BETWEEN_LOOKS_S = 0.0004
_CLOCK_JITTER_S = 0.000002


class Poller:
    """Knows when it last looked, which bounds the time at which anything unread has arrived."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.wall_clock_lead_s = 0.0  # over the monotonic clock
        self._looked = self.looked_before = monotonic()
        self.due = math.inf  # when the next look should come at the latest
        self._was_late_s = self._work_until = 0.0
        self._awaited: set[socket.socket] = set()
        self._beat: asyncio.TimerHandle | None = None
        self._selector = selectors.DefaultSelector()
        self.loop.add_reader(self._selector.fileno(), self.look)

    @property
    def late_s(self) -> float:
        """How far the event loop is behind, or was just now."""
        return max(self._was_late_s, monotonic() - self.due)

    def add(self, sock: socket.socket, read: Callable[[], None]) -> None:
        """Call `read` whenever the socket has data."""
        self._selector.register(sock, selectors.EVENT_READ, read)

    def remove(self, sock: socket.socket) -> None:
        """Forget a socket that is about to be closed. The poller ends with its last."""
        self._selector.unregister(sock)
        self.stop_awaiting(sock)
        if not self._selector.get_map():
            self.loop.remove_reader(self._selector.fileno())
            self._selector.close()
            if _thread.poller is self:
                _thread.poller = None

    def start_awaiting(self, sock: socket.socket) -> None:
        """Keep the beat until this socket's reply has ended."""
        self._awaited.add(sock)
        if self._beat is None:
            self._beat, self.due = self.loop.call_later(BEAT_S, self._on_beat), monotonic() + BEAT_S

    def stop_awaiting(self, sock: socket.socket) -> None:
        """Let the loop sleep, if no other reply is awaited."""
        self._awaited.discard(sock)
        if self._beat and not self._awaited:
            self._beat.cancel()
            self._beat, self.due, self._was_late_s = None, math.inf, 0.0

    def look(self) -> None:
        """Read each socket that has data."""
        before, wall, now = monotonic(), time(), monotonic()
        # The lead changes only when the wall clock is set, so the old one stays while it fits.
        if not before - _CLOCK_JITTER_S < wall - self.wall_clock_lead_s < now + _CLOCK_JITTER_S:
            self.wall_clock_lead_s = wall - now
        self.looked_before, self._looked = self._looked, now
        for key, _ in self._selector.select(0):
            key.data()
        self._work_until = monotonic() + _WORK_BETWEEN_LOOKS_S
        if self._beat:
            self._was_late_s, self.due = max(0.0, now - self.due), now + BEAT_S

    def look_if_it_is_time(self) -> None:
        """Read, unless other work has hardly had a turn since the last time."""
        if monotonic() > self._work_until and self.loop.is_running():
            self.look()

    def _on_beat(self) -> None:
        self._beat = self.loop.call_later(BEAT_S, self._on_beat)
        self.look()


class _PerThread(threading.local):
    poller: Poller | None = None


_thread = _PerThread()


def running_poller() -> Poller:
    """Return the poller of the running event loop."""
    if _thread.poller is None or _thread.poller.loop is not asyncio.get_running_loop():
        _thread.poller = Poller()
    return _thread.poller


def keep_up() -> None:
    """Read what has arrived. Work that may hold the event loop for long calls this as it goes."""
    if poller := _thread.poller:
        poller.look_if_it_is_time()
