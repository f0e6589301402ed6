"""Run a recipe's points: one arm at a time, in counterbalanced rounds."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass
from time import monotonic

from msgspec.structs import replace

from abreast.engine.budget import BudgetAccount
from abreast.engine.context import Play, RunContext
from abreast.engine.limits import Limiter
from abreast.engine.probes import probe
from abreast.engine.sender import Sender
from abreast.engine.target import resolve_target
from abreast.engine.terms import OpenTerms
from abreast.engine.workers.pool import WorkerPool
from abreast.integrations.switchyard.meter import Pages, RouterMeter, pages_of, pages_under
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import fill
from abreast.recipe.routes import Route, routes_of
from abreast.recipe.rules import check_url
from abreast.records import ArmRound, RoundKey, RouterCounts
from abreast.services.group import ServiceGroup
from abreast.services.meters import Counts, Meter, increase
from abreast.services.pages import FETCH_ERRORS, PAGE_TIMEOUT_S, why_unread
from abreast.services.service import ManagedService
from abreast.workload.schedule import counterbalanced

# A fresh gateway's first request can take twenty times as long as its second.
PROBES_PER_POINT = 2
DYING_S = 0.25  # the most between a process dropping its connections and its port
LAST_PAGES_S = 1.0  # for saving them when the run is cut short


@dataclass(frozen=True)
class _OpenArm:
    """An arm that is ready for requests."""

    sender: Sender
    service: ManagedService | None
    meter: Meter | None
    router: RouterMeter | None


def rounds_of(recipe: Recipe) -> list[RoundKey]:
    """Return every round of a run, in the order of play."""
    return [
        RoundKey(model.name, concurrency, round_)
        for model in recipe.models
        for concurrency in recipe.load.concurrency
        for round_ in range(recipe.load.rounds)
    ]


class Runner:
    """Plays the rounds that are not finished yet, until they are done or `stop` is requested."""

    def __init__(
        self,
        context: RunContext,
        play: Play | WorkerPool,
        account: BudgetAccount | None,
        open_terms: OpenTerms | None,
    ) -> None:
        self._context, self._material = context, context.material
        self._observer, self._stop = context.observer, context.stop
        self._pool = play if isinstance(play, WorkerPool) else None
        self._play = play.play if isinstance(play, WorkerPool) else play
        self._account, self._open_terms = account, open_terms
        self._routes = routes_of(context.material.recipe)
        self._limiters = {route.key: Limiter(route, context.stop) for route in self._routes}
        self._services = ServiceGroup(context)

    async def run(self, finished: Collection[RoundKey], after_point: Callable[[], None]) -> None:
        """Start the shared services, try every route, and play the remaining rounds."""
        points: dict[tuple[str, int], list[RoundKey]] = {}
        for key in rounds_of(self._material.recipe):
            if key not in finished:
                points.setdefault((key.model, key.concurrency), []).append(key)
        async with contextlib.AsyncExitStack() as stack:
            first_rounds = [rounds[0] for rounds in points.values()]
            if first_rounds and self._pool:
                await stack.enter_async_context(self._pool)
                await self._pool.fill()
            if first_rounds:
                await self._services.start_shared(first_rounds[0], stack)
            await self._try_later_models(first_rounds)
            for rounds in points.values():
                async with self._open_arms(rounds[0], PROBES_PER_POINT) as arms:
                    for key in rounds:
                        await self._play_round(key, arms)
                if not self._stop.reason:
                    await asyncio.to_thread(after_point)

    async def _try_later_models(self, first_rounds: list[RoundKey]) -> None:
        """Find a wrong name or key now, and not an hour into the run."""
        tried = {key.model for key in first_rounds[:1]}
        for key in first_rounds:
            if key.model not in tried:
                tried.add(key.model)
                async with self._open_arms(key, probes=1):
                    pass

    @contextlib.asynccontextmanager
    async def _open_arms(self, key: RoundKey, probes: int) -> AsyncIterator[list[_OpenArm]]:
        async with contextlib.AsyncExitStack() as stack:
            arms: list[_OpenArm] = []
            async with self._saving_pages_if_cut_short(key, arms):
                for route in self._routes:
                    if route.model.name == key.model and not self._stop.reason:
                        arms.append(arm := await self._open_arm(route, key, stack))
                        await self._warm_up(key, arm, probes)
            if arms and self._stop.reason:
                await self._save_pages(key, arms)  # they may tell why the warm-up failed
            yield arms

    async def _open_arm(
        self, route: Route, key: RoundKey, stack: contextlib.AsyncExitStack
    ) -> _OpenArm:
        source, variables = self._context.source, self._context.variables
        service = await self._services.start_own(route, key, stack)
        blanks = service.blanks if service else self._services.ports
        sender = Sender(
            route,
            resolve_target(source, route, variables, blanks),
            limiter=self._limiters[route.key],
            account=self._account,
            observer=self._observer,
            stop=self._stop,
            keep_replies=self._material.recipe.workload.keep_replies,
            open_terms=self._open_terms,
        )
        stack.callback(sender.client.close)
        if self._pool:
            self._pool.check_reach(sender)
        meter = None
        if (ledger := route.arm.ledger) and ledger.prometheus:
            url = fill(ledger.prometheus, variables, blanks, route.keys_of("ledger"))
            meter = Meter(ledger, url, sender.target)
        router = None if self._stop.reason else await self._find_router(sender, service, blanks)
        return _OpenArm(sender, service, meter, router)

    async def _find_router(
        self, sender: Sender, own: ManagedService | None, blanks: Mapping[str, str]
    ) -> RouterMeter | None:
        """Look under `router_url`, or else at the `stats_url` of the service that the arm uses."""
        arm = sender.route.arm
        urls: Pages | None = None
        if arm.router_url:
            keys = sender.route.keys_of("router_url")
            root = fill(arm.router_url, self._context.variables, blanks, keys)
            check_url(root, keys)
            service = self._services.shared_at((urls := pages_under(root))[0]) or own
        elif service := own or self._services.shared_at(sender.target.url):
            urls = pages_of(service)
        if urls is None:
            return None
        log = self._services.router_logs.get(service) if service else None
        router = RouterMeter(arm.name, urls, log, sender.target, self._context)
        required = bool(arm.router_url or (service and service.settings.switchyard))
        return router if await router.open(required=required) else None

    async def _warm_up(self, key: RoundKey, arm: _OpenArm, probes: int) -> None:
        self._observer.activity(f"warming up {key.model} through {arm.sender.route.arm.name}")
        await probe(self._material, key, arm.sender, self._stop, probes)
        if arm.router and self._account:
            self._charge(arm, await arm.router.rise(key, "warmed-up"))

    async def _play_round(self, key: RoundKey, arms: list[_OpenArm]) -> None:
        """Play a round, and play it again for as long as the loss of a worker voids it."""
        while self._pool:
            await self._pool.fill()
            await self._try_round(key, arms)
            if self._stop.reason or not self._pool.loss:
                return
            self._pool.void(key)
        await self._try_round(key, arms)

    async def _try_round(self, key: RoundKey, arms: list[_OpenArm]) -> None:
        if self._stop.reason:
            return
        reports = []
        async with self._saving_pages_if_cut_short(key, arms):
            for arm in counterbalanced(arms, key.round):
                reports.append(await self._play_share(key, arm))
                if self._is_broken_off:
                    break
            await self._look_for_deaths(arms)
            whole = not self._is_broken_off
            await self._save_pages(key, arms)
        if whole:
            self._observer.round_finished(key, reports)

    @property
    def _is_broken_off(self) -> bool:
        return bool(self._stop.reason or (self._pool and self._pool.loss))

    async def _play_share(self, key: RoundKey, arm: _OpenArm) -> ArmRound:
        self._observer.activity(
            f"{key.model} × {key.concurrency}, round {key.round + 1} of "
            f"{self._material.recipe.load.rounds}: {arm.sender.route.arm.name}"
        )
        before = await self._read_meter(arm, key, "before")
        if arm.router:
            await arm.router.begin(key)
        report = await self._play(key, arm.sender)
        if arm.router:
            report = replace(report, router=await arm.router.rise(key))
            self._charge(arm, report.router)
        if before and (after := await self._read_meter(arm, key, "after")):
            report = replace(report, metered=increase(before, after))
        return report

    def _charge(self, arm: _OpenArm, counts: RouterCounts | None) -> None:
        if self._account and counts:
            self._account.charge_classifiers(arm.sender.route, counts)

    async def _look_for_deaths(self, arms: list[_OpenArm]) -> None:
        """A dying service fails its requests first, and such a round must not count as finished."""
        if services := [*self._services.shared, *(arm.service for arm in arms if arm.service)]:
            last_failure = max(limiter.last_failure for limiter in self._limiters.values())
            await asyncio.sleep(max(0.0, last_failure + DYING_S - monotonic()))
        for service in services:
            await service.check_alive()

    async def _read_meter(self, arm: _OpenArm, key: RoundKey, when: str) -> Counts | None:
        if arm.meter is None:
            return None
        name = arm.sender.route.arm.name
        try:
            async with asyncio.timeout(PAGE_TIMEOUT_S):
                counts, page = await arm.meter.read()
        except FETCH_ERRORS as error:
            self._observer.log(
                "abreast", f"could not read the ledger of {name}: {why_unread(error)}"
            )
            return None
        self._observer.snapshot(f"{name}.ledger.{when}", key, page)
        return counts

    async def _save_pages(self, key: RoundKey, arms: list[_OpenArm]) -> None:
        own = [(arm.service, arm.sender.target) for arm in arms if arm.service]
        await self._services.save_pages(key, own)

    @contextlib.asynccontextmanager
    async def _saving_pages_if_cut_short(
        self, key: RoundKey, arms: list[_OpenArm]
    ) -> AsyncIterator[None]:
        """A proxy's counts end with it, so they are saved after a crash or a second Ctrl-C too."""
        try:
            yield
        except (Exception, asyncio.CancelledError):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_PAGES_S):
                    await self._save_pages(key, arms)
            raise
