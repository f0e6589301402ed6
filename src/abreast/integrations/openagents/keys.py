"""The key API's account: what a key may do, and each request's usage as the ledger."""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import quote

from msgspec import Struct

from abreast.analysis.statistics import add_up
from abreast.engine.terms import Terms
from abreast.errors import AbreastError, EvidenceError
from abreast.integrations.openagents.client import Client, Dollars, RefusalError, patiently
from abreast.recipe.model import Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, routes_of
from abreast.records import Phase, Record, RoundKey
from abreast.runner.providers import Host

READERS = 8
PAUSES_WHILE_HELD_S = (0.2, 1.0)

_RATE_CAP = re.compile(r"requests[ _](a|per)[ _]minute")
_ABANDONED = ("cut_off", "timeout")
_FIGURES = ("requests", "input_tokens", "cached_tokens", "output_tokens", "cost_usd")


class _Limits(Struct):
    models: list[str] | None = None
    max_price: dict[str, Dollars | None] | None = None
    requests_per_minute: int | None = None
    expires_at: float | None = None


class _Cap(Struct):
    remaining_usd: Dollars


class _Balance(Struct):
    available: Dollars


class _Key(Struct):
    limits: _Limits
    spend_cap: _Cap | None = None
    balance: _Balance | None = None


class _Tokens(Struct):
    input: int
    cached_input: int
    output: int


class _Cost(Struct):
    price_usd: Dollars


class _Charge(Struct):
    free: bool
    settlement: str
    usd: Dollars | None = None


class _Usage(Struct):
    tokens: _Tokens
    model: str | None = None
    upstream: str | None = None
    cost: _Cost | None = None  # by the rate card
    charged: _Charge | None = None

    @property
    def usd(self) -> Decimal | None:
        """What was taken. A free request counts at the rate card, as the next one may."""
        charged, listed = self.charged, self.cost and self.cost.price_usd
        amount = charged and (listed if charged.free else charged.usd)
        return Decimal(amount) if amount else None

    @property
    def figures(self) -> tuple[int | Decimal | None, ...]:
        """Those named in `_FIGURES`."""
        return 1, self.tokens.input, self.tokens.cached_input, self.tokens.output, self.usd


def check_key(client: Client, recipe: Recipe) -> Iterator[str]:
    """Refuse a key that cannot play an expanded recipe, and tell what may stop it midway.

    The notes are stored and may be published, so they hold no amount of the account's.
    """
    key = patiently(lambda: client.call("GET", "/key", _Key))
    if problem := next(_obstacles(key.limits, recipe, client.settings.arm), None):
        fix = f"Change its limits at {client.origin}, or use another."
        raise SettingError(("provider", "token_env"), f"this key {problem}", fix)
    if most := key.limits.requests_per_minute:
        yield f"The key may send {most:,} requests a minute, and the run stops if it needs more."
    left = {
        "key's spend cap": key.spend_cap and key.spend_cap.remaining_usd,
        "workspace's balance": key.balance and key.balance.available,
    }
    for what, usd in left.items():
        if usd and recipe.budget and Decimal(usd) < (recipe.budget.usd or 0):
            yield f"The {what} leaves less than the budget, and the run stops if it runs out."


def _obstacles(limits: _Limits, recipe: Recipe, arm: str) -> Iterator[str]:
    if limits.expires_at is not None and limits.expires_at <= time.time():
        yield "has expired"
    for route in (route for route in routes_of(recipe) if route.arm.name == arm):
        name, price = route.model.name, route.arm.price
        if limits.models is not None and name not in limits.models:
            yield f"may not call `{name}`"
        for kind in ("input", "output"):
            most = (limits.max_price or {}).get(kind)
            if price and most and getattr(price, kind) > Decimal(most):
                yield f"pays at most ${most} a million {kind} tokens, less than `{name}` costs"


class Keys:
    """Opens the terms of a run on the key API. The key itself is a setting of the arm."""

    def __init__(self, client: Client, host: Host) -> None:
        self._client, self._host = client, host

    def open_terms(self, route: Route, key: RoundKey, phase: Phase) -> Terms:
        """Return metered terms for the provider's arm, and the plain ones for any other."""
        if route.arm.name != self._client.settings.arm:
            return Terms()
        return _OnKey(self._client, self._host, route, is_measured=phase == "measure")

    def release(self) -> None:
        """Do nothing: the key outlives the run."""


class _OnKey(Terms):
    def __init__(self, client: Client, host: Host, route: Route, *, is_measured: bool) -> None:
        super().__init__()
        self._client, self._host, self._route = client, host, route
        self._is_measured, self._has_abandoned = is_measured, False
        self._succeeded: dict[str, bool] = {}  # by the service's id of each request

    def review(self, record: Record) -> float | None:
        if record.error_kind in _ABANDONED:
            self._has_abandoned = True
        elif record.gateway_request_id and record.status == 200:
            self._succeeded[record.gateway_request_id] = record.ok
        # The account's limits would count as the hop's failures.
        is_capped = record.status == 429 and _RATE_CAP.search(record.error or "")
        if record.status in (402, 403) or is_capped:
            raise EvidenceError(
                f"OpenAgents refused a request for the account's sake ({record.error})",
                fix="Add credit, raise the key's limit, or lower `concurrency`, since each request "
                "first holds its worst case. Then go on with --resume.",
            )
        return None

    def close(self, *, stopping: bool) -> None:
        if not self._is_measured:
            return
        self.metered = dict.fromkeys(_FIGURES)
        with ThreadPoolExecutor(READERS) as pool:
            try:
                found = list(pool.map(self._usage_of, self._succeeded))
            except AbreastError:  # which cancels the other reads
                return
        pairs = zip(found, self._succeeded.values(), strict=True)
        # A failure counts only if it was billed.
        usages = [usage for usage, ok in pairs if usage and (ok or usage.usd)]
        for index, name in enumerate(_FIGURES):
            figures = (usage.figures[index] for usage in usages)
            self.metered[name] = add_up(
                (None if n is None else Decimal(n) for n in figures), Decimal()
            )
        asked = self._route.model.name
        self.metered_model = next((u.model for u in usages if u.model not in (None, asked)), asked)
        for words in dict.fromkeys(self._remarks(usages)):
            self._host.note(words)

    def _remarks(self, usages: list[_Usage]) -> Iterator[str]:
        name, pinned = self._route.model.name, self._route.arm.extra_body["openagents"]["route"]
        if self._has_abandoned:
            yield (
                "Some streams were cut off. OpenAgents keeps their worst case on hold in the "
                "workspace, and the ledger leaves them out."
            )
        for usage in usages:
            if usage.upstream not in (None, *pinned["only"]):
                yield f"OpenAgents served `{name}` from `{usage.upstream}` too, against the pin."
            if usage.charged and usage.charged.free:
                yield f"Some requests for `{name}` were free. They count at the rate card's price."

    def _usage_of(self, request_id: str) -> _Usage | None:
        """Return None if the service has no record of it."""
        path = f"/usage/{quote(request_id, safe='')}"
        try:
            for pause_s in (0, *PAUSES_WHILE_HELD_S):
                time.sleep(pause_s)
                usage = patiently(lambda: self._client.call("GET", path, _Usage))
                if not (usage.charged and usage.charged.settlement == "held"):
                    break
        except RefusalError as refusal:
            if refusal.status == 404:
                return None
            raise
        return usage
