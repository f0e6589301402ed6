"""Which price applies to a reply: that of the model that really answered, frozen with the run."""

from collections.abc import Iterable

from msgspec import Struct

from abreast.pricing import Price
from abreast.recipe.model import Recipe
from abreast.recipe.routes import Route, routes_of, who_answered, without_provider

FROM_RECIPE = "recipe"
FROM_PROVIDER = "provider"  # what it bills on its own arm
FROM_CATALOG = "provider's catalog"  # the vendor's rates as it lists them, lent to another arm


class Quote(Struct, frozen=True, kw_only=True):
    """A price and its source. Without `served_model`, it is for the route's own model."""

    model: str
    arm: str
    served_model: str | None = None
    price: Price | None
    source: str | None


class PriceBook:
    """Looks prices up in a run's quotes and recipe. None is unknown, never free."""

    def __init__(self, recipe: Recipe, quotes: Iterable[Quote]) -> None:
        self._routes = {route.key: route for route in routes_of(recipe)}
        self._recipe_prices = recipe.prices
        self._quotes = {(q.model, q.arm, q.served_model): q for q in quotes}
        self._known: dict[tuple[str, str, str | None], Price | None] = {}

    def add(self, quote: Quote) -> None:
        """Take a quote for a model that answered unforeseen."""
        self._quotes[quote.model, quote.arm, quote.served_model] = quote
        self._known.clear()

    def price(self, model: str, arm: str, served_model: str | None) -> Price | None:
        """Return the price of a reply on a route."""
        key = (model, arm, served_model)
        if key not in self._known:
            route = self._routes.get((model, arm))
            self._known[key] = self._look_up(route, served_model) if route else None
        return self._known[key]

    def lacks_quote(self, model: str, arm: str, served_model: str | None) -> bool:
        """Tell whether the catalog has yet to be asked about a model that answered."""
        route = self._routes[model, arm]
        if self._billed_by_provider(route):
            return False
        if (model, arm, served_model) in self._quotes or self._stated(route, served_model):
            return False
        # A dated snapshot can have another list price than the name that was asked for.
        as_asked = without_provider(served_model or "") == without_provider(route.requested_model)
        return not as_asked or self.price(model, arm, served_model) is None

    def _billed_by_provider(self, route: Route) -> bool:
        own = self._quotes.get((*route.key, None))
        return own is not None and own.source == FROM_PROVIDER

    def _look_up(self, route: Route, served_model: str | None) -> Price | None:
        if self._billed_by_provider(route):
            foreseen = self._foreseen(route, served_model)
            return foreseen.price if foreseen else None
        quotes = self._quotes.get((*route.key, served_model)), self._foreseen(route, served_model)
        listed = next((quote.price for quote in quotes if quote and quote.price), None)
        return self._stated(route, served_model) or listed

    def _stated(self, route: Route, served_model: str | None) -> Price | None:
        """Return the price that the recipe or its provider gives."""
        if served_model in self._recipe_prices:
            return self._recipe_prices[served_model]
        if served_model and route.arm.price and route.asked_for(served_model):
            return route.arm.price
        quote = self._foreseen(route, served_model)
        return quote.price if quote and quote.source in (FROM_RECIPE, FROM_CATALOG) else None

    def _foreseen(self, route: Route, served_model: str | None) -> Quote | None:
        """Return the receipt's quote, if one of the recipe's models answered."""
        answered = who_answered(route, served_model, list(self._routes.values()))
        return self._quotes.get((answered, route.arm.name, None)) if answered else None
