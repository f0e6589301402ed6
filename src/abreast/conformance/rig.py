"""Start the scripted upstream, and in front of it each gateway that has a service."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from operator import methodcaller
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import msgspec

from abreast.conformance.outgoing import Endpoint
from abreast.conformance.paths import compact
from abreast.conformance.settings import (
    UPSTREAM,
    UPSTREAM_VARIABLE,
    CheckRecipe,
    Gateway,
    endpoints_of,
    port_variable,
)
from abreast.conformance.upstream import DEFAULT_PORT, Arrival, listening
from abreast.control import Observer, Stop
from abreast.errors import AbreastError, InputError
from abreast.evidence.redaction import Redactor
from abreast.recipe.key_names import SHORTEST_UNMISTAKABLE, inherited_secrets
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import variable
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import refuse_keys_as_names, refuse_unblankable_keys
from abreast.recipe.routes import is_loopback
from abreast.services import environment
from abreast.services.gateway import GatewayOf
from abreast.services.named_gateway import upstream_blanks
from abreast.services.service import ManagedService
from abreast.serving.dialects import DIALECTS

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_SHOWN_HEADERS = ("-beta", "anthropic-version")
_LONGEST_SHOWN_BODY = 20_000  # bytes, which the largest of the agent's requests stays under
_REWORDED = {
    "the run's logs/ folder": "logs/, if you give --out",
    "set allow_exposed = true on the arm": "pass --allow-exposed",
}


class RunningGateway(NamedTuple):
    """A gateway that is ready for requests."""

    endpoints: list[Endpoint]
    port: int | None
    version: str | None


class CheckRig:
    """Holds what the gateways of a recipe share. Making one finds every mistake that it can."""

    def __init__(
        self,
        recipe: CheckRecipe,
        gateways: list[Gateway],
        source: RecipeFile,
        address: tuple[str, int | None],
        gateway_of: GatewayOf,
        say: Callable[[str], None],
    ) -> None:
        self.logs: dict[str, list[str]] = defaultdict(list)  # by gateway, not yet redacted
        self.gateways, self.say, self._source = gateways, say, source
        self._host, port = address
        if port is None:
            starts_all = gateways and all(gateway.service for gateway in gateways)
            port = recipe.upstream_port or (0 if starts_all else DEFAULT_PORT)
        self._port = port
        self._keys = {g.name: ("gateways", index) for index, g in enumerate(recipe.gateways)}
        self._variables, self._gateway_of = source.variables, gateway_of
        self._services = {gateway.name: gateway.service for gateway in gateways}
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
        for endpoint in endpoints_of(gateway, keys, self._source, variables, 1, 1):
            sent = {"url": endpoint.shown_url, "headers": endpoint.shown_headers}
            used.update(endpoint.proxy.secrets if endpoint.proxy else ())
            any_port = {port_variable(gateway) or "": "1", UPSTREAM_VARIABLE: "1"}
            used.update(environment.secrets_of(sent, keys, variables | any_port))
        if service is None:
            return used
        keys = (*keys, "service")
        used.update(environment.secrets_of(service, keys, variables))
        known = environment.worth_hiding(used, (gateway.name, gateway.model), variables)
        environment.refuse_keys_in_commands(service, keys, variables, known)
        if named := self._gateway_of(self._source, service, keys):
            named.check([UPSTREAM], None)
            named.install(self.say)
            self._services[gateway.name] = service = named.service()
            used.update(named.secrets(variables))
        return used | {
            *environment.printable_values(environment.variables_named_in(service), variables)
        }

    def log(self, service: str, line: str) -> None:
        """Keep a line of a service's output."""
        self.logs[service].append(line)

    @contextlib.contextmanager
    def redacting_errors(self) -> Iterator[None]:
        """Hide the keys in any error that is raised inside."""
        try:
            yield
        except AbreastError as error:
            raise error.rewritten(self.redactor.hide_secrets) from None

    @contextlib.asynccontextmanager
    async def upstream(self, on_arrival: Callable[[Arrival], None]) -> AsyncIterator[str]:
        """Serve the scripted upstream inside the block, and yield its URL."""
        hide = functools.cache(self.redactor.hide)

        def take(arrival: Arrival) -> None:
            # The gateway's own key for its provider, which it may echo in an error.
            for name in _KEY_HEADERS:
                key = arrival.headers.get(name, "").rpartition(" ")[2]
                if len(key) >= SHORTEST_UNMISTAKABLE:
                    hide(key)
            on_arrival(arrival)

        models = dict.fromkeys(gateway.model for gateway in self.gateways)
        async with listening(self._host, self._port, take, list(models)) as url:
            self.say(f"The scripted upstream is at {url}")
            yield url

    @contextlib.asynccontextmanager
    async def running(
        self, gateway: Gateway, upstream_url: str, stop: Stop
    ) -> AsyncIterator[RunningGateway]:
        """Keep a gateway's service, if it has one, up inside the block. Its end requests `stop`."""
        keys, upstream_port = self._keys[gateway.name], urlsplit(upstream_url).port
        blanks = {f"{UPSTREAM}.port": str(upstream_port)}
        if facts := gateway.service and gateway.service.gateway:
            api = next(iter(facts.upstreams or facts.urls))
            url = upstream_url + DIALECTS[api].PATH
            blanks |= upstream_blanks(facts, api, url, gateway.model, key=None)
        service = self._service(gateway, blanks)
        port = service.port if service else None
        endpoints = endpoints_of(gateway, keys, self._source, self._variables, port, upstream_port)
        for address in (urlsplit(endpoint.url) for endpoint in endpoints):
            if address.port == upstream_port and is_loopback(address.hostname or ""):
                fix = "Give the gateway's own URL, or move the upstream with --upstream-port."
                raise SettingError((*keys, "url"), "this is the scripted upstream's address", fix)
        if service is None:
            yield RunningGateway(endpoints, None, None)
            return
        self.say(f"{gateway.name}: starting")
        version = service.version((*keys, "service"))
        if facts and facts.version and not version:
            version = f"{facts.title} {facts.version}"
        async with service.running(cast(Observer, self), stop):  # a service only ever logs
            raise_if_stopped(stop)
            yield RunningGateway(endpoints, port, version)

    def _service(self, gateway: Gateway, ports: dict[str, str]) -> ManagedService | None:
        if (settings := self._services[gateway.name]) is None:
            return None
        # Besides what it names, the gateway gets the keys that it will be sent.
        sent = environment.variables_named_in(
            {"api_key_env": gateway.api_key_env, "headers": gateway.headers}
        )
        folder = self._source.folder
        return ManagedService(gateway.name, settings, folder, self._variables, ports, sent)

    async def serve(self, show: Callable[[str], None]) -> None:
        """Keep the upstream and all the gateways up until cancelled, and `show` what arrives."""
        for gateway in self.gateways:
            if name := gateway.api_key_env:  # a key made up here would be unknown to a user's curl
                variable(name, self._source.variables, (*self._keys[gateway.name], "api_key_env"))

        def tell(arrival: Arrival, **news: object) -> None:
            about = {"path": arrival.path, "script": arrival.script, "nonce": arrival.nonce}
            show(self.redactor.hide_secrets(compact(about | news)))

        def on_end(arrival: Arrival) -> None:
            if arrival.pieces_sent and not arrival.finished:
                tell(arrival, left_after=arrival.pieces_sent)

        def on_arrival(arrival: Arrival) -> None:
            judged = {n: text for n, text in arrival.headers.items() if n.endswith(_SHOWN_HEADERS)}
            body = arrival.body if arrival.size <= _LONGEST_SHOWN_BODY else None
            tell(arrival, bytes=arrival.size, headers=judged, body=body)
            arrival.over.add_done_callback(lambda _: on_end(arrival))

        async with self.upstream(on_arrival) as url, contextlib.AsyncExitStack() as stack:
            for gateway in self.gateways:
                running = await stack.enter_async_context(self.running(gateway, url, Stop()))
                if name := port_variable(gateway):
                    self.say(f"For the curl lines of {gateway.name}: export {name}={running.port}")
            if any(f"{{{UPSTREAM}.port}}" in t for g in self.gateways for t in g.headers.values()):
                self.say(f"For the curl lines: export {UPSTREAM_VARIABLE}={urlsplit(url).port}")
            self.say("Ready. Each request that arrives is printed. Ctrl-C ends it.")
            await asyncio.Event().wait()


def raise_if_stopped(stop: Stop) -> None:
    """Raise the reason why a gateway's service ended, if it has."""
    if stop.reason:
        error = stop.error or InputError(stop.reason)
        for run_words, check_words in _REWORDED.items():
            error = error.rewritten(methodcaller("replace", run_words, check_words))
        raise error
