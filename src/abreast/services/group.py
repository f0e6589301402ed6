"""The services of a run: the shared ones, and a fresh one for each arm and point."""

import contextlib
from collections.abc import Iterable

import httpx

from abreast.engine.context import RunContext
from abreast.engine.target import Target
from abreast.integrations.switchyard.service import SwitchyardService, make_ready
from abreast.integrations.switchyard.stats import Log
from abreast.recipe.model import Service
from abreast.recipe.places import Keys
from abreast.recipe.routes import Route, is_loopback, routes_of
from abreast.records import RoundKey
from abreast.runner.environment import services_of
from abreast.services.pages import FETCH_ERRORS, fetch_page, why_unread
from abreast.services.service import ManagedService


class ServiceGroup:
    """Starts services, and saves their pages. Each ends with the `stack` that it was given."""

    def __init__(self, context: RunContext) -> None:
        self.shared: list[ManagedService] = []
        self.ports: dict[str, str] = {}
        self.router_logs: dict[ManagedService, Log] = {}  # of those that may be a Switchyard
        self._context, self._recipe = context, context.material.recipe
        self._switchyards = {
            keys: make_ready(context.source, settings, keys)
            for _, settings, keys in services_of(self._recipe)
            if settings.switchyard
        }

    async def start_shared(self, key: RoundKey, stack: contextlib.AsyncExitStack) -> None:
        """Start the recipe's [[services]] in their order. `key` is the first round to be played."""
        all_owned = all(route.arm.owned for route in routes_of(self._recipe))
        for index, settings in enumerate(self._recipe.services):
            service = self._new(settings.name or "", settings, ("services", index), all_owned)
            await self._start(service, key, service.name, stack)
            self.shared.append(service)
            self.ports[f"{service.name}.port"] = str(service.port)

    async def start_own(
        self, route: Route, key: RoundKey, stack: contextlib.AsyncExitStack
    ) -> ManagedService | None:
        """Start an arm's own service, if it has one, for the point that begins with `key`."""
        arm = route.arm
        if arm.service is None:
            return None
        name = f"{key.model}.{arm.name}.c{key.concurrency}"
        service = self._new(name, arm.service, route.keys_of("service"), arm.owned)
        await self._start(service, key, arm.name, stack)
        return service

    def shared_at(self, url: str) -> ManagedService | None:
        """Return the shared service that a URL leads to."""
        address = httpx.URL(url)
        found = (service for service in self.shared if service.port == address.port)
        return next(found, None) if is_loopback(address.host) else None

    async def save_pages(self, key: RoundKey, own: Iterable[tuple[ManagedService, Target]]) -> None:
        """Save the stats and metrics of some arms' services, and then of the shared ones."""
        observer = self._context.observer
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

    def _new(self, name: str, settings: Service, keys: Keys, owned: bool) -> ManagedService:
        folder, variables = self._context.source.folder, self._context.variables
        if (ready := self._switchyards.get(keys)) is None:
            return ManagedService(name, settings, folder, variables, self.ports)
        workload = self._recipe.workload
        # Hosted APIs refuse the fields that turn a cache off.
        is_off = bool(workload.tasks) and workload.prompt_cache == "off" and owned
        return SwitchyardService(
            name, ready, folder, variables, self.ports, prompt_cache=not is_off
        )

    async def _start(
        self, service: ManagedService, key: RoundKey, owner: str, stack: contextlib.AsyncExitStack
    ) -> None:
        observer, stop = self._context.observer, self._context.stop
        if stop.reason:
            return
        observer.activity(f"starting {service.name}")
        for name, text in service.evidence().items():
            observer.artifact(key, owner, name, [text])
        # Either setting may also lead to a Switchyard that the recipe starts by its own `command`.
        if service.settings.stats_url or any(r.arm.router_url for r in routes_of(self._recipe)):
            log = self.router_logs[service] = Log()
            service.listeners.append(log.add)
        await stack.enter_async_context(service.running(observer, stop))
