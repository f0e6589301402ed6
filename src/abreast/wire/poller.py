"""Read all of a thread's sockets, whenever one has data and in the middle of long work too."""

import asyncio
import math
import select
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from time import monotonic, time

# While a reply is awaited the sockets are looked at this often, so that a longer gap is a delay.
BEAT_S = 0.002
# Waking up costs more than reading. With this many replies under way, and the kernel to time them,
# the sockets are read only on a quicker beat.
CROWD, CROWDED_BEAT_S = 128, 0.001
_WORK_BETWEEN_LOOKS_S = 0.0004
_CLOCK_JITTER_S = 0.000002


class _LikeEpoll(selectors.DefaultSelector):
    """For systems without epoll, which is quicker to call directly."""

    def poll(self, timeout: float, _most: int) -> list[tuple[int, int]]:
        return [(key.fd, events) for key, events in self.select(timeout)]


class Poller:
    """Knows when it last looked, which bounds the time at which anything unread has arrived."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.wall_clock_lead_s = 0.0  # over the monotonic clock
        self._looked = self.looked_before = monotonic()
        self.due = math.inf  # when the next look should come at the latest
        self.has_stamps = False  # the latest read had the kernel's
        self._crowded = False
        self._was_late_s = self._work_until = 0.0
        self._awaited: set[socket.socket] = set()
        self._beat: asyncio.TimerHandle | None = None
        self._readers: dict[int, Callable[[], None]] = {}
        self._selector = select.epoll() if sys.platform == "linux" else _LikeEpoll()
        self.loop.add_reader(self._selector.fileno(), self.look)

    @property
    def late_s(self) -> float:
        """How far the event loop is behind, or was just now."""
        return max(self._was_late_s, monotonic() - self.due)

    def add(self, sock: socket.socket, read: Callable[[], None]) -> None:
        """Call `read` whenever the socket has data."""
        self._selector.register(sock, selectors.EVENT_READ)  # which is EPOLLIN too
        self._readers[sock.fileno()] = read

    def remove(self, sock: socket.socket) -> None:
        """Forget a socket that is about to be closed. The poller ends with its last."""
        self._selector.unregister(sock)
        del self._readers[sock.fileno()]
        self.stop_awaiting(sock)
        if not self._readers:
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
            self._set_crowded(crowded=False)
            self._beat, self.due, self._was_late_s = None, math.inf, 0.0

    def look(self) -> None:
        """Read each socket that has data."""
        before, wall, now = monotonic(), time(), monotonic()
        # The lead changes only when the wall clock is set, so the old one stays while it fits.
        if not before - _CLOCK_JITTER_S < wall - self.wall_clock_lead_s < now + _CLOCK_JITTER_S:
            self.wall_clock_lead_s = wall - now
        self.looked_before, self._looked = self._looked, now
        readers = self._readers
        for descriptor, _ in self._selector.poll(0, len(readers)):
            readers[descriptor]()
        self._work_until = monotonic() + _WORK_BETWEEN_LOOKS_S
        if self._beat:
            self._was_late_s, self.due = max(0.0, now - self.due), now + BEAT_S

    def look_if_it_is_time(self) -> None:
        """Read, unless other work has hardly had a turn since the last time."""
        if monotonic() > self._work_until and self.loop.is_running():
            self.look()

    def _on_beat(self) -> None:
        self._set_crowded(crowded=self.has_stamps and len(self._awaited) >= CROWD)
        self._beat = self.loop.call_later(
            CROWDED_BEAT_S if self._crowded else BEAT_S, self._on_beat
        )
        self.look()

    def _set_crowded(self, *, crowded: bool) -> None:
        if crowded and not self._crowded:
            self.loop.remove_reader(self._selector.fileno())
        elif self._crowded and not crowded:
            self.loop.add_reader(self._selector.fileno(), self.look)
        self._crowded = crowded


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
