"""Exact totals of tokens and money."""

from decimal import Decimal

from abreast.analysis.summary import Spend
from abreast.evidence.prices import PriceBook
from abreast.pricing import Price, Rates, Usage
from abreast.records import OVER_BUDGET, Record


class Tally:
    """Running totals. One successful request without usage or price makes a total unknown."""

    def __init__(self) -> None:
        self.cost_is_upper_bound = False
        self.contradictions = 0  # replies with more cache reads and writes than input
        self._requests = self._failed = self._without_usage = self._input = self._output = 0
        self._written = self._written_long = 0
        self._tokens_known = self._cost_known = True
        self._cost, self._claimed, self._claims = Decimal(0), Decimal(0), 0

    def add(self, record: Record, price: Price | None) -> Decimal | None:
        """Count a request, and return its own cost if that is known."""
        self._requests += 1
        self._failed += not record.ok and OVER_BUDGET not in record.notes
        if record.claimed_cost_usd is not None:
            self._claimed += record.claimed_cost_usd
            self._claims += 1
        if record.input_tokens is None or record.output_tokens is None:
            self._without_usage += 1
            if record.ok:
                self._tokens_known = self._cost_known = False
            return None
        self._input += record.input_tokens
        self._output += record.output_tokens
        usage = record.usage
        self.contradictions += usage is None
        if usage:
            self._written += usage.cache_write
            self._written_long += usage.long_cache_write
        if price is None or usage is None or not price.covers(record.service_tier, usage):
            self._cost_known = False
            return None
        if record.cached_tokens is None and price.cached_input not in (None, price.input):
            self.cost_is_upper_bound = True
        cost = price.cost(usage, record.service_tier)
        self._cost += cost
        return cost

    def disbelieve(self) -> None:
        """Make the totals unknown, because the counts that they rest on are not true."""
        self._tokens_known = self._cost_known = self.cost_is_upper_bound = False

    @property
    def claimed_usd(self) -> Decimal | None:
        """What the gateway says these requests cost, if it says so for every one with usage."""
        complete = self._claims and self._claims >= self._requests - self._without_usage
        return plain(self._claimed) if complete else None

    def write_premium(self, rates: Rates) -> float:
        """Return the USD that cache writes add to the average input token, at some rates."""
        as_written = Usage(0, 0, self._written, 0, self._written_long)
        premium = rates.bill(as_written) - rates.bill(Usage(sum(as_written), 0, 0, 0))
        return float(premium) / max(1, self._input)

    def spend(self) -> Spend:
        """Return the totals."""
        seen_any = not self._requests or self._without_usage < self._requests
        tokens_known = seen_any and self._tokens_known
        return Spend(
            requests=self._requests,
            failed=self._failed,
            requests_without_usage=self._without_usage,
            input_tokens=self._input if tokens_known else None,
            output_tokens=self._output if tokens_known else None,
            cost_usd=plain(self._cost) if seen_any and self._cost_known else None,
        )


def cost_of(record: Record, prices: PriceBook) -> Decimal | None:
    """Return what one request cost, if that is known."""
    usage, price = record.usage, prices.price(record.model, record.arm, record.served_model)
    is_priced = price and price.covers(record.service_tier, usage)
    return price.cost(usage, record.service_tier) if usage and price and is_priced else None


def plain(amount: Decimal) -> Decimal:
    """Return an amount without trailing zeros or an exponent."""
    return Decimal(f"{amount.normalize():f}")
