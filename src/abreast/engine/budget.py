"""Reserve the worst case before each request and settle it afterwards."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from abreast.control import Observer, Stop
from abreast.pricing import Price
from abreast.recipe.model import Budget
from abreast.recipe.routes import Route
from abreast.records import Record, RouterCounts

# A replay's prompts are one-token words of over four bytes, so this leaves a wide margin.
BYTES_PER_TOKEN_AT_WORST = 3
# A probe asks for this many, so it cannot show whether a server respects a lower limit.
LEAST_OUTPUT_RESERVED = 16

PriceOf = Callable[[Route, str | None], Price | None]


class Reservation(NamedTuple):
    """The most that one request may use."""

    input_tokens: int
    output_tokens: int
    usd: Decimal
    body_tokens: int  # the input that its body alone accounts for

    @property
    def tokens(self) -> int:
        """Input plus output."""
        return self.input_tokens + self.output_tokens


class _Surprises:
    """How far a route has been seen to go past what was asked of it."""

    def __init__(self) -> None:
        self.counts_densely = self.writes_long = False
        self.extra_input = 0
        self.longest_overrun = 0
        self.served_models: set[str | None] = {None}

    def learn(self, record: Record, expected_input: int) -> None:
        self.served_models.add(record.served_model)
        self.writes_long |= bool(record.long_cache_write_tokens)
        self.extra_input = max(self.extra_input, (record.input_tokens or 0) - expected_input)
        if (output := _least_output(record)) > (record.planned_output_tokens or 0):
            self.longest_overrun = max(self.longest_overrun, output)


class BudgetAccount:
    """A run's budget. A request is sent only if its worst case fits beside what is committed."""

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

    def recall(self, record: Record) -> None:
        """Learn from a request of an earlier try, so that no surprise is paid for twice."""
        self._surprises[record.model, record.arm].learn(record, record.planned_input_tokens or 0)

    def try_reserve(
        self, route: Route, body_bytes: int, output_limit: int, *, any_text: bool = False
    ) -> Reservation | None:
        """Reserve a request's worst case if it fits. If it never will, stop the run.

        `any_text` is for a prompt that is not made of a replay's words, such as code.
        """
        if self._stop.reason:
            return None
        seen = self._surprises[route.key]
        body_tokens = math.ceil(body_bytes / BYTES_PER_TOKEN_AT_WORST)
        # No tokenizer makes more than one token of a byte.
        dense = any_text or seen.counts_densely
        input_tokens = (body_bytes if dense else body_tokens) + seen.extra_input
        declared = route.model.max_output_tokens or 0
        output_tokens = max(output_limit, LEAST_OUTPUT_RESERVED, seen.longest_overrun, declared)
        usd = self._dearest(route, input_tokens, output_tokens)
        worst = Reservation(input_tokens, output_tokens, usd, body_tokens)
        if not (used := self._exceeded_by(worst.tokens, usd)):
            self._open += 1
            self._commit(worst.tokens, usd)
            return worst
        if not self._open:
            need = f"{worst.tokens:,} tokens" + (f" or ${usd:.6f}" if self._budget.usd else "")
            self._halt(f"the budget is spent: {used}, and the next request may take {need}")
        return None

    async def wait_for_settlement(self) -> None:
        """Return when another request has given back what it did not use.

        Once the run has stopped nothing more is granted, so the waiting request is cancelled.
        """
        if self._stop.reason:
            raise asyncio.CancelledError
        self._settled.clear()
        await self._settled.wait()

    def settle(self, route: Route, reserved: Reservation, record: Record) -> None:
        """Replace a reservation by what was used. Without usage, the reservation stands."""
        self._open -= 1
        self._settled.set()
        seen = self._surprises[route.key]
        seen.learn(record, reserved.body_tokens)
        seen.counts_densely |= (record.input_tokens or 0) > reserved.body_tokens
        tokens, usd = self._used(route, reserved, record)
        if (tokens, usd) != (reserved.tokens, reserved.usd):
            self._commit(tokens - reserved.tokens, usd - reserved.usd)
        if not self._open and (used := self._exceeded_by(0, Decimal(0))):
            self._halt(
                f"the budget is overspent, because arm `{route.arm.name}` used more than a request "
                f"asked for: {used}; set the model's `max_output_tokens` to reserve more"
            )

    def release(self, reserved: Reservation) -> None:
        """Give back all of a reservation, because its request never left."""
        self._open -= 1
        self._settled.set()
        self._commit(-reserved.tokens, -reserved.usd)

    def charge_classifiers(self, route: Route, counts: RouterCounts) -> None:
        """Count a round's classifier calls, which are known only once it is over."""
        for model, use in counts.classifiers.items():
            if not use.calls or (usage := use.usage) is None:
                continue
            price = self._price_of(route, model) if self._budget.usd else None
            self._commit(sum(usage), price.total(usage, use.calls) if price else Decimal(0))
            if price is None and self._budget.tokens is None and not route.arm.owned:
                self._halt(
                    f"`{model}` classifies on arm `{route.arm.name}` and has no price, so a budget "
                    "in dollars cannot be held; add it to [prices]"
                )

    def _used(self, route: Route, reserved: Reservation, record: Record) -> tuple[int, Decimal]:
        if record.error_kind in ("connect", "tls") and record.status is None:
            return 0, Decimal(0)  # nothing left this machine
        if not record.ok or record.input_tokens is None or record.output_tokens is None:
            input_tokens = max(reserved.input_tokens, record.input_tokens or 0)
            output_tokens = max(reserved.output_tokens, _least_output(record))
            return input_tokens + output_tokens, self._dearest(route, input_tokens, output_tokens)
        tokens, tier = record.input_tokens + record.output_tokens, record.service_tier
        if not self._budget.usd:
            return tokens, Decimal(0)
        price, usage = self._price_of(route, record.served_model), record.usage
        is_priced = price is not None and price.covers(tier, usage)
        if price and is_priced and usage:
            return tokens, price.cost(usage, tier)
        if not is_priced and self._budget.tokens is None and not route.arm.owned:
            in_tier = f" in service tier `{tier}`" if price else ""
            if price and price.covers(tier):
                in_tier = " for long-lived cache writes (`long_cache_write`)"
            self._halt(
                f"`{record.served_model}` answered on arm `{route.arm.name}` and has no price"
                f"{in_tier}, so a budget in dollars cannot be held; add it to the model's "
                "`aliases` or to [prices]"
            )
        worst = self._dearest(route, record.input_tokens, record.output_tokens)
        return tokens, max(reserved.usd, worst)

    def _dearest(self, route: Route, input_tokens: int, output_tokens: int) -> Decimal:
        """Return the most that a request can cost with any model that has answered on a route."""
        seen = self._surprises[route.key]
        models = seen.served_models if self._budget.usd else ()
        prices = filter(None, (self._price_of(route, served) for served in models))
        long = seen.writes_long or route.arm.cache_markers == "1h"
        costs = (p.worst_case(input_tokens, output_tokens, long_writes=long) for p in prices)
        return max(costs, default=Decimal(0))

    def _exceeded_by(self, tokens: int, usd: Decimal) -> str | None:
        """Say how much is used, if this much more would be over the budget."""
        budget = self._budget
        if budget.tokens is not None and self._tokens + tokens > budget.tokens:
            return f"{self._tokens:,} of {budget.tokens:,} tokens are used"
        if budget.usd is not None and self._usd + usd > budget.usd:
            return f"${self._usd:.6f} of ${budget.usd:f} is used"
        return None

    def _halt(self, reason: str) -> None:
        self._stop.request(reason, by_budget=True)

    def _commit(self, tokens: int, usd: Decimal) -> None:
        self._tokens += tokens
        self._usd += usd
        self._observer.committed(self._tokens, self._usd)


def _least_output(record: Record) -> int:
    """Without usage, each chunk held at least one token."""
    return (record.chunks or 0) if record.output_tokens is None else record.output_tokens
