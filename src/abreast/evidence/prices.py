"""Which price applies to a reply: that of the model that really answered, frozen with the run."""

from collections.abc import Iterable

from msgspec import Struct

from abreast.pricing import Price
from abreast.recipe.model import Recipe
from abreast.recipe.routes import Route, routes_of, who_answered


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
        self._quotes = {(q.model, q.arm, q.served_model): q.price for q in quotes}
        self._known: dict[tuple[str, str, str | None], Price | None] = {}

    def add(self, quote: Quote) -> None:
        """Take a quote for a model that answered unforeseen."""
        self._quotes[quote.model, quote.arm, quote.served_model] = quote.price
        self._known.clear()

    def price(self, model: str, arm: str, served_model: str | None) -> Price | None:
        """Return the price of a reply on a route."""
        key = (model, arm, served_model)
        if key not in self._known:
            self._known[key] = self._look_up(self._routes[model, arm], served_model)
        return self._known[key]

    def lacks_quote(self, model: str, arm: str, served_model: str | None) -> bool:
        """Tell whether a reply has no price and none was looked for yet."""
        key = (model, arm, served_model)
        return self.price(*key) is None and key not in self._quotes

    def _look_up(self, route: Route, served_model: str | None) -> Price | None:
        if served_model in self._recipe_prices:
            return self._recipe_prices[served_model]
        if served_model and route.arm.price and route.asked_for(served_model):
            return route.arm.price
        answered = who_answered(route, served_model, list(self._routes.values()))
        foreseen = self._quotes.get((answered, route.arm.name, None)) if answered else None
        return foreseen or self._quotes.get((*route.key, served_model))
