"""Reserve the worst case before each request and settle it afterwards."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from abreast.engine.control import Observer, Stop
from abreast.pricing import Price
from abreast.recipe.model import Budget
from abreast.recipe.routes import Route
from abreast.records import Record

# Prompts are one-token words of over four bytes, so this leaves a wide margin.
BYTES_PER_TOKEN_AT_WORST = 3

PriceOf = Callable[[Route, str | None], Price | None]


class Reservation(NamedTuple):
    """The most that one request may use."""

    tokens: int
    usd: Decimal
    body_tokens: int


class _Surprises:
    """How far a route has been seen to go past what was asked of it."""

    def __init__(self) -> None:
        self.extra_input = 0
        self.longest_overrun = 0
        self.served_models: set[str | None] = {None}


class Purse:
    """A run's budget. What is committed, spent or reserved, never exceeds it."""

    def __init__(
        self,
        budget: Budget,
        spent: tuple[int, Decimal],
        price_of: PriceOf,
        observer: Observer,
        stop: Stop,
    ) -> None:
        self._budget, self._price_of, self._observer, self._stop = budget, price_of, observer, stop
        self._tokens, self._usd = spent
        self._open = 0
        self._settled = asyncio.Event()
        self._surprises: defaultdict[tuple[str, str], _Surprises] = defaultdict(_Surprises)

    def try_reserve(self, route: Route, body_bytes: int, output_limit: int) -> Reservation | None:
        """Reserve a request's worst case if it fits. If it never will, stop the run."""
        worst = self._worst_case(route, body_bytes, output_limit)
        budget = self._budget
        if budget.tokens is not None and self._tokens + worst.tokens > budget.tokens:
            shortfall = (
                f"{self._tokens:,} of {budget.tokens:,} tokens are used, "
                f"and the next request may take {worst.tokens:,}"
            )
        elif budget.usd is not None and self._usd + worst.usd > budget.usd:
            shortfall = (
                f"${self._usd:.6f} of ${budget.usd:f} is used, "
                f"and the next request may cost ${worst.usd:.6f}"
            )
        else:
            self._open += 1
            self._commit(worst.tokens, worst.usd)
            return worst
        if not self._open:
            self._stop.request(f"the budget is spent: {shortfall}")
        return None

    async def wait_for_settlement(self) -> None:
        """Return when another request has given back what it did not use."""
        self._settled.clear()
        await self._settled.wait()

    def settle(self, route: Route, reserved: Reservation, record: Record) -> None:
        """Replace a reservation by what was used. Without usage, the reservation stands."""
        self._open -= 1
        self._settled.set()
        if record.error_kind in ("connect", "tls"):
            self._commit(-reserved.tokens, -reserved.usd)  # nothing left this machine
            return
        self._learn(route, reserved, record)
        if record.input_tokens is None or record.output_tokens is None or not record.ok:
            return
        price, usage = self._price_of(route, record.served_model), record.usage
        usd = price.cost(usage, record.service_tier) if price and usage else reserved.usd
        tokens = record.input_tokens + record.output_tokens
        self._commit(tokens - reserved.tokens, usd - reserved.usd)
        if price is None and self._budget.tokens is None and not route.arm.owned:
            self._stop.request(
                f"`{record.served_model}` answered on arm `{route.arm.name}` and has no price, so "
                "a budget in dollars cannot be held; add it to the model's `aliases` or to [prices]"
            )

    def _learn(self, route: Route, reserved: Reservation, record: Record) -> None:
        seen = self._surprises[route.key]
        seen.served_models.add(record.served_model)
        seen.extra_input = max(seen.extra_input, (record.input_tokens or 0) - reserved.body_tokens)
        if (record.output_tokens or 0) > (record.planned_output_tokens or 0):
            seen.longest_overrun = max(seen.longest_overrun, record.output_tokens or 0)

    def _worst_case(self, route: Route, body_bytes: int, output_limit: int) -> Reservation:
        seen = self._surprises[route.key]
        body_tokens = math.ceil(body_bytes / BYTES_PER_TOKEN_AT_WORST)
        input_tokens = body_tokens + seen.extra_input
        output_tokens = max(output_limit, seen.longest_overrun, route.model.max_output_tokens or 0)
        prices = filter(None, (self._price_of(route, served) for served in seen.served_models))
        usd = max((p.worst_case(input_tokens, output_tokens) for p in prices), default=Decimal(0))
        return Reservation(input_tokens + output_tokens, usd, body_tokens)

    def _commit(self, tokens: int, usd: Decimal) -> None:
        self._tokens += tokens
        self._usd += usd
        self._observer.committed(self._tokens, self._usd)
