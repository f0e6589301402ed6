"""A request's way past its route's limits and the budget. One gate serves all who send."""

import asyncio
import contextlib
from collections.abc import Iterator
from time import monotonic
from typing import Protocol

from abreast.engine.budget import Purse, Reservation
from abreast.engine.control import Stop
from abreast.engine.limits import Limiter
from abreast.engine.outcome import Planned
from abreast.engine.terms import Terms
from abreast.errors import AbreastError
from abreast.recipe.routes import Route
from abreast.records import Record


class Turn(Protocol):
    """One request's dealings with a gate, in this order. Whatever happens, it ends with `close`."""

    async def enter(self) -> None:
        """Wait for a place among the requests in flight, and for any Retry-After to run out."""

    async def reserve(self, planned: Planned, body_bytes: int, *, any_text: bool) -> None:
        """Wait until the budget has room. Once the run has stopped, the request is cancelled."""

    def settle(self, record: Record, terms: Terms, pause_s: float | None) -> None:
        """Account for the request, which has ended. `pause_s` is what its reply asked for."""

    def close(self) -> None:
        """Give the place back."""


class AnyGate(Protocol):
    """A gate, or a worker's line to one."""

    throttled_s: float  # time during which at least one request was held back

    def turn(self) -> Turn:
        """Begin a request."""


class Gate:
    """Holds one route's requests to its limits, and to the run's budget."""

    def __init__(self, route: Route, limiter: Limiter, purse: Purse | None, stop: Stop) -> None:
        self.route, self.limiter, self.purse, self.stop = route, limiter, purse, stop
        self.throttled_s = 0.0
        self._held, self._held_since = 0, 0.0

    @property
    def may_hold_back(self) -> bool:
        """Whether a request could ever have to wait here."""
        return bool(self.purse or self.route.max_in_flight)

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
    """A turn at a gate in this process."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._asked = self._let_go = monotonic()
        self._has_slot = self._throttled = False
        self._reserved: Reservation | None = None

    @property
    def throttled_ms(self) -> float:
        """How long the request was held back, once it may leave."""
        return round((self._let_go - self._asked) * 1000, 3) if self._throttled else 0.0

    async def enter(self) -> None:
        """Wait for a place among the requests in flight, and for any Retry-After to run out."""
        limiter = self._gate.limiter
        self._throttled = limiter.would_wait
        with self._gate.holding_back() if self._throttled else contextlib.nullcontext():
            await limiter.take_slot()
            self._has_slot = True
            await limiter.wait_out_pause()

    async def reserve(self, planned: Planned, body_bytes: int, *, any_text: bool) -> None:
        """Wait until the budget has room. Once the run has stopped, the request is cancelled."""
        gate, limit = self._gate, planned.output_tokens
        while (purse := gate.purse) and not self._reserved:
            self._reserved = purse.try_reserve(gate.route, body_bytes, limit, any_text=any_text)
            if not self._reserved:
                self._throttled = True
                with gate.holding_back():
                    await purse.wait_for_settlement()
                    await gate.limiter.wait_out_pause()
        if gate.stop.reason:
            raise asyncio.CancelledError
        self._let_go = monotonic()

    def settle(self, record: Record, terms: Terms, pause_s: float | None) -> None:
        """Account for the request, which has ended. `pause_s` is what its reply asked for."""
        gate = self._gate
        record.throttled_ms = self.throttled_ms
        try:
            pause_s = terms.review(record) or pause_s
        except AbreastError as error:
            gate.stop.request(str(error))
        gate.limiter.note(record, self._let_go, pause_s)
        if gate.purse and self._reserved:
            gate.purse.settle(gate.route, self._reserved, record)

    def withdraw(self) -> None:
        """Give back the reservation of a request that is known not to have left."""
        if self._gate.purse and self._reserved:
            self._gate.purse.release(self._reserved)

    def close(self) -> None:
        """Give the place back."""
        if self._has_slot:
            self._gate.limiter.free_slot()
