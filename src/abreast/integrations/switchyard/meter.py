"""Read a router's own counts around an arm's share of a round."""

import asyncio
import contextlib
from weakref import WeakKeyDictionary

import httpx

from abreast.engine.context import RunContext
from abreast.engine.sender import Sender
from abreast.errors import InputError
from abreast.integrations.switchyard.stats import Log, counts_of, increase
from abreast.recipe.placeholders import fill
from abreast.recipe.rules import check_url
from abreast.recipe.target import Target
from abreast.records import RoundKey, RouterCounts
from abreast.services.group import ServiceGroup
from abreast.services.pages import FETCH_ERRORS, fetch_page, why_unread
from abreast.services.service import ManagedService

# A streamed reply is counted a moment after its last byte has left.
SETTLE_S, MOST_READS = 0.05, 20

Pages = tuple[str, str | None]  # the URLs of the stats and of the metrics
_LOGS = WeakKeyDictionary[ManagedService, Log]()  # one for a process, whichever arms share it


class RouterMeter:
    """The pages of the router on one arm, and its log if it is a service of this run."""

    def __init__(
        self, arm: str, urls: Pages, log: Log | None, target: Target, context: RunContext
    ) -> None:
        self._arm, (self._stats_url, self._metrics_url), self._log = arm, urls, log
        self._target, self._context = target, context
        self._before: RouterCounts | None = None

    async def open(self, *, required: bool) -> bool:
        """Take a first reading, and tell whether there is a router at all."""
        try:
            self._before, _ = await self._read()
        except FETCH_ERRORS as error:
            if required:  # or else the run would be paid for, and its judge's cost unknown
                problem = f"its router's statistics cannot be read ({why_unread(error)})"
                fix = "`router_url` is the root under which Switchyard has /v1/stats and /metrics."
                self._context.stop.request(InputError(problem, place=f"arm `{self._arm}`", fix=fix))
        return self._before is not None

    async def begin(self, key: RoundKey) -> None:
        """Take the reading from which the next `rise` counts."""
        self._before = await self._read_and_keep(key, "before")

    async def rise(self, key: RoundKey, when: str = "after") -> RouterCounts | None:
        """Return how far the counts have risen. If that is unknown, the report says why."""
        before, after = self._before, await self._read_and_keep(key, when)
        try:
            return increase(before, after) if before and after else None
        except ValueError as error:
            self._remark(key, str(error))
            return None

    async def _read_and_keep(self, key: RoundKey, when: str) -> RouterCounts | None:
        try:
            counts, pages = await self._read()
        except FETCH_ERRORS as error:
            self._remark(key, why_unread(error))
            return None
        for kind, page in pages.items():
            self._context.observer.snapshot(f"{self._arm}.router-{kind}.{when}", key, page)
        return counts

    async def _read(self) -> tuple[RouterCounts, dict[str, str]]:
        """Return the counts once they stand still, and the pages that they come from."""
        stats = await self._fetch(self._stats_url)
        counts_of(stats, None, None)  # another program's page need not be waited for
        for _ in range(MOST_READS):
            await asyncio.sleep(SETTLE_S)
            earlier, stats = stats, await self._fetch(self._stats_url)
            if stats == earlier:
                break
        if self._metrics_url:
            with contextlib.suppress(*FETCH_ERRORS):  # the fail-opens are then unknown
                metrics = await self._fetch(self._metrics_url)
                return counts_of(stats, metrics, self._log), {"stats": stats, "metrics": metrics}
        return counts_of(stats, None, self._log), {"stats": stats}

    async def _fetch(self, url: str) -> str:
        return await fetch_page(url, self._target)

    def _remark(self, key: RoundKey, why: str) -> None:
        self._context.observer.remark(
            f"The router's counts on arm `{self._arm}` are unknown for round {key.round + 1} of "
            f"`{key.model}` × {key.concurrency}: {why}."
        )


async def find_router(
    context: RunContext, services: ServiceGroup, sender: Sender, own: ManagedService | None
) -> RouterMeter | None:
    """Look under `router_url`, or else at the `stats_url` of the service that the arm uses."""
    arm, urls = sender.route.arm, None
    if arm.router_url:
        keys = sender.route.keys_of("router_url")
        root = fill(arm.router_url, context.variables, own.blanks if own else services.ports, keys)
        check_url(root, keys)
        service = services.shared_at((urls := pages_under(root))[0]) or own
    elif (service := own or services.shared_at(sender.target.url)) and service.settings.stats_url:
        stats, metrics = service.settings.stats_url, service.settings.metrics_url
        urls = service.fill(stats), metrics and service.fill(metrics)
    if urls is None:
        return None
    if service and service not in _LOGS:
        service.listeners.append(_LOGS.setdefault(service, Log()).add)
    meter = RouterMeter(arm.name, urls, _LOGS[service] if service else None, sender.target, context)
    required = bool(arm.router_url or (service and service.settings.switchyard))
    return meter if await meter.open(required=required) else None


def pages_under(root: str) -> Pages:
    """Return the pages under a router's root, which may end in `/v1` as an arm's URL does."""
    url = httpx.URL(root if "://" in root else f"http://{root}")
    path = url.path.rstrip("/").removesuffix("/v1")
    return str(url.copy_with(path=f"{path}/v1/stats")), str(url.copy_with(path=f"{path}/metrics"))
