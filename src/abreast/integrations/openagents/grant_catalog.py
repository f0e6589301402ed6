"""The catalog of the grant API, whose proxy reshapes requests, so the direct arm has to as well."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from abreast.errors import InputError
from abreast.integrations.openagents.catalog import VARYING
from abreast.integrations.openagents.client import PROXY_PATH, Client
from abreast.pricing import MILLION, Price
from abreast.recipe.apis import api_named_by
from abreast.recipe.model import ApiName, Arm, Model, Name, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.variants import Catalog, Expansion

Amount = Annotated[int, msgspec.Meta(ge=0)]

# What the proxy adds to the upstream's request, by the entry's provider.
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "vercel_gateway": {"providerOptions": {"gateway": {"order": ["vertex"]}}},
    "openai": {"parallel_tool_calls": False},
}
_RESPONSES_PROVIDERS = ("openai",)  # and the only ones whose cache reads a grant records
_ROUTERS = ("openrouter/free", "openrouter/auto")
_SAME_WORK = "Remove it, so that all arms do the same work."


class Pricing(msgspec.Struct, frozen=True):
    """Micro-USD per million tokens, with any promotion applied."""

    input_per_million_tokens: Amount
    output_per_million_tokens: Amount
    cached_input_per_million_tokens: Amount | None = None


class GrantEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One model of the catalog: see `catalog.Entry`."""

    id: Name
    provider: str = ""
    context_window: Amount
    max_output: Amount
    availability: str
    pricing_basis: str = "unpriced"
    pricing: Pricing | None = None
    pricing_promotion: dict[str, Any] | None = None

    @property
    def api(self) -> ApiName:
        """What the proxy speaks to the vendor, and so what the direct arm must."""
        return "responses" if self.provider in _RESPONSES_PROVIDERS else "chat"

    @property
    def vendor_price(self) -> Price | None:
        """The entry's rates, if they are the vendor's own and not a guess or a gift."""
        price, promoted = self.price, (self.pricing_promotion or {}).get("active")
        is_vendors = price and price.input and self.pricing_basis == "declared" and not promoted
        return price if is_vendors else None

    @property
    def billed_price(self) -> Price | None:
        """The rates that a grant really applies: most discard cache reads."""
        price = self.price
        if price is None or self.provider in _RESPONSES_PROVIDERS:
            return price
        return replace(price, cached_input=None)

    @property
    def price(self) -> Price | None:
        """The entry's rates in dollars."""
        if self.pricing is None:
            return None
        cached = self.pricing.cached_input_per_million_tokens
        return Price(
            input=Decimal(self.pricing.input_per_million_tokens) / MILLION,
            output=Decimal(self.pricing.output_per_million_tokens) / MILLION,
            cached_input=None if cached is None else Decimal(cached) / MILLION,
        )

    @staticmethod
    def check(recipe: Recipe, client: Client) -> Iterator[str]:
        """Refuse settings that would make the arms unlike."""
        if recipe.workload.tools:
            problem = "the proxy rebuilds tool calls, and the direct arm cannot yet do the same"
            raise SettingError(("workload", "tools"), problem, "Remove it.")
        for route in routes_of(recipe):
            if not route.arm.stream:
                raise SettingError(route.keys_of("stream"), "the proxy always streams", _SAME_WORK)
            if route.arm.name == client.settings.arm and route.arm.api != "chat":
                raise SettingError(route.keys_of("api"), "the proxy speaks chat only", "Remove it.")
            for field in route.arm.extra_body:
                keys = (*route.keys_of("extra_body"), field)
                raise SettingError(keys, f"the proxy silently drops `{field}`", _SAME_WORK)
        yield (
            "The proxy drops output limits, so every arm is sent the model's own cap, and replies "
            "are as long as the model makes them and not as the trace recorded."
        )

    def obstacle(self, direct: list[Arm], client: Client) -> str | None:
        """Say why it cannot be run."""
        if self.availability == "unavailable":
            return "it is unavailable"
        if self.id in _ROUTERS:
            return VARYING
        for arm in direct:
            stated = api_named_by(arm.url or "") if arm.api == "chat" else arm.api
            if stated not in (None, self.api):
                ours = f"arm `{arm.name}` speaks `{stated}`"
                return f"the proxy reaches it through `{self.api}`, but {ours}"
        return None

    def settings_for(self, arm: Arm, direct: list[Arm], client: Client) -> dict[str, Any]:
        """Have a direct arm ask as the proxy asks its upstream."""
        own: dict[str, Any] = {"output_limit_field": "max_tokens"}
        if arm.name == client.settings.arm:
            price = {"price": msgspec.to_builtins(self.billed_price)} if self.billed_price else {}
            return own | {"url": client.written_origin + PROXY_PATH} | price
        if self.api != "chat":
            own = {"output_limit_field": "max_completion_tokens", "api": self.api}
        return own | {"extra_body": _ADDED_FIELDS.get(self.provider, {})}

    def limit(self, model: Model, client: Client) -> Model:
        """Give the model the output cap that the proxy sends."""
        buffered = client.settings.buffered_output_cap
        caps = {"buffered": buffered, "streamed": self.max_output}
        cap = caps.get(client.settings.deployment or "", max(caps.values()))
        # Vendors count the output limit against the window, whether or not it is used.
        room = max(1, self.context_window - cap)
        return replace(
            model,
            price=self.vendor_price,
            max_output_tokens=max(1, cap),
            max_context=min(room, model.max_context or room),
        )

    def notes(self, client: Client) -> Iterator[str]:
        """Tell what is in doubt."""
        if self.availability != "available":
            yield f"The catalog lists `{self.id}` as {self.availability}."
        if self.pricing_basis != "declared":
            yield f"The catalog's price for `{self.id}` is {self.pricing_basis}."


def check_caps(frozen: Expansion, today: Catalog) -> None:
    """Refuse a frozen catalog whose caps have changed: the proxy would use the new ones."""
    for model in frozen.models:
        then, now = (each.get(model.name, {}).get("max_output") for each in (frozen.catalog, today))
        if then != now:
            change = "is gone" if now is None else f"now has an output cap of {now}, not {then}"
            problem = f"catalog entry `{model.name}` {change}, so the work cannot be the same"
            raise InputError(problem, fix="Start a new run of the recipe.")
