"""Expand a recipe over the model catalog, with arms that do the same work."""

from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from abreast.errors import InputError, suggest
from abreast.integrations.openagents.client import PROXY_PATH, Client, OpenAgentsSettings, patiently
from abreast.pricing import MILLION, Price
from abreast.recipe.apis import api_named_by
from abreast.recipe.model import ApiName, Model, Name, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, routes_of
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


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """One model of the catalog."""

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


class _Catalog(msgspec.Struct):
    models: list[dict[str, Any]]


def fetch_catalog(client: Client) -> Catalog:
    """Return today's entries by id."""
    listed = patiently(lambda: client.call("GET", "/models", _Catalog)).models
    return {str(entry.get("id")): entry for entry in listed}


def expand(
    recipe: Recipe, catalog: Catalog, settings: OpenAgentsSettings, origin: str
) -> Expansion:
    """Return a model for each wanted entry that can be run, and a note for each that cannot."""
    routes = routes_of(recipe)
    for index, name in enumerate(settings.models):
        if name not in catalog:
            keys = ("provider", "models", index)
            raise SettingError(keys, f"the catalog has no `{name}`", suggest(name, catalog))
    wanted = {name: raw for name, raw in catalog.items() if name in (settings.models or catalog)}
    models, notes = [], []
    for name, raw in wanted.items():
        try:
            entry = msgspec.convert(raw, Entry)
        except msgspec.ValidationError as error:
            notes.append(f"Catalog entry `{name[:60]}` was not run: it cannot be read ({error}).")
            continue
        own = [route for route in routes if route.model.name == name]
        if obstacle := _obstacle(entry, own, settings.arm):
            notes.append(f"Catalog entry `{name}` was not run: {obstacle}.")
            continue
        models.append(_model(entry, own, settings, origin))
        if entry.availability != "available":
            notes.append(f"The catalog lists `{name}` as {entry.availability}.")
        if entry.pricing_basis != "declared":
            notes.append(f"The catalog's price for `{name}` is {entry.pricing_basis}.")
    for model in recipe.models:
        if model.name not in wanted:
            is_listed = model.name in catalog
            why = "the provider's `models` omits it" if is_listed else "it is not listed"
            notes.append(f"Model `{model.name}` was not run: {why}.")
    if not models:
        fix = "Give an available entry a [[models]] table with its direct `url` and vendor `model`."
        raise SettingError(("models",), f"nothing can be run. {' '.join(notes)}", fix)
    notes.append(
        "The proxy drops output limits, so every arm is sent the model's own cap, and replies are "
        "as long as the model makes them and not as the trace recorded."
    )
    return Expansion(
        provider="openagents",
        origin=origin,
        billed_arm=settings.arm,
        models=tuple(models),
        catalog=catalog,
        notes=notes,
    )


def check_caps(frozen: Expansion, today: Catalog) -> None:
    """Refuse a frozen catalog whose caps have changed: the proxy would use the new ones."""
    for model in frozen.models:
        then, now = (each.get(model.name, {}).get("max_output") for each in (frozen.catalog, today))
        if then != now:
            change = "is gone" if now is None else f"now has an output cap of {now}, not {then}"
            problem = f"catalog entry `{model.name}` {change}, so the work cannot be the same"
            raise InputError(problem, fix="Start a new run of the recipe.")


def check_arms(recipe: Recipe, proxy: str) -> None:
    """Refuse settings that would make the arms unlike, or that are the provider's to make."""
    names = [arm.name for arm in recipe.arms]
    if proxy not in names:
        problem = f"there is no arm `{proxy}` to go through the proxy"
        raise SettingError(("provider", "arm"), problem, suggest(proxy, names))
    if len(names) > 1 and names[0] == proxy:
        fix = "List the direct arm first."
        raise SettingError(("arms", 0), "the proxy cannot be the baseline", fix)
    if recipe.workload.tools:
        problem = "the proxy rebuilds tool calls, and the direct arm cannot yet do the same"
        raise SettingError(("workload", "tools"), problem, "Remove it.")
    for route in routes_of(recipe):
        if not route.arm.stream:
            raise SettingError(route.keys_of("stream"), "the proxy always streams", _SAME_WORK)
        if route.arm.name == proxy and route.arm.api != "chat":
            raise SettingError(route.keys_of("api"), "the proxy speaks chat only", "Remove it.")
        for field in route.arm.extra_body:
            keys = (*route.keys_of("extra_body"), field)
            raise SettingError(keys, f"the proxy silently drops `{field}`", _SAME_WORK)
        for setting in ("url", "model", "api_key_env", "price", "ledger", "service", "owned"):
            if route.arm.name == proxy and getattr(route.arm, setting):
                problem = f"the provider decides `{setting}` for this arm"
                raise SettingError(route.keys_of(setting), problem, "Remove it.")


def _obstacle(entry: Entry, routes: list[Route], proxy: str) -> str | None:
    direct = [route.arm for route in routes if route.arm.name != proxy]
    if entry.availability == "unavailable":
        return "it is unavailable"
    if not routes or not all(arm.url and arm.model for arm in direct):
        return "the recipe gives it no direct `url` and vendor `model`"
    if entry.id in _ROUTERS:
        return "the model that answers varies, so no two calls do the same work"
    for arm in direct:
        stated = api_named_by(arm.url or "") if arm.api == "chat" else arm.api
        if stated not in (None, entry.api):
            ours = f"arm `{arm.name}` speaks `{stated}`"
            return f"the proxy reaches it through `{entry.api}`, but {ours}"
    return None


def _model(entry: Entry, routes: list[Route], settings: OpenAgentsSettings, origin: str) -> Model:
    model, overrides = routes[0].model, {}
    for route in routes:
        name = route.arm.name
        own = model.arms.get(name, {}) | {"output_limit_field": "max_tokens"}
        if name == settings.arm:
            own["url"] = (settings.origin or origin).rstrip("/") + PROXY_PATH
            if entry.billed_price:
                own["price"] = msgspec.to_builtins(entry.billed_price)
        else:
            if entry.api != "chat":
                own |= {"api": entry.api, "output_limit_field": "max_completion_tokens"}
            own["extra_body"] = _ADDED_FIELDS.get(entry.provider, {})
            if route.price:  # the recipe's own price is the vendor's, and says nothing of the proxy
                own["price"] = msgspec.to_builtins(route.price)
        overrides[name] = own
    caps = {
        "buffered": settings.buffered_output_cap,
        "streamed": entry.max_output,
        None: max(settings.buffered_output_cap, entry.max_output),
    }
    cap = caps[settings.deployment]
    # Vendors count the output limit against the window, whether or not it is used.
    room = max(1, entry.context_window - cap)
    return replace(
        model,
        arms=overrides,
        price=entry.vendor_price,
        max_output_tokens=max(1, cap),
        max_context=min(room, model.max_context or room),
    )
