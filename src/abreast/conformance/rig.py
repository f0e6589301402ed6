"""Put a gateway on the stand: start the upstream, and the gateway too if it has a service."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast
from urllib.parse import urlsplit

import msgspec

from abreast.conformance.outgoing import Endpoint
from abreast.conformance.settings import UPSTREAM, CheckRecipe, Gateway, endpoints_of, port_variable
from abreast.conformance.upstream import Arrival, listening
from abreast.control import Observer, Stop
from abreast.errors import InputError
from abreast.evidence.redaction import Redactor
from abreast.recipe.key_names import SHORTEST_UNMISTAKABLE, inherited_secrets
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Service
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import refuse_keys_as_names, refuse_unblankable_keys
from abreast.recipe.routes import is_loopback
from abreast.services import environment
from abreast.services.gateway import GatewayOf
from abreast.services.service import ManagedService

T = TypeVar("T")

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


@dataclass(frozen=True)
class RunningGateway:
    """A gateway that is ready for requests."""

    endpoints: list[Endpoint]
    upstream_url: str
    port: int | None
    version: str | None
    stop: Stop  # requested if its service ends

    async def while_up(self, work: Awaitable[T]) -> T:
        """Return what the work gives, unless the gateway's service ends first."""
        working, ending = asyncio.ensure_future(work), asyncio.ensure_future(self.stop.wait())
        try:
            await asyncio.wait([working, ending], return_when=asyncio.FIRST_COMPLETED)
            _raise_if_stopped(self.stop)
            return working.result()
        finally:
            working.cancel()
            ending.cancel()
            await asyncio.gather(working, ending, return_exceptions=True)


class CheckRig:
    """Holds what the gateways of a recipe share. Making one finds every mistake that it can."""

    def __init__(
        self,
        recipe: CheckRecipe,
        gateways: list[Gateway],
        source: RecipeFile,
        address: tuple[str, int],
        gateway_of: GatewayOf,
        say: Callable[[str], None],
    ) -> None:
        self.logs: dict[str, list[str]] = defaultdict(list)  # by gateway, not yet redacted
        self._source, self._address, self._say = source, address, say
        self._keys = {g.name: ("gateways", index) for index, g in enumerate(recipe.gateways)}
        self._variables = source.variables
        self._gateway_of = gateway_of
        self._services: dict[str, Service] = {}  # of those that the recipe only names
        refuse_keys_as_names(document := msgspec.to_builtins(recipe))
        refuse_unblankable_keys(document)
        environment.add_random_keys(self._variables, (g.service for g in gateways if g.service))
        hidden = inherited_secrets(self._variables)
        for gateway in gateways:
            hidden |= self._prepare(gateway, self._keys[gateway.name])
        names = [(gateway.name, gateway.model) for gateway in gateways]
        hidden = environment.worth_hiding(hidden, names, self._variables)
        self.redactor = Redactor(hidden, [source.folder])

    def _prepare(self, gateway: Gateway, keys: Keys) -> set[str]:
        """Check that a gateway's blanks can be filled, and return the values to hide."""
        variables, service, used = self._variables, gateway.service, set[str]()
        for endpoint in endpoints_of(gateway, keys, self._source, variables, port=1):
            sent = {"url": endpoint.shown_url, "headers": endpoint.shown_headers}
            any_port = {port_variable(gateway) or "": "1"}
            used.update(environment.secrets_of(sent, keys, variables | any_port))
        if service is None:
            return used
        keys = (*keys, "service")
        used.update(environment.secrets_of(service, keys, variables))
        known = environment.worth_hiding(used, (gateway.name, gateway.model), variables)
        environment.refuse_keys_in_commands(service, keys, variables, known)
        if named := self._gateway_of(self._source, service, keys):
            named.check([UPSTREAM], None)
            named.install(self._say)
            self._services[gateway.name] = service = named.service()
            used.update(named.secrets(variables))
        return used | {
            *environment.printable_values(environment.variables_named_in(service), variables)
        }

    def log(self, service: str, line: str) -> None:
        """Keep a line of a service's output."""
        self.logs[service].append(line)

    @contextlib.asynccontextmanager
    async def running(
        self, gateway: Gateway, on_arrival: Callable[[Arrival], None]
    ) -> AsyncIterator[RunningGateway]:
        """Keep an upstream, and the gateway in front of it, running inside the block."""
        keys, stop, seen = self._keys[gateway.name], Stop(), set[str]()

        def take(arrival: Arrival) -> None:
            # The gateway's own key for its provider, which it may echo in an error.
            for key in {arrival.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS}:
                if key not in seen and len(key) >= SHORTEST_UNMISTAKABLE:
                    seen.add(key)
                    self.redactor.hide(key)
            on_arrival(arrival)

        async with contextlib.AsyncExitStack() as stack:
            url, upstream_port = await stack.enter_async_context(listening(*self._address, take))
            self._say(f"The scripted upstream is at {url}")
            service, version = self._service(gateway, upstream_port), None
            port = service.port if service else None
            endpoints = endpoints_of(gateway, keys, self._source, self._variables, port)
            _refuse_the_upstream_itself(endpoints, upstream_port, keys)
            if service:
                self._say(f"{gateway.name}: starting")
                version = service.version((*keys, "service"))
                observer = cast(Observer, self)  # a service only ever logs
                await stack.enter_async_context(service.running(observer, stop))
                _raise_if_stopped(stop)
            yield RunningGateway(endpoints, url, port, version, stop)

    def _service(self, gateway: Gateway, upstream_port: int) -> ManagedService | None:
        ports: Mapping[str, str] = {f"{UPSTREAM}.port": str(upstream_port)}
        if (settings := self._services.get(gateway.name, gateway.service)) is None:
            return None
        # Besides what it names, the gateway gets the keys that it will be sent.
        sent = environment.variables_named_in(
            {"api_key_env": gateway.api_key_env, "headers": gateway.headers}
        )
        folder = self._source.folder
        return ManagedService(gateway.name, settings, folder, self._variables, ports, sent)


def _refuse_the_upstream_itself(endpoints: list[Endpoint], port: int, keys: Keys) -> None:
    for address in (urlsplit(endpoint.url) for endpoint in endpoints):
        if address.port == port and is_loopback(address.hostname or ""):
            fix = "Give the gateway's own URL, or move the upstream with --upstream-port."
            raise SettingError((*keys, "url"), "this is the scripted upstream's address", fix)


def _raise_if_stopped(stop: Stop) -> None:
    if stop.reason:
        error = stop.error or InputError(stop.reason)
        raise error.rewritten(
            lambda words: words.replace("the run's logs/ folder", "logs/, if you give --out")
        )
