"""Load and check everything that a recipe names, before anything is sent or written."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from abreast.analysis.gates import check_gate_metrics
from abreast.analysis.plan import Plan, make_plan
from abreast.evidence.catalog import quote_for
from abreast.evidence.prices import FROM_CATALOG, FROM_PROVIDER, FROM_RECIPE, Quote
from abreast.evidence.stored import StoredRun
from abreast.recipe.classes import lowered
from abreast.recipe.digest import recipe_digest
from abreast.recipe.expansion import Expansion, expanded
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe, RunClass
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.rules import check_rules
from abreast.records import Dataset
from abreast.runner.data import open_workload
from abreast.runner.engines import Integrations
from abreast.runner.providers import Provider, load_provider
from abreast.services.gateway import Gateway, GatewayOf
from abreast.workload.tasks.questions import Questions
from abreast.workload.traces.replay import Replay


@dataclass(frozen=True)
class Prepared:
    """A recipe with its data loaded and its pins checked."""

    source: RecipeFile  # with the recipe in the class that it runs in, and its provider's models
    declared_class: RunClass
    workload: Replay | Questions
    dataset: Dataset
    gateways: dict[Keys, Gateway]
    quotes: list[Quote]
    file_digests: dict[str, str]
    digest: str
    provider: Provider | None
    expansion: Expansion | None

    @property
    def recipe(self) -> Recipe:
        """The recipe as it runs."""
        return self.source.recipe

    def plan(self) -> Plan:
        """Preview the run."""
        notes = [*self.dataset.notes, *(self.expansion.notes if self.expansion else ())]
        data = self.workload.corpus if isinstance(self.workload, Replay) else self.workload.tasks
        return make_plan(self.recipe, self.digest, data, self.quotes, notes)


@contextlib.contextmanager
def prepared(
    source: RecipeFile,
    integrations: Integrations,
    run_class: RunClass | None,
    earlier: StoredRun | None = None,
) -> Iterator[Prepared]:
    """Keep a recipe's data open inside the block, and give its mistakes their file and line.

    A run that is resumed or reproduced keeps the catalog and the hub commit of the `earlier` one.
    """
    recipe, catalog, read_before = lowered(source.recipe, run_class), None, None
    if earlier and earlier.receipt.expansion:
        catalog = earlier.receipt.expansion.catalog
    if earlier and earlier.recipe.workload.source == recipe.workload.source:
        read_before = earlier.receipt.dataset.source
    with source.locating_errors():
        integrations.engine.check(recipe)
        check_gate_metrics(recipe)
        expansion = None
        if provider := load_provider(recipe.provider, source.variables):
            expansion = provider.expand(recipe, catalog)
            check_rules(recipe := expanded(recipe, expansion))
        running = dataclasses.replace(source, recipe=recipe)
        quotes = quotes_of(recipe, expansion)
        gateways = _gateways_of(running, integrations.gateway_of)
        files = {name: sha for each in gateways.values() for name, sha in each.file_digests.items()}
        with open_workload(running, read_before) as workload:
            integrations.engine.check_workload(workload)
            dataset, tokenizer = workload.describe(), workload.vocabulary.tokenizer_sha256
            what = "tasks" if recipe.workload.tasks else "traces"
            _check_pin("sha256", recipe.workload.sha256, dataset.sha256, what)
            if recipe.run_class == "canonical" and recipe.workload.sha256 is None:
                problem = f"a canonical recipe must pin its {what}"
                raise SettingError(("workload",), problem, f'Add sha256 = "{dataset.sha256}".')
            _check_pin("tokenizer_sha256", recipe.workload.tokenizer_sha256, tokenizer, "tokenizer")
            yield Prepared(
                source=running,
                declared_class=source.recipe.run_class,
                workload=workload,
                dataset=dataset,
                gateways=gateways,
                quotes=quotes,
                file_digests=files,
                digest=recipe_digest(recipe, dataset.sha256, tokenizer, files),
                provider=provider,
                expansion=expansion,
            )


def _gateways_of(source: RecipeFile, gateway_of: GatewayOf) -> dict[Keys, Gateway]:
    """Return the gateways that the recipe's services name, by their place in it."""
    gateways: dict[Keys, Gateway] = {}
    started: list[str] = []
    for index, service in enumerate(source.recipe.services):
        if gateway := gateway_of(source, service, keys := ("services", index)):
            gateway.check(started, None)
            gateways[keys] = gateway
        started.append(service.name or "")
    for route in routes_of(source.recipe):
        place = route.keys_of("service")
        if route.arm.service and (gateway := gateway_of(source, route.arm.service, place)):
            gateway.check(started, route)
            gateways[place] = gateway
    return gateways


def _check_pin(setting: str, pinned: str | None, found: str | None, what: str) -> None:
    if pinned is not None and pinned != found:
        raise SettingError(
            ("workload", setting),
            f"the pin does not match the {what}, whose digest is {found or 'absent'}",
            f"Restore the {what} that it was written for, or update the pin.",
        )


def quotes_of(recipe: Recipe, expansion: Expansion | None) -> list[Quote]:
    """Return today's price for every route."""
    quotes = []
    for route in routes_of(recipe):
        quote = quote_for(route)
        if expansion and route.arm.name == expansion.billed_arm:
            quote = replace(quote, price=route.arm.price, source=FROM_PROVIDER)
        elif expansion and route.arm.price is None and route.model.price:
            quote = replace(quote, source=FROM_CATALOG)
        elif route.price is None and (price := recipe.prices.get(route.requested_model)):
            quote = replace(quote, price=price, source=FROM_RECIPE)
        quotes.append(quote)
        dollars_only = recipe.budget is not None and recipe.budget.tokens is None
        if quote.price is None and dollars_only and not route.arm.owned:
            raise SettingError(
                ("budget", "usd"),
                f"`{route.model.name}` has no price on arm `{route.arm.name}`, so a budget in "
                "dollars cannot be held",
                "Give the model a `price`, or add `tokens` to the budget.",
            )
    return quotes
