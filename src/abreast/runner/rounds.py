"""Run a recipe's points: one arm at a time, in counterbalanced rounds."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from dataclasses import dataclass
from time import monotonic

from msgspec.structs import replace

from abreast.analysis.precision import looks_of
from abreast.control import Stop
from abreast.engine.admission import Admission
from abreast.engine.budget import BudgetAccount
from abreast.engine.context import Play, RoundLostError, RunContext
from abreast.engine.probes import Occasion, probe
from abreast.engine.sender import Sender
from abreast.engine.terms import OpenTerms
from abreast.recipe.placeholders import fill
from abreast.recipe.routes import Route, routes_of
from abreast.recipe.target import resolve_target
from abreast.records import ArmRound, RoundKey, RouterCounts, Stage
from abreast.runner.dropouts import Entrants
from abreast.runner.engines import Integrations, RouterMeter
from abreast.runner.grading import Grading
from abreast.runner.receipts import new_salt
from abreast.runner.search import Search
from abreast.runner.tapping import RunningTap
from abreast.services.environment import HOW_TO_PASS
from abreast.services.group import ServiceGroup
from abreast.services.lateness import LatenessMeter
from abreast.services.meters import Counts, Meter, increase
from abreast.services.pages import FETCH_ERRORS, PAGE_TIMEOUT_S, why_unread
from abreast.services.resources import Gauge
from abreast.services.service import ManagedService
from abreast.workload.schedule import counterbalanced

# A fresh gateway's first request can take twenty times as long as its second.
PROBES_PER_POINT = 2
TRIES_OF_A_ROUND = 3
DYING_S = 0.25  # the most between a process dropping its connections and its port
LAST_PAGES_S = 1.0  # for saving them when the run is cut short


@dataclass(frozen=True)
class _OpenArm:
    """An arm that is ready for requests."""

    sender: Sender
    service: ManagedService | None
    meter: Meter | None
    router: RouterMeter | None
    gauge: Gauge | None
    stop: Stop  # the run's, unless the arm may drop out


class Runner:
    """Plays the rounds that are not finished yet, until they are done or `stop` is requested."""

    def __init__(
        self,
        context: RunContext,
        integrations: Integrations,
        services: ServiceGroup,
        account: BudgetAccount | None,
        grading: Grading,
        open_terms: OpenTerms | None,
        has_precision: Callable[[str, int], bool],  # of a model and concurrency, so far
        dropped_out: Collection[str] = (),
        tap: RunningTap | None = None,
        search: Search | None = None,
    ) -> None:
        self._tap, self._search, self._grading = tap, search, grading
        self._context, self._recipe = context, context.source.recipe
        self._observer, self._stop = context.observer, context.stop
        self._integrations, self._services = integrations, services
        self._account, self._open_terms = account, open_terms
        self._has_precision, self._looks = has_precision, looks_of(self._recipe)
        self._routes = routes_of(self._recipe)
        self._entrants = entrants = Entrants(self._recipe, dropped_out, self._observer, self._stop)
        self._lateness = LatenessMeter([])
        self._kept: dict[str, ManagedService | None] = {}  # the entrants' services
        self._admissions = {
            r.key: Admission(
                r, account, entrants.stop_of(r.arm.name), may_drop_out=r.arm.name in entrants.stacks
            )
            for r in self._routes
        }
        if account:
            account.foresee(self._routes, self._recipe.prices.values())

    async def run(self, remaining: Iterable[RoundKey], after_point: Callable[[], None]) -> None:
        """Start the shared services, try every route, and play the remaining rounds."""
        points: dict[tuple[str, int], list[RoundKey]] = {}
        for key in remaining:
            points.setdefault((key.model, key.concurrency), []).append(key)
        later = [*points.values()]
        if not later and (chosen := await self._chosen_rounds()):
            later.append(chosen)
        if not (first_rounds := [rounds[0] for rounds in later]):
            return
        async with contextlib.AsyncExitStack() as stack:
            play = await stack.enter_async_context(self._integrations.engine.open(self._context))
            if tap := self._tap:
                await stack.enter_async_context(
                    tap.listening(first_rounds[0], self._services.ports)
                )
            after_each = tap.start_if_it_can if tap else None
            await self._services.start_shared(first_rounds[0], stack, after_each)
            self._lateness = LatenessMeter(self._services.shared)
            if not self._stop.reason:
                await stack.enter_async_context(self._grading.open(self._services.ports))
            for own in self._entrants.stacks.values():
                await stack.enter_async_context(own)
            await self._try_later_models(first_rounds)
            while rounds := later.pop(0) if later else await self._chosen_rounds():
                async with self._open_arms(rounds[0], PROBES_PER_POINT) as arms:
                    for key in rounds:
                        if await self._is_needless(key):
                            self._observer.precision_reached(key._replace(round=key.round - 1))
                            break
                        await self._play_round(play, key, arms)
                if not self._stop.reason:
                    await asyncio.to_thread(after_point)

    async def _chosen_rounds(self) -> list[RoundKey]:
        """Return the rounds that a search wants next, if any."""
        return await self._search.next_rounds() if self._search and not self._stop.reason else []

    async def _is_needless(self, key: RoundKey) -> bool:
        """Tell whether the rounds before this one have given `precision_ms`."""
        if key.round not in self._looks or self._stop.reason:
            return False
        return await asyncio.to_thread(self._has_precision, key.model, key.concurrency)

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
                    if not (stop := self._stop_in(key, route)) or stop.reason:
                        continue
                    stage: Stage = "load" if route.arm.name in self._kept else "start"
                    arms.append(arm := await self._open_arm(route, key, stack, stop))
                    await self._warm_up(key, arm, probes)
                    await self._entrants.drop_failed(key, stage)
                    if self._search and stop.reason:  # before any load
                        self._stop.request(stop.error or stop.reason)
            if self._entrants.all_out and self._is_first(key):
                self._stop.request("no gateway could be started")
            for sender in (arm.sender for arm in arms):  # by what the later arms have shown
                sender.target = sender.target.adapted(sender.route, self._context.adaptations)
            if arms and self._stop.reason:
                await self._save_pages(key, arms)  # they may tell why the warm-up failed
            yield arms

    def _stop_in(self, key: RoundKey, route: Route) -> Stop | None:
        """Return what ends a route's part in a round's point, or None if it has no part."""
        if route.model.name != key.model:
            return None
        if self._search is None:
            return self._entrants.stop_of(route.arm.name)
        return self._stop.branch() if self._search.plays(key, route.arm.name) else None

    async def _open_arm(
        self, route: Route, key: RoundKey, stack: contextlib.AsyncExitStack, stop: Stop
    ) -> _OpenArm:
        source, variables = self._context.source, self._context.variables
        if self._tap:
            self._tap.begin(key, route.arm.name, played=False)
        service = await self._service_of(route, key, stack, stop)
        gauge = Gauge(service.pid) if service and service.pid else None
        blanks = service.blanks if service else self._services.ports
        target = resolve_target(source, route, variables, blanks)
        sender = Sender(
            route,
            target.adapted(route, self._context.adaptations),
            self._admissions[route.key],
            stop,
            on_record=self._observer.record,
            keep_replies=self._recipe.workload.keep_replies,
            open_terms=self._open_terms,
            while_measuring=gauge.watching if gauge else contextlib.nullcontext,
        )
        stack.callback(sender.client.close)
        meter = None
        if (ledger := route.arm.ledger) and ledger.prometheus:
            url = fill(ledger.prometheus, variables, blanks, route.keys_of("ledger"))
            meter = Meter(ledger, url, sender.target)
        router, find = None, self._integrations.find_router
        if not stop.reason:
            router = await find(self._context, self._services, sender, service)
        return _OpenArm(sender, service, meter, router, gauge, stop)

    async def _service_of(
        self, route: Route, key: RoundKey, stack: contextlib.AsyncExitStack, stop: Stop
    ) -> ManagedService | None:
        """Start an arm's service afresh for a point. In a league one start serves them all."""
        if (own := self._entrants.stacks.get(name := route.arm.name)) is None:
            return await self._services.start_own(route, key, stack, stop)
        if name not in self._kept:
            self._kept[name] = await self._services.start_own(route, key, own, stop)
        return self._kept[name]

    def _is_first(self, key: RoundKey) -> bool:
        loads = self._recipe.load.concurrency
        return (key.concurrency, key.round) == (min(loads) if self._search else loads[0], 0)

    async def _warm_up(self, key: RoundKey, arm: _OpenArm, probes: int) -> None:
        self._observer.activity(f"warming up {key.model} through {arm.sender.route.arm.name}")
        occasion = Occasion(probes, may_adapt=self._is_first(key))
        context = dataclasses.replace(self._context, stop=arm.stop)
        if await probe(context, key, arm.sender, self._account, occasion):
            self._name_suspects(arm)
        elif self._tap and not arm.stop.reason:
            await self._tap.check_reached(arm.sender.route, arm.sender.target.url)
        if self._account:
            await self._count_routing(arm, key, "warmed-up")

    def _name_suspects(self, arm: _OpenArm) -> None:
        """A proxy may answer in the server's place, and a gateway may lack its provider's key."""
        target, hints = arm.sender.target, []
        if proxy := target.proxy:
            hints.append(f"A probe failed with {proxy} in its path. {proxy.way_round}")
        if service := arm.service or self._services.shared_at(target.url):
            hints.append(f"The service `{service.name}` failed a probe. {HOW_TO_PASS}")
        for hint in hints:
            if error := arm.stop.error:
                fix = f"{error.fix or ''} {hint}".strip()
                arm.stop.error = type(error)(error.problem, place=error.place, fix=fix)
            else:
                self._observer.remark(hint)

    async def _play_round(self, play: Play, key: RoundKey, arms: list[_OpenArm]) -> None:
        """Play a round, and play it again if it is lost; or stop, if that keeps happening."""
        for tries in range(1, TRIES_OF_A_ROUND + 1):
            try:
                await self._try_round(play, key, arms)
                return
            except RoundLostError as loss:
                if self._stop.reason or tries == TRIES_OF_A_ROUND:
                    self._stop.request(f"{loss}, and that round has now failed {tries} times")
                    return
                # The servers have seen some of its prompts, and would answer them from a cache.
                self._context.salt = new_salt()
                self._observer.round_voided(key, str(loss), self._context.salt)

    async def _try_round(self, play: Play, key: RoundKey, arms: list[_OpenArm]) -> None:
        if self._stop.reason:
            return
        reports = []
        async with self._saving_pages_if_cut_short(key, arms):
            async with self._grading.round():
                for arm in counterbalanced(arms, key.round):
                    if not arm.stop.reason:
                        reports.append(await self._play_share(play, key, arm))
                    await self._entrants.drop_failed(key, "load")
            await self._look_for_deaths(arms)
            await self._entrants.drop_failed(key, "load")
            whole = not self._stop.reason
            for arm in arms:
                if self._search and whole and arm.stop.reason:
                    reason = arm.stop.error.problem if arm.stop.error else arm.stop.reason
                    self._search.crashed(key, arm.sender.route.arm.name, reason)
            await self._save_pages(key, arms)
        if whole:
            self._observer.round_finished(key, reports)

    async def _play_share(self, play: Play, key: RoundKey, arm: _OpenArm) -> ArmRound:
        self._observer.activity(self._context.step(key, arm.sender))
        before = await self._read_meter(arm, key, "before")
        await self._lateness.rise()  # of what came before
        if arm.router:
            await arm.router.begin(key)
        try:
            async with (
                self._tap.turn_of(key, arm.sender.route) if self._tap else contextlib.nullcontext()
            ):
                report = await play(key, arm.sender)
        except RoundLostError:
            await self._count_routing(arm, key)
            raise
        report = replace(report, simulator=await self._lateness.rise())
        if arm.gauge:
            report = replace(report, resources=arm.gauge.reading)
        if arm.router:
            report = replace(report, router=await self._count_routing(arm, key))
        if before and (after := await self._read_meter(arm, key, "after")):
            report = replace(report, metered=increase(before, after))
        return report

    async def _count_routing(
        self, arm: _OpenArm, key: RoundKey, when: str = "after"
    ) -> RouterCounts | None:
        """Return what the arm's router has done since it was last read, and pay for it."""
        counts = await arm.router.rise(key, when) if arm.router else None
        if self._account and counts:
            self._account.charge_classifiers(arm.sender.route, counts)
        return counts

    async def _look_for_deaths(self, arms: list[_OpenArm]) -> None:
        """A dying service fails its requests first, and such a round must not count as finished."""
        if services := [*self._services.shared, *(arm.service for arm in arms if arm.service)]:
            last_failure = max(each.last_failure for each in self._admissions.values())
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
