"""The catalog of the key API: each model's upstreams, and the rate card's rows for them."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct, to_builtins
from msgspec.structs import replace

from abreast.errors import suggest
from abreast.integrations.openagents.catalog import VARYING
from abreast.integrations.openagents.client import Client, Dollars
from abreast.pricing import Price
from abreast.recipe.model import Arm, Model, Name, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import API_PATHS, routes_of

LARGEST_BODY = 1 << 20
# The service takes four bytes for a token. A replay's have five, and its JSON adds some.
_ITS_BYTES_PER_TOKEN, _OUR_BYTES_PER_TOKEN = 4, 6


class Amount(Struct, frozen=True):
    """Dollars per million tokens: the vendor's, and those with the service's margin."""

    list_usd: Dollars
    price_usd: Dollars


class Rates(Struct, frozen=True):
    """A row of the rate card."""

    kind: str
    input: Amount
    cached_input: Amount
    output: Amount

    def price(self, column: str) -> Price:
        """Return one column of the amounts. A cache write costs as fresh input does."""
        names = ("input", "cached_input", "output")
        rates: dict[str, Any] = {n: Decimal(getattr(getattr(self, n), column)) for n in names}
        return Price(**rates)


class Offer(Struct, frozen=True):
    """A model at one upstream."""

    upstream: Name
    context: Annotated[int, Meta(ge=0)] = 0  # unknown
    zero_retention: bool = False
    prices: tuple[Rates, ...] = ()

    def row(self, kind: str) -> Rates | None:
        """Return the `list` row or the `promotion`. A `scheduled` one is not yet in force."""
        return next((row for row in self.prices if row.kind == kind), None)


class _Offers(Struct, frozen=True):
    router: bool = False
    providers: tuple[Offer, ...] = ()


class KeyEntry(Struct, frozen=True):
    """One model of the catalog: see `catalog.Entry`."""

    id: Name
    openagents: _Offers

    @staticmethod
    def check(recipe: Recipe, client: Client) -> Iterator[str]:
        """Refuse an API that is not served, and a route or a pin that would have no effect."""
        names = [model.name for model in recipe.models]
        for name in client.settings.upstreams.keys() - names:
            problem = f"there is no model `{name}`"
            raise SettingError(("provider", "upstreams", name), problem, suggest(name, names))
        for route in (r for r in routes_of(recipe) if r.arm.name == client.settings.arm):
            if route.arm.api == "messages":
                problem, fix = "OpenAgents has no Messages API", 'Use "chat" or "responses".'
                raise SettingError(route.keys_of("api"), problem, fix)
            if "openagents" in route.arm.extra_body:
                keys = (*route.keys_of("extra_body"), "openagents")
                fix = "Set `upstreams` and `privacy` in [provider]."
                raise SettingError(keys, "the provider writes this field", fix)
        if recipe.workload.traces:
            yield (
                "OpenAgents refuses a body over 1 MiB, and takes four bytes for a token, so no arm "
                f"plays a trace that passes {LARGEST_BODY // _OUR_BYTES_PER_TOKEN:,} tokens or two "
                "thirds of its model's context."
            )

    def obstacle(self, direct: list[Arm], client: Client) -> str | None:
        """Never guess the upstream: the wrong one's speed would pass for the hop's."""
        if self.openagents.router:
            return VARYING
        if (offer := self._pinned(client)) is None:
            served = ", ".join(f"`{each.upstream}`" for each in self.openagents.providers)
            return f"the provider's `upstreams` names none of its own ({served or 'it has none'})"
        if client.settings.privacy == "strict" and not offer.zero_retention:
            return f'`{offer.upstream}` may keep prompts, which needs privacy = "standard"'
        return None

    def settings_for(self, arm: Arm, direct: list[Arm], client: Client) -> dict[str, Any]:
        """Pin the upstream, or else up to three would be tried within the first token's time."""
        settings, offer = client.settings, self._offer(client)
        if arm.name != settings.arm:
            return {}
        options = {"route": {"only": [offer.upstream]}, "privacy": settings.privacy}
        own = {
            "url": client.written_origin + client.prefix + API_PATHS[arm.api],
            "api_key_env": settings.token_env,
            "extra_body": arm.extra_body | {"openagents": options},
        }
        if any(each.cache_key_field != "off" for each in direct):  # or they would cache better
            own["cache_key_field"] = "prompt_cache_key"
        if settings.workspace:
            own["headers"] = arm.headers | {"x-workspace-id": settings.workspace}
        if row := offer.row("promotion") or offer.row("list"):
            own["price"] = to_builtins(row.price("price_usd"))
        return own

    def limit(self, model: Model, client: Client) -> Model:
        """Keep out what the service would refuse, since it names no cause for an overflow."""
        offer = self._offer(client)
        largest = min(LARGEST_BODY, offer.context * _ITS_BYTES_PER_TOKEN or LARGEST_BODY)
        room, listed = max(1, largest // _OUR_BYTES_PER_TOKEN), offer.row("list")
        return replace(
            model,
            price=listed.price("list_usd") if listed else None,
            max_context=min(room, model.max_context or room),
        )

    def notes(self, client: Client) -> Iterator[str]:
        """Name the upstream, and what makes its cost unlike the usual."""
        offer = self._offer(client)
        yield f"OpenAgents is told to serve `{self.id}` from `{offer.upstream}` only."
        if offer.row("promotion"):
            yield f"OpenAgents' price for `{self.id}` is a promotion."
        if offer.upstream == "vertex" and client.settings.privacy == "strict":
            yield 'OpenAgents turns the cache of `vertex` off, unless privacy = "standard".'

    def _pinned(self, client: Client) -> Offer | None:
        offers = self.openagents.providers
        if name := client.settings.upstreams.get(self.id):
            offers = tuple(offer for offer in offers if offer.upstream == name)
        return offers[0] if len(offers) == 1 else None

    def _offer(self, client: Client) -> Offer:
        offer = self._pinned(client)
        assert offer, "that is an obstacle"
        return offer
