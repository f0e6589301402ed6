"""Manners towards a provider: a cap on requests in flight, Retry-After, and giving up."""

import asyncio
import contextlib
import math
from time import monotonic

from abreast.control import Stop
from abreast.recipe.routes import Route
from abreast.records import Record

FAILURES_BEFORE_STOPPING = 8
LONGEST_RETRY_AFTER_S = 300.0
PAUSE_AFTER_BARE_429_S = 1.0


class Limiter:
    """Holds one route's limits. A server that is owned is never paused for or given up on."""

    def __init__(self, route: Route, stop: Stop) -> None:
        self._route, self._stop = route, stop
        self._slots = asyncio.Semaphore(route.max_in_flight) if route.max_in_flight else None
        self._paused_until = 0.0
        self._failures, self._last_counted = 0, 0.0
        self.last_failure = -math.inf  # monotonic seconds, on an owned server too

    @property
    def would_wait(self) -> bool:
        """Whether a request would be held back right now."""
        return bool(self._slots and self._slots.locked()) or monotonic() < self._paused_until

    async def take_slot(self) -> None:
        """Wait for a place among the requests in flight."""
        if self._slots:
            await self._slots.acquire()

    def free_slot(self) -> None:
        """Give a place back."""
        if self._slots:
            self._slots.release()

    async def wait_out_pause(self) -> None:
        """Return once no Retry-After is running, or the run stops."""
        while (left := self._paused_until - monotonic()) > 0 and not self._stop.reason:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._stop.wait()

    def note(self, record: Record, started: float, retry_after_s: float | None) -> None:
        """Learn from a request that has ended."""
        if not record.ok:
            self.last_failure = monotonic()
        if self._route.arm.owned or record.error_kind == "cut_off":
            return
        if record.ok or "context_overflow" in record.notes:
            self._failures = 0
            return
        arm, now = self._route.arm.name, monotonic()
        if retry_after_s is None:
            retry_after_s = PAUSE_AFTER_BARE_429_S if record.status == 429 else 0.0
        self._paused_until = max(self._paused_until, now + retry_after_s)
        if retry_after_s > LONGEST_RETRY_AFTER_S:
            self._stop.request(f"arm `{arm}` asked for a pause of {retry_after_s:,.0f} s")
        # Requests that were in flight together fail together, and count as one.
        if started >= self._last_counted:
            self._failures, self._last_counted = self._failures + 1, now
        if self._failures >= FAILURES_BEFORE_STOPPING:
            self._stop.request(
                f"arm `{arm}` failed {self._failures} times in a row, last with {record.error}"
            )
