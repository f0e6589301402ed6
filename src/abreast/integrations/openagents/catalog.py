"""Expand a recipe over the model catalog of either API, with arms that do the same work."""

from collections.abc import Iterator
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from abreast.errors import suggest
from abreast.integrations.openagents.client import Client, OutageError, patiently
from abreast.recipe.model import Arm, Model, Recipe
from abreast.recipe.places import SettingError
from abreast.recipe.routes import Route, routes_of
from abreast.recipe.variants import Catalog, Expansion

VARYING = "the model that answers varies, so no two calls do the same work"
_PROVIDERS_OWN = ("url", "model", "api_key_env", "price", "ledger", "service", "owned")


class Entry(Protocol):
    """One model of a catalog, as a struct. What differs between the two APIs is in here."""

    @staticmethod
    def check(recipe: Recipe, client: Client) -> Iterator[str]:
        """Refuse what the API cannot do, and yield notes on the run as a whole."""

    def obstacle(self, direct: list[Arm], client: Client) -> str | None:
        """Say why it cannot be run beside these arms."""

    def settings_for(self, arm: Arm, direct: list[Arm], client: Client) -> dict[str, Any]:
        """Return what it overrides of an arm's settings."""

    def limit(self, model: Model, client: Client) -> Model:
        """Return the model with its limits, and with the vendor's price if that is known."""

    def notes(self, client: Client) -> Iterator[str]:
        """Yield what a reader of its figures should know."""


class _Listing(msgspec.Struct):
    data: list[dict[str, Any]] = []  # in the key API
    models: list[dict[str, Any]] = []  # in the grant API


def fetch_catalog(client: Client) -> Catalog:
    """Return today's entries by id."""
    listing = patiently(lambda: client.call("GET", "/models", _Listing))
    if not (entries := listing.data or listing.models):
        raise OutageError("it lists no models", place=client.origin, fix="Check `api_prefix`.")
    return {str(entry.get("id")): entry for entry in entries}


def takes_keys(catalog: Catalog) -> bool:
    """Tell whether a catalog is the key API's, and not the grant API's."""
    return any("openagents" in entry for entry in catalog.values())


def check_arms(recipe: Recipe, proxy: str) -> None:
    """Refuse a recipe without the provider's arm, or with settings that are the provider's."""
    names = [arm.name for arm in recipe.arms]
    if proxy not in names:
        problem = f"there is no arm `{proxy}` to go through the proxy"
        raise SettingError(("provider", "arm"), problem, suggest(proxy, names))
    if len(names) > 1 and names[0] == proxy:
        fix = "List the direct arm first."
        raise SettingError(("arms", 0), "the proxy cannot be the baseline", fix)
    for route in routes_of(recipe):
        for setting in _PROVIDERS_OWN if route.arm.name == proxy else ():
            if getattr(route.arm, setting):
                problem = f"the provider decides `{setting}` for this arm"
                raise SettingError(route.keys_of(setting), problem, "Remove it.")


def expand(recipe: Recipe, catalog: Catalog, kind: type[Entry], client: Client) -> Expansion:
    """Return a model for each wanted entry that can be run, and a note for each that cannot."""
    routes, settings = routes_of(recipe), client.settings
    last_notes = list(kind.check(recipe, client))
    for index, name in enumerate(settings.models):
        if name not in catalog:
            keys = ("provider", "models", index)
            raise SettingError(keys, f"the catalog has no `{name}`", suggest(name, catalog))
    wanted = {name: raw for name, raw in catalog.items() if name in (settings.models or catalog)}
    models, notes = [], []
    for name, raw in wanted.items():
        try:
            entry = msgspec.convert(raw, kind)
        except msgspec.ValidationError as error:
            notes.append(f"Catalog entry `{name[:60]}` was not run: it cannot be read ({error}).")
            continue
        own = [route for route in routes if route.model.name == name]
        direct = [route.arm for route in own if route.arm.name != settings.arm]
        is_mapped = own and all(arm.url and arm.model for arm in direct)
        unmapped = None if is_mapped else "the recipe gives it no direct `url` and vendor `model`"
        if obstacle := entry.obstacle(direct, client) or unmapped:
            notes.append(f"Catalog entry `{name}` was not run: {obstacle}.")
            continue
        arms = {route.arm.name: _overrides(entry, route, direct, client) for route in own}
        models.append(entry.limit(replace(own[0].model, arms=arms), client))
        notes += entry.notes(client)
    for model in recipe.models:
        if model.name not in wanted:
            is_listed = model.name in catalog
            why = "the provider's `models` omits it" if is_listed else "it is not listed"
            notes.append(f"Model `{model.name}` was not run: {why}.")
    if not models:
        fix = "Give an available entry a [[models]] table with its direct `url` and vendor `model`."
        raise SettingError(("models",), f"nothing can be run. {' '.join(notes)}", fix)
    return Expansion(
        provider="openagents",
        origin=client.origin,
        billed_arm=settings.arm,
        models=tuple(models),
        catalog=catalog,
        notes=notes + last_notes,
    )


def _overrides(entry: Entry, route: Route, direct: list[Arm], client: Client) -> dict[str, Any]:
    own = route.model.arms.get(route.arm.name, {}) | entry.settings_for(route.arm, direct, client)
    # The recipe's own price is the vendor's, and says nothing of the provider's arm.
    if route.price and route.arm.name != client.settings.arm:
        own["price"] = msgspec.to_builtins(route.price)
    return own
