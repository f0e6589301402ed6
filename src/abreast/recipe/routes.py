"""Routes: each arm as it applies to each model."""

import ipaddress
import re
from collections.abc import Iterator
from urllib.parse import urlsplit, urlunsplit

import msgspec

from abreast.errors import suggest
from abreast.pricing import Price
from abreast.recipe import shape
from abreast.recipe.model import ApiName, Arm, Load, Model, Recipe, Service, Tap
from abreast.recipe.places import Keys, SettingError

HOSTED_MAX_IN_FLIGHT = 8
API_PATHS: dict[ApiName, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/messages",
}

# Not any version: `/generate/v2` may well be an endpoint itself.
_BASES = r"/v1|/v\d\w*/openai|/endpoints/openapi|/(?:paas|openai)/v\d+"
_MERGED_TABLES = ("extra_body", "headers", "headers_env")
_SNAPSHOT_SUFFIX = re.compile(r"(?:[-@]\d{4}-?\d{2}-?\d{2}|[-:]latest|\.gguf)$")


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """One model through one arm, with the model's overrides applied."""

    model: Model
    arm: Arm
    arm_keys: Keys
    override_keys: Keys
    upstream: "Route | None" = None  # the baseline's, if this arm's gateway is put in front of it
    tap: Tap | None = None  # the recipe's

    @property
    def key(self) -> tuple[str, str]:
        """The names of the model and the arm."""
        return self.model.name, self.arm.name

    @property
    def is_at_tap(self) -> bool:
        """Whether the arm's URL is the tap's, with no gateway between."""
        return self.tap is not None and leads_to_tap(self.arm.url or "", self.tap)

    @property
    def server_url(self) -> str:
        """The arm's URL; or, if that is the tap's, where the tap passes its requests on to."""
        url = self.arm.url or ""
        if self.tap and self.is_at_tap:
            return split_origin(self.tap.url)[0] + split_origin(url)[1]
        return url

    @property
    def requested_model(self) -> str:
        """What is sent as `model`."""
        return self.arm.model or self.model.name

    @property
    def price(self) -> Price | None:
        """The recipe's price for this route."""
        return self.arm.price or self.model.price

    @property
    def max_in_flight(self) -> int | None:
        """The limit on simultaneous requests, subagents included."""
        if self.arm.consent:
            return self.arm.consent.max_in_flight
        return None if self.arm.owned else HOSTED_MAX_IN_FLIGHT

    def most_sessions(self, load: Load) -> int:
        """Return the heaviest load that a search may try."""
        highest = max(load.concurrency)
        return min(highest, self.max_in_flight or highest)

    @property
    def has_router(self) -> bool:
        """Whether the recipe says that a router with statistics of its own is on this route."""
        return bool(self.arm.router_url or (self.arm.service and self.arm.service.switchyard))

    def asked_for(self, served_model: str) -> bool:
        """Tell whether this is the model that the route requests, however it is spelled."""
        return _plain_name(served_model) == _plain_name(self.requested_model)

    def keys_of(self, setting: str) -> Keys:
        """Return where in the recipe this route gets a setting from."""
        overridden = setting in self.model.arms.get(self.arm.name, {})
        return (*(self.override_keys if overridden else self.arm_keys), setting)


def routes_of(recipe: Recipe) -> list[Route]:
    """Return every route, by model and then by arm, so that each model's baseline comes first."""
    routes = []
    arm_names = [arm.name for arm in recipe.arms]
    for model_index, model in enumerate(recipe.models):
        for name in model.arms:
            if name not in arm_names:
                keys = ("models", model_index, "arms", name)
                raise SettingError(keys, f"there is no arm `{name}`", suggest(name, arm_names))
        own: list[Route] = []
        for arm_index, arm in enumerate(recipe.arms):
            keys = ("models", model_index, "arms", arm.name)
            resolved = _overridden(arm, model, keys)
            route = Route(
                model=model,
                arm=resolved,
                arm_keys=("arms", arm_index),
                override_keys=keys,
                tap=recipe.tap,
                upstream=own[0] if own and resolved.gateway else None,
            )
            own.append(route)
        routes += own
    return routes


def services_of(recipe: Recipe) -> Iterator[tuple[str, Service, Keys]]:
    """Yield every service with a name for it and its place in the recipe."""
    for index, service in enumerate(recipe.services):
        yield service.name or "", service, ("services", index)
    for route in routes_of(recipe):
        if route.arm.service:
            yield ".".join(route.key), route.arm.service, route.keys_of("service")


def _overridden(arm: Arm, model: Model, keys: Keys) -> Arm:
    overrides = model.arms.get(arm.name, {})
    if "name" in overrides:
        raise SettingError((*keys, "name"), "an arm cannot be renamed", "Did you mean `model`?")
    typed = shape.convert({"name": arm.name, **overrides}, Arm, keys)
    changes = {key: getattr(typed, key) for key in overrides}
    for key in changes.keys() & _MERGED_TABLES:
        changes[key] = getattr(arm, key) | changes[key]
    arm = msgspec.structs.replace(arm, **changes)
    if arm.url is None and arm.service and arm.service.switchyard:
        return msgspec.structs.replace(arm, url="http://127.0.0.1:{port}/v1")
    if arm.url is None and arm.service and arm.service.gateway:
        return msgspec.structs.replace(arm, url=arm.service.gateway.urls.get(arm.api))
    return arm


def who_answered(route: Route, served_model: str | None, routes: list[Route]) -> str | None:
    """Return the recipe's name for the model that answered, or None if the recipe has none."""
    if served_model is None:
        return route.model.name
    own_first = sorted(routes, key=lambda other: other.model.name != route.model.name)
    for spelling in (str, _plain_name):
        wanted = spelling(served_model)
        for other in own_first:
            if wanted in map(spelling, (other.model.name, *other.model.aliases)):
                return other.model.name
        for other in own_first:
            if wanted == spelling(other.requested_model):
                return other.model.name
    return None


def without_provider(model: str) -> str:
    """Return a name in lower case, without the provider that a gateway puts in front."""
    return model.lower().rpartition("/")[2]


def _plain_name(name: str) -> str:
    """Drop what gateways and vendors add to a name: a provider in front and a date behind."""
    return _SNAPSHOT_SUFFIX.sub("", without_provider(name))


def complete_url(url: str, api: ApiName = "chat", bases: str = _BASES) -> str:
    """Add the API's path to a bare host or a base such as `/v1`. Leave other URLs alone."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    base = parts.path.rstrip("/") or "/v1"
    path = base + API_PATHS[api] if re.search(f"(?:{bases})$", base) else parts.path
    return urlunsplit(parts._replace(path=path))


def split_origin(url: str) -> tuple[str, str]:
    """Return a URL up to its path, and the rest. It may hold blanks."""
    origin, rest = re.split(r"(?<![:/])(?=[/?#])|\Z", url, maxsplit=1)
    return origin, rest


def leads_to_tap(url: str, tap: Tap) -> bool:
    """Tell whether a URL, which may hold blanks, is the tap's own."""
    host, _, port = split_origin(url)[0].rpartition("/")[2].rpartition("@")[2].rpartition(":")
    return port == "{tap.port}" or (port == str(tap.port) and is_loopback(host))


def is_loopback(host: str) -> bool:
    """Tell whether a host is this machine, so that a token may go to it without TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
