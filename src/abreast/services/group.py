"""The services of a run: the shared ones, and a fresh one for each arm and point."""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping

import httpx

from abreast.control import Observer, Stop
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Service
from abreast.recipe.places import Keys
from abreast.recipe.routes import Route, is_loopback, routes_of
from abreast.recipe.target import Target, resolve_target
from abreast.records import RoundKey
from abreast.services.environment import variables_passed
from abreast.services.gateway import Gateway
from abreast.services.named_gateway import upstream_blanks
from abreast.services.pages import FETCH_ERRORS, fetch_page, why_unread
from abreast.services.service import ManagedService

_LONGEST_VERSION = 300


class ServiceGroup:
    """Starts services, and saves their pages. Each ends with the `stack` that it was given."""

    def __init__(
        self,
        source: RecipeFile,
        gateways: Mapping[Keys, Gateway],
        variables: Mapping[str, str],
        observer: Observer,
        stop: Stop,
        also_passed: Collection[str] = (),
    ) -> None:
        self._also_passed = also_passed
        self.shared: list[ManagedService] = []
        self.ports: dict[str, str] = {}
        self._source, self._recipe, self._gateways = source, source.recipe, gateways
        self._own_blanks: dict[tuple[str, str], Mapping[str, str]] = {}  # by route
        self._variables, self._observer, self._stop = variables, observer, stop

    async def start_shared(
        self,
        key: RoundKey,
        stack: contextlib.AsyncExitStack,
        after_each: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Start the recipe's [[services]] in their order. `key` is the first round to be played."""
        all_owned = all(route.arm.owned for route in routes_of(self._recipe))
        for index, settings in enumerate(self._recipe.services):
            service = self._new(settings.name or "", settings, ("services", index), all_owned, {})
            await self._start(service, key, service.name, stack, self._stop)
            self.shared.append(service)
            self.ports[f"{service.name}.port"] = str(service.port)
            if after_each:
                await after_each()

    async def start_own(
        self,
        route: Route,
        key: RoundKey,
        stack: contextlib.AsyncExitStack,
        stop: Stop | None = None,
    ) -> ManagedService | None:
        """Start an arm's own service, if it has one, for the point that begins with `key`.

        Its failure requests `stop`, which by default is the run's.
        """
        arm = route.arm
        if arm.service is None:
            return None
        name = f"{key.model}.{arm.name}.c{key.concurrency}"
        upstream = self._upstream_of(route)
        service = self._new(name, arm.service, route.keys_of("service"), arm.owned, upstream)
        self._own_blanks[route.key] = service.blanks
        await self._start(service, key, arm.name, stack, stop or self._stop)
        return service

    def shared_at(self, url: str) -> ManagedService | None:
        """Return the shared service that a URL leads to."""
        address = httpx.URL(url)
        found = (service for service in self.shared if service.port == address.port)
        return next(found, None) if is_loopback(address.host) else None

    async def save_pages(self, key: RoundKey, own: Iterable[tuple[ManagedService, Target]]) -> None:
        """Save the stats and metrics of some arms' services, and then of the shared ones."""
        observer = self._observer
        for service, target in [*own, *((service, None) for service in self.shared)]:
            settings = service.settings
            for kind, setting in (("stats", settings.stats_url), ("metrics", settings.metrics_url)):
                if setting is None or not service.is_up:
                    continue
                try:
                    page = await fetch_page(service.fill(setting), target)
                except FETCH_ERRORS as error:
                    why = why_unread(error)
                    observer.log(service.name, f"abreast could not save {kind}_url: {why}")
                else:
                    observer.snapshot(f"{service.name}.{kind}", key, page)

    def _upstream_of(self, route: Route) -> dict[str, str]:
        """Return the blanks that lead a named gateway to where its baseline's requests go."""
        if not ((far := route.upstream) and route.arm.service and route.arm.service.gateway):
            return {}
        ports = self._own_blanks.get(far.key, self.ports)
        target = resolve_target(self._source, far, self._variables, ports)
        facts, model = route.arm.service.gateway, target.body_fields["model"]
        return upstream_blanks(facts, far.arm.api, target.url, model, target.key)

    def _new(
        self, name: str, settings: Service, keys: Keys, owned: bool, upstream: Mapping[str, str]
    ) -> ManagedService:
        passed = [*variables_passed(self._recipe, settings), *self._also_passed]
        if gateway := self._gateways.get(keys):
            workload = self._recipe.workload
            # Hosted APIs refuse the fields that turn a cache off.
            is_off = bool(workload.tasks) and workload.prompt_cache == "off" and owned
            settings = gateway.service(prompt_cache=not is_off)
        blanks = {**self.ports, **upstream}
        return ManagedService(name, settings, self._source.folder, self._variables, blanks, passed)

    async def _start(
        self,
        service: ManagedService,
        key: RoundKey,
        owner: str,
        stack: contextlib.AsyncExitStack,
        stop: Stop,
    ) -> None:
        if self._stop.reason:
            return
        self._observer.activity(f"starting {service.name}")
        for name, text in service.evidence().items():
            self._observer.artifact(key, owner, name, [text])
        await stack.enter_async_context(service.running(self._observer, stop))


class Versions:
    """Asks services for their versions, once for each distinct command."""

    def __init__(
        self, source: RecipeFile, variables: Mapping[str, str], clean: Callable[[str], str]
    ) -> None:
        self._source, self._variables, self._clean = source, variables, clean
        self._asked: dict[object, str | None] = {}

    def of(self, name: str, declared: Service, keys: Keys, gateway: Gateway | None) -> str | None:
        """Return a service's version, or raise `SettingError` if it is not the pinned one."""
        source, asked = self._source, self._asked
        settings = gateway.service() if gateway else declared
        question = (settings.version_command, settings.version, tuple(settings.env.items()))
        if question not in asked:
            passed = variables_passed(source.recipe, declared)
            service = ManagedService(name, settings, source.folder, self._variables, {}, passed)
            printed = service.version(keys)
            asked[question] = printed and self._clean(printed)[:_LONGEST_VERSION]
        if gateway and (facts := gateway.provenance()):
            return self._clean(", ".join(filter(None, [asked[question], *facts])))
        return asked[question]
