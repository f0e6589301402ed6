"""Grants: one cumulative usage record each, its price, and its ceilings."""

import secrets
import time

from .catalog import Catalog, Entry
from .values import Json, timestamp

CEILINGS = ("max_calls", "max_total_tokens", "max_cost_microusd")
COUNTERS = ("input_tokens", "output_tokens", "total_tokens", "cache_read_input_tokens")


class Grant:
    """The right to call one model through the proxy."""

    def __init__(self, thread_id: str, entry: Entry, limits: dict[str, int | None]) -> None:
        self.token = "sig_" + secrets.token_urlsafe(32)
        self.thread_id = thread_id
        self.model = entry.id
        self.limits = {name: limits.get(name) for name in CEILINGS}
        self.call_count = 0
        self.usage: Json = {}
        self.priced_as: Entry | None = entry
        lifetime = limits.get("lifetime_s")
        self._deadline = None if lifetime is None else time.time() + lifetime
        self._status = "active"

    @property
    def status(self) -> str:
        """Active, exhausted, revoked or expired."""
        overdue = self._deadline is not None and time.time() >= self._deadline
        return "expired" if self._status == "active" and overdue else self._status

    @property
    def cost(self) -> int | None:
        """Micro-USD spent, or None if the grant is unpriced."""
        if self.priced_as is None or self.priced_as.pricing is None:
            return None
        return int(self.usage.get("estimated_cost_microusd", 0))

    @property
    def spent(self) -> dict[str, int | None]:
        """What counts against each ceiling."""
        tokens = self.usage.get("total_tokens", 0)
        return {"calls": self.call_count, "total_tokens": tokens, "cost_microusd": self.cost}

    @property
    def remaining(self) -> dict[str, int | None]:
        """What is left under each ceiling; None where there is none, or it cannot fire."""
        left: dict[str, int | None] = {}
        for name, spent in self.spent.items():
            limit = self.limits[f"max_{name}"]
            left[name] = None if limit is None or spent is None else max(0, limit - spent)
        return left

    @property
    def at_ceiling(self) -> bool:
        """Whether any ceiling is reached."""
        return 0 in self.remaining.values()

    def revoke(self) -> None:
        """End the grant, unless it has ended already."""
        if self.status == "active":
            self._status = "revoked"

    def meter(self, counts: dict[str, int], served_model: str, catalog: Catalog) -> bool:
        """Add a finished call and reprice the totals. A grant that has ended counts nothing."""
        if self._status != "active":
            return False
        totals = {
            name: self.usage.get(name, 0) + counts.get(name, 0)
            for name in COUNTERS
            if name in self.usage or name in counts
        }
        another = served_model not in (self.model, "unresolved")
        if another or self.usage.get("served_model", served_model) != served_model:
            served_model = "mixed"
        self.call_count += 1
        self.priced_as = catalog.get(served_model)
        self.usage = {
            "schema": "sarah.inference_grant_usage.v1",
            **totals,
            "served_model": served_model,
            **_price(totals, self.priced_as),
        }
        if self.at_ceiling:
            self._status = "exhausted"
        return True

    def minted_view(self, proxy_url: str) -> Json:
        """Spell the grant as it is shown once, with its token."""
        return {"token": self.token, "url": proxy_url, **self._terms()}

    def view(self, *, newest: bool) -> Json:
        """Spell the grant as its owner reads it back."""
        view = {
            "status": self.status,
            **self._terms(),
            "call_count": self.call_count,
            "usage": self.usage,
            "remaining": self.remaining,
        }
        if newest:
            entry = self.priced_as
            basis = entry.pricing_basis if entry else "unpriced"
            pricing_id = entry.pricing_id if entry else "unpriced"
            view["pricing"] = {"id": pricing_id, "basis": basis, "billable": basis == "declared"}
            view["spent"] = self.spent
        return view

    def _terms(self) -> Json:
        expires_at = None if self._deadline is None else timestamp(self._deadline)
        return {"model": self.model, "expires_at": expires_at, "limits": self.limits}


def _price(totals: dict[str, int], entry: Entry | None) -> Json:
    if entry is None or (rates := entry.pricing) is None:
        return {"pricing_id": "unpriced"}
    cached = totals.get("cache_read_input_tokens", 0)
    cached_rate = rates.cached_input_per_million_tokens
    cost = (
        max(0, totals["input_tokens"] - cached) * rates.input_per_million_tokens
        + cached * (rates.input_per_million_tokens if cached_rate is None else cached_rate)
        + totals["output_tokens"] * rates.output_per_million_tokens
    )
    return {"pricing_id": entry.pricing_id, "estimated_cost_microusd": cost // 1_000_000}


def total_spend(grants: list[Grant]) -> Json:
    """Total some grants as `thread.spend` does. One unpriced call makes the cost unknown."""
    used = [grant for grant in grants if grant.call_count]
    unpriced = [grant for grant in used if grant.cost is None]
    priced = sum(grant.cost or 0 for grant in used)
    bases = {grant.priced_as.pricing_basis for grant in used if grant.priced_as}
    basis = "unpriced" if unpriced else "provisional" if "provisional" in bases else "declared"
    return {
        "calls": sum(grant.call_count for grant in used),
        "grants": len(grants),
        "usage": {
            name: sum(grant.usage.get(name, 0) for grant in used)
            for name in COUNTERS
            if any(name in grant.usage for grant in used)
        },
        "cost": {
            "microusd": None if unpriced else priced,
            "priced_microusd": priced,
            "basis": basis,
            "unpriced_calls": sum(grant.call_count for grant in unpriced),
            "unpriced_models": sorted({grant.model for grant in unpriced}),
        },
    }
