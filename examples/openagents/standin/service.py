"""Everything that the stand-in remembers, and one request's view of it."""

from dataclasses import dataclass, field
from typing import Literal

import aiohttp
from aiohttp import web

from .catalog import default_catalog
from .faults import Fault
from .grants import Grant, total_spend
from .threads import Thread
from .values import Json

_EARLIER_LIMITS = {
    "max_calls": 256,
    "max_total_tokens": 1_000_000,
    "max_cost_microusd": 2_000_000,
    "lifetime_s": 3600,
}


@dataclass(frozen=True)
class Options:
    """What is fixed at the start."""

    token: str
    upstream: str
    port: int
    deployment: str
    prefix: str
    delay_ms: float
    buffered_cap: int
    revision: str


@dataclass
class Access:
    """What an account token may do."""

    scopes: list[Literal["chat:account", "forge:write"]]
    operator: bool = False
    account: str = "owner"


class Service:
    """The state of the service."""

    def __init__(self, options: Options, session: aiohttp.ClientSession) -> None:
        self.options = options
        self.session = session
        self.newest = options.revision == "newest"
        self.max_open_threads = None if self.newest else 8
        self.origin = ""

        self.catalog = default_catalog()
        self.tokens: dict[str, Access] = {}
        self.credit_microusd = 20_000_000
        self.limits: dict[str, int | None] = {}
        self.metering_lag_ms = 50.0
        self.faults: list[Fault] = []

        self.threads: dict[str, Thread] = {}
        self.grants: dict[str, Grant] = {}
        self.gym: dict[str, Json] = {}
        self.requests: list[Json] = []
        self.proxy_calls: list[Json] = []
        self.upstream_bodies: list[Json] = []

    def access(self, token: str | None) -> Access | None:
        """Look an account token up."""
        if token == self.options.token and token not in self.tokens:
            return Access(["chat:account", "forge:write"], operator=True)
        return self.tokens.get(token or "")

    def threads_of(self, account: str) -> list[Thread]:
        """List an account's threads, oldest first."""
        return [thread for thread in self.threads.values() if thread.account == account]

    def credit(self, account: str) -> Json:
        """Total an account's spend. Unpriced calls draw nothing, and leave it incomplete."""
        cost = total_spend([g for thread in self.threads_of(account) for g in thread.grants])[
            "cost"
        ]
        return {
            "allowance_microusd": self.credit_microusd,
            "spent_microusd": cost["priced_microusd"],
            "remaining_microusd": max(0, self.credit_microusd - cost["priced_microusd"]),
            "unpriced_calls": cost["unpriced_calls"],
            "complete": not cost["unpriced_calls"],
        }

    def new_limits(self, account: str) -> dict[str, int | None]:
        """Work out the ceilings of a grant minted now. Each gets all the credit that is left."""
        left = self.credit(account)["remaining_microusd"]
        return {**({"max_cost_microusd": left} if self.newest else _EARLIER_LIMITS), **self.limits}


@dataclass
class Call:
    """One request, filled in as it passes each check."""

    service: Service
    request: web.Request
    body: Json = field(default_factory=dict)
    account: str = ""
    fault: int | str | None = None
    proxy_log: Json = field(default_factory=dict)

    @property
    def bearer(self) -> str | None:
        """The bearer token, if one was sent."""
        scheme, _, token = self.request.headers.get("Authorization", "").partition(" ")
        return token if scheme == "Bearer" and token else None

    def disconnect(self) -> None:
        """Close the connection once what was written has left."""
        if self.request.transport:
            self.request.transport.close()
