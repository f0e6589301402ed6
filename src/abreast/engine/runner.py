"""Run a recipe's points: one arm at a time, in counterbalanced rounds."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from time import monotonic

import httpx
import msgspec

from abreast.engine.budget import Purse
from abreast.engine.control import RoundKey
from abreast.engine.limits import Limiter
from abreast.engine.material import Play, Stage
from abreast.engine.meters import Counts, Meter, increase
from abreast.engine.probes import probe
from abreast.engine.sender import Sender
from abreast.engine.services import ManagedService
from abreast.engine.target import Target, resolve_target
from abreast.engine.terms import OpenTerms
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import fill
from abreast.recipe.routes import Route, routes_of
from abreast.workload.schedule import counterbalanced

# A fresh gateway's first request can take twenty times as long as its second.
PROBES_PER_POINT = 2
DYING_S = 0.25  # the most between a process dropping its connections and its port
SNAPSHOT_TIMEOUT_S = 5.0
LARGEST_SNAPSHOT = 16 << 20

_FETCH_ERRORS = (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError)


@dataclass(frozen=True)
class _OpenArm:
    """An arm that is ready for requests."""

    sender: Sender
    service: ManagedService | None
    meter: Meter | None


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
        self, stage: Stage, play: Play, purse: Purse | None, open_terms: OpenTerms | None
    ) -> None:
        self._source, self._material, self._variables = (
            stage.source,
            stage.material,
            stage.variables,
        )
        self._observer, self._stop = stage.observer, stage.stop
        self._play, self._purse, self._open_terms = play, purse, open_terms
        self._routes = routes_of(stage.material.recipe)
        self._limiters = {route.key: Limiter(route, stage.stop) for route in self._routes}
        self._shared: list[ManagedService] = []
        self._ports: dict[str, str] = {}
        self._http = httpx.AsyncClient(trust_env=False, timeout=SNAPSHOT_TIMEOUT_S)

    async def run(self, finished: Collection[RoundKey], after_point: Callable[[], None]) -> None:
        """Start the shared services, try every route, and play the remaining rounds."""
        points: dict[tuple[str, int], list[RoundKey]] = {}
        for key in rounds_of(self._material.recipe):
            if key not in finished:
                points.setdefault((key.model, key.concurrency), []).append(key)
        async with self._http, contextlib.AsyncExitStack() as stack:
            for settings in self._material.recipe.services if points else ():
                name = settings.name or ""
                service = ManagedService(
                    name, settings, self._source.folder, self._variables, self._ports
                )
                await self._start(service, stack)
                self._shared.append(service)
                self._ports[f"{name}.port"] = str(service.port)
            await self._try_later_models([rounds[0] for rounds in points.values()])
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

    async def _start(self, service: ManagedService, stack: contextlib.AsyncExitStack) -> None:
        if not self._stop.reason:
            self._observer.activity(f"starting {service.name}")
            await stack.enter_async_context(service.running(self._http, self._observer, self._stop))

    @contextlib.asynccontextmanager
    async def _open_arms(self, key: RoundKey, probes: int) -> AsyncIterator[list[_OpenArm]]:
        async with contextlib.AsyncExitStack() as stack:
            arms = []
            for route in self._routes:
                if route.model.name == key.model and not self._stop.reason:
                    arms.append(arm := await self._open_arm(route, key, stack))
                    self._observer.activity(f"warming up {key.model} through {route.arm.name}")
                    await probe(self._material, key, arm.sender, self._stop, probes)
            if arms and self._stop.reason:
                await self._save_snapshots(key, arms)  # they may tell why the warm-up failed
            yield arms

    async def _open_arm(
        self, route: Route, key: RoundKey, stack: contextlib.AsyncExitStack
    ) -> _OpenArm:
        service = None
        if route.arm.service:
            name = f"{key.model}.{route.arm.name}.c{key.concurrency}"
            service = ManagedService(
                name, route.arm.service, self._source.folder, self._variables, self._ports
            )
            await self._start(service, stack)
        blanks = service.blanks if service else self._ports
        sender = Sender(
            route,
            resolve_target(self._source, route, self._variables, blanks),
            limiter=self._limiters[route.key],
            purse=self._purse,
            observer=self._observer,
            stop=self._stop,
            keep_replies=self._material.recipe.workload.keep_replies,
            open_terms=self._open_terms,
        )
        stack.callback(sender.client.close)
        meter = None
        if (ledger := route.arm.ledger) and ledger.prometheus:
            url = fill(ledger.prometheus, self._variables, blanks, route.keys_of("ledger"))
            meter = Meter(ledger, url, sender.target.credentials_for(url), self._http)
        return _OpenArm(sender, service, meter)

    async def _play_round(self, key: RoundKey, arms: list[_OpenArm]) -> None:
        if self._stop.reason:
            return
        reports = []
        for arm in counterbalanced(arms, key.round):
            self._observer.activity(
                f"{key.model} × {key.concurrency}, round {key.round + 1} of "
                f"{self._material.recipe.load.rounds}: {arm.sender.route.arm.name}"
            )
            before = await self._read_meter(arm, key, "before")
            report = await self._play(key, arm.sender)
            if before and (after := await self._read_meter(arm, key, "after")):
                report = msgspec.structs.replace(report, metered=increase(before, after))
            reports.append(report)
            if self._stop.reason:
                break
        await self._look_for_deaths(arms)
        whole = not self._stop.reason
        await self._save_snapshots(key, arms)
        if whole:
            self._observer.round_finished(key, reports)

    async def _look_for_deaths(self, arms: list[_OpenArm]) -> None:
        """A dying service fails its requests first, and such a round must not count as finished."""
        if services := self._services_of(arms):
            last_failure = max(limiter.last_failure for limiter in self._limiters.values())
            await asyncio.sleep(max(0.0, last_failure + DYING_S - monotonic()))
        for service, _ in services:
            await service.check_alive()

    async def _read_meter(self, arm: _OpenArm, key: RoundKey, when: str) -> Counts | None:
        if arm.meter is None:
            return None
        name = arm.sender.route.arm.name
        try:
            async with asyncio.timeout(SNAPSHOT_TIMEOUT_S):
                counts, page = await arm.meter.read()
        except (*_FETCH_ERRORS, IndexError) as error:
            self._observer.log("abreast", f"could not read the ledger of {name}: {error!r}")
            return None
        self._observer.snapshot(f"{name}.ledger.{when}", key, page)
        return counts

    def _services_of(self, arms: list[_OpenArm]) -> list[tuple[ManagedService, Target | None]]:
        """Return the services in use, each with the target whose key it accepts."""
        own = [(arm.service, arm.sender.target) for arm in arms if arm.service]
        return [*((service, None) for service in self._shared), *own]

    async def _save_snapshots(self, key: RoundKey, arms: list[_OpenArm]) -> None:
        for service, target in self._services_of(arms):
            settings = service.settings
            for kind, url in (("stats", settings.stats_url), ("metrics", settings.metrics_url)):
                if url is None or not service.is_up:
                    continue
                try:
                    page = await self._fetch(service.fill(url), target)
                except _FETCH_ERRORS as error:
                    problem = f"abreast could not save {kind}_url: {error!r}"
                    self._observer.log(service.name, problem)
                else:
                    self._observer.snapshot(f"{service.name}.{kind}", key, page)

    async def _fetch(self, url: str, target: Target | None) -> str:
        """Get a page, within a time and a size: it may turn out to be an endless stream."""
        headers, page = target.credentials_for(url) if target else None, bytearray()
        async with (
            asyncio.timeout(SNAPSHOT_TIMEOUT_S),
            self._http.stream("GET", url, headers=headers) as response,
        ):
            response.raise_for_status()
            async for piece in response.aiter_bytes():
                page += piece
                if len(page) > LARGEST_SNAPSHOT:
                    raise ValueError(f"the page is over {LARGEST_SNAPSHOT >> 20} MiB")
        return page.decode(errors="replace")
