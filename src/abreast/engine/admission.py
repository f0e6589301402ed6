"""A request's way past its route's limits and the budget. One admission serves all who send."""

import asyncio
import contextlib
from collections.abc import Iterator
from time import monotonic
from typing import Protocol

from abreast.control import Stop
from abreast.engine.budget import BudgetAccount, Reservation
from abreast.engine.limits import Limiter
from abreast.engine.outcome import Planned
from abreast.engine.terms import Terms
from abreast.engine.watch import Allowance
from abreast.engine.worst_case import Size, Streamed
from abreast.errors import AbreastError
from abreast.recipe.routes import Route
from abreast.records import Record


class Turn(Protocol):
    """One request's way through admission, in this order. It always ends with `close`."""

    async def enter(self) -> None:
        """Wait for a place among the requests in flight, and for any Retry-After to run out."""

    async def reserve(self, planned: Planned, size: Size) -> Allowance | None:
        """Wait until the budget, if any, has room. Once the run has stopped, this is cancelled."""

    async def extend(self, output_tokens: int) -> bool:
        """Tell whether the budget lets the reply run on to so many tokens."""

    def settle(
        self, record: Record, streamed: Streamed, terms: Terms, pause_s: float | None
    ) -> None:
        """Account for the request, which has ended. `pause_s` is what its reply asked for."""

    def close(self) -> None:
        """Give the place back."""


class AnyAdmission(Protocol):
    """An admission, or a worker's line to one."""

    throttled_s: float  # time during which at least one request was held back

    def turn(self) -> Turn:
        """Begin a request."""


class Admission:
    """Holds one route's requests to its limits, and to the run's budget."""

    def __init__(
        self, route: Route, limiter: Limiter, account: BudgetAccount | None, stop: Stop
    ) -> None:
        self.route, self.limiter, self.account, self.stop = route, limiter, account, stop
        self.throttled_s = 0.0
        self._held, self._held_since = 0, 0.0

    @property
    def may_hold_back(self) -> bool:
        """Whether a request could ever have to wait here."""
        return bool(self.account or self.route.max_in_flight)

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


class LocalTurn:
    """A turn at an admission in this process."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._asked = self._let_go = monotonic()
        self._has_slot = self._throttled = False
        self._reserved: Reservation | None = None

    @property
    def throttled_ms(self) -> float:
        """How long the request was held back, once it may leave."""
        return round((self._let_go - self._asked) * 1000, 3) if self._throttled else 0.0

    async def enter(self) -> None:
        """Wait for a place among the requests in flight, and for any Retry-After to run out."""
        limiter = self._admission.limiter
        self._throttled = limiter.would_wait
        with self._admission.holding_back() if self._throttled else contextlib.nullcontext():
            await limiter.take_slot()
            self._has_slot = True
            await limiter.wait_out_pause()

    async def reserve(self, planned: Planned, size: Size) -> Allowance | None:
        """Wait until the budget, if any, has room. Once the run has stopped, this is cancelled."""
        admission = self._admission
        while (account := admission.account) and not self._reserved:
            self._reserved = account.try_reserve(admission.route, size)
            if not self._reserved:
                self._throttled = True
                with admission.holding_back():
                    await account.wait_for_settlement()
                    await admission.limiter.wait_out_pause()
        if admission.stop.reason:
            raise asyncio.CancelledError
        self._let_go = monotonic()
        return self._reserved.allowance if self._reserved else None

    async def extend(self, output_tokens: int) -> bool:
        """Tell whether the budget lets the reply run on to so many tokens."""
        account, reserved = self._admission.account, self._reserved
        return bool(account and reserved and account.extend(reserved, output_tokens))

    def settle(
        self, record: Record, streamed: Streamed, terms: Terms, pause_s: float | None
    ) -> None:
        """Account for the request, which has ended. `pause_s` is what its reply asked for."""
        admission = self._admission
        record.throttled_ms = self.throttled_ms
        try:
            pause_s = terms.review(record) or pause_s
        except AbreastError as error:
            admission.stop.request(str(error))
        admission.limiter.note(record, self._let_go, pause_s)
        if admission.account and self._reserved:
            admission.account.settle(self._reserved, record, streamed)
            self._reserved = None

    def withdraw(self) -> None:
        """Give back the reservation of a request that is known not to have left."""
        if self._admission.account and self._reserved:
            self._admission.account.release(self._reserved)

    def close(self) -> None:
        """Give the place back."""
        if self._has_slot:
            self._admission.limiter.free_slot()
