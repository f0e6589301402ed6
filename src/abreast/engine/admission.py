"""Admit a route's requests: a cap on those in flight, Retry-After, giving up, and the budget."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple, Protocol

from abreast.control import Stop
from abreast.engine.budget import BudgetAccount, Reservation
from abreast.engine.outcome import Planned
from abreast.engine.terms import Terms
from abreast.engine.watch import Allowance
from abreast.engine.worst_case import Size, Streamed
from abreast.errors import AbreastError
from abreast.recipe.routes import Route
from abreast.records import Record

FAILURES_BEFORE_STOPPING = 8
LONGEST_RETRY_AFTER_S = 300.0
PAUSE_AFTER_BARE_429_S = 1.0


class Ending(NamedTuple):
    """How a request ended."""

    record: Record
    streamed: Streamed = Streamed()
    retry_after_s: float | None = None


class Turn(Protocol):
    """One request's way through admission, in this order. It always ends with `close`."""

    async def enter(self) -> None:
        """Wait for a place among the requests in flight, and for any Retry-After to run out."""

    async def reserve(self, planned: Planned, size: Size) -> Allowance | None:
        """Wait until the budget, if any, has room. Once the run has stopped, this is cancelled."""

    async def extend(self, output_tokens: int) -> bool:
        """Tell whether the budget lets the reply run on to so many tokens."""

    def settle(self, ending: Ending, terms: Terms) -> None:
        """Account for the request."""

    def close(self) -> None:
        """Give the place back."""


class AnyAdmission(Protocol):
    """An admission, or a worker's line to one."""

    throttled_s: float  # time during which at least one request was held back

    def turn(self) -> Turn:
        """Begin a request."""


class Admission:
    """One route's limits, for all who send.

    An owned server is never paused for, and is given up on only if its arm `may_drop_out`.
    """

    def __init__(
        self, route: Route, account: BudgetAccount | None, stop: Stop, *, may_drop_out: bool = False
    ) -> None:
        self._gives_up = may_drop_out or not route.arm.owned
        self.route, self.account, self.stop = route, account, stop
        self.slots = asyncio.Semaphore(route.max_in_flight) if route.max_in_flight else None
        self.throttled_s = self.paused_until = 0.0
        self.last_failure = -math.inf  # monotonic seconds, on an owned server too
        self._held, self._held_since = 0, 0.0
        self._failures, self._last_counted = 0, 0.0

    @property
    def may_hold_back(self) -> bool:
        """Whether a request could ever have to wait here."""
        return bool(self.account or self.slots)

    def turn(self) -> "LocalTurn":
        """Begin a request."""
        return LocalTurn(self)

    @contextlib.contextmanager
    def holding_back(self) -> Iterator[None]:
        """Count the time during which any request waits, once however many do."""
        if not self._held:
            self._held_since = monotonic()
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1
            if not self._held:
                self.throttled_s += monotonic() - self._held_since

    async def wait_out_pause(self) -> None:
        """Return once no Retry-After is running, or the run stops."""
        while (left := self.paused_until - monotonic()) > 0 and not self.stop.reason:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self.stop.wait()

    def note(self, record: Record, started: float, retry_after_s: float | None) -> None:
        """Learn from a request that has ended."""
        if not record.ok:
            self.last_failure = monotonic()
        if not self._gives_up or record.error_kind == "cut_off":
            return
        if record.ok or "context_overflow" in record.notes:
            self._failures = 0
            return
        arm, now = self.route.arm.name, monotonic()
        if self.route.arm.owned:
            retry_after_s = 0.0
        elif retry_after_s is None:
            retry_after_s = PAUSE_AFTER_BARE_429_S if record.status == 429 else 0.0
        self.paused_until = max(self.paused_until, now + retry_after_s)
        if retry_after_s > LONGEST_RETRY_AFTER_S:
            self.stop.request(f"arm `{arm}` asked for a pause of {retry_after_s:,.0f} s")
        # Requests that were in flight together fail together, and count as one.
        if started >= self._last_counted:
            self._failures, self._last_counted = self._failures + 1, now
        if self._failures >= FAILURES_BEFORE_STOPPING:
            self.stop.request(
                f"arm `{arm}` failed {self._failures} times in a row, last with {record.error}"
            )


class LocalTurn:
    """A turn at an admission in this process."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self._account = admission, admission.account
        self._asked = self._let_go = monotonic()
        self._slots_taken: asyncio.Semaphore | None = None
        self._throttled = False
        self._reserved: Reservation | None = None

    @property
    def throttled_ms(self) -> float:
        """How long the request was held back, once it may leave."""
        return round((self._let_go - self._asked) * 1000, 3) if self._throttled else 0.0

    async def enter(self) -> None:
        """Wait for a place among the requests in flight, and for any Retry-After to run out."""
        admission, slots = self._admission, self._admission.slots
        self._throttled = bool(slots and slots.locked()) or monotonic() < admission.paused_until
        with admission.holding_back() if self._throttled else contextlib.nullcontext():
            if slots:
                await slots.acquire()
                self._slots_taken = slots
            await admission.wait_out_pause()

    async def reserve(self, planned: Planned, size: Size) -> Allowance | None:
        """Wait until the budget, if any, has room. Once the run has stopped, this is cancelled."""
        admission, account, warm_up = self._admission, self._account, planned.phase == "warmup"
        while account and not self._reserved:
            self._reserved = account.try_reserve(admission.route, size, warm_up=warm_up)
            if not self._reserved:
                self._throttled = True
                with admission.holding_back():
                    await account.wait_for_settlement()
                    await admission.wait_out_pause()
        if admission.stop.reason:
            raise asyncio.CancelledError
        self._let_go = monotonic()
        return self._reserved.allowance if self._reserved else None

    async def extend(self, output_tokens: int) -> bool:
        """Tell whether the budget lets the reply run on to so many tokens."""
        account, reserved = self._account, self._reserved
        return bool(account and reserved and account.extend(reserved, output_tokens))

    def settle(self, ending: Ending, terms: Terms) -> None:
        """Account for the request."""
        record, streamed, pause_s = ending
        record.throttled_ms = self.throttled_ms
        try:
            pause_s = terms.review(record) or pause_s
        except AbreastError as error:
            self._admission.stop.request(str(error))
        self._admission.note(record, self._let_go, pause_s)
        if self._account and self._reserved:
            self._account.settle(self._reserved, record, streamed)
            self._reserved = None

    def withdraw(self) -> None:
        """Give back the reservation of a request that is known not to have left."""
        if self._account and self._reserved:
            self._account.release(self._reserved)

    def close(self) -> None:
        """Give the place back."""
        if self._slots_taken:
            self._slots_taken.release()
