"""Load and check everything that a recipe names, before anything is sent or written."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from abreast.analysis.gates import check_gate_metrics
from abreast.analysis.plan import Plan, make_plan
from abreast.engine.context import tokenizer_of
from abreast.evidence.catalog import quote_for
from abreast.evidence.prices import FROM_CATALOG, FROM_PROVIDER, FROM_RECIPE, Quote
from abreast.evidence.stored import StoredRun
from abreast.integrations.nemo_gym.invocation import check_tasks
from abreast.recipe.classes import lowered
from abreast.recipe.digest import recipe_digest
from abreast.recipe.expansion import Expansion, expanded
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe, RunClass
from abreast.recipe.places import SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.rules import check_rules
from abreast.records import Dataset
from abreast.runner.data import open_data
from abreast.runner.engines import file_digests
from abreast.runner.providers import Provider, load_provider
from abreast.workload.tasks.model import TaskSet
from abreast.workload.text import Vocabulary, load_vocabulary
from abreast.workload.traces.corpus import Corpus


@dataclass(frozen=True)
class Prepared:
    """A recipe with its data loaded and its pins checked."""

    source: RecipeFile
    recipe: Recipe  # in the class that it runs in
    work: Corpus | TaskSet
    location: Path | str  # of the data on this machine, or its built-in name
    dataset: Dataset
    vocabulary: Vocabulary
    quotes: list[Quote]
    file_digests: dict[str, str]
    digest: str
    provider: Provider | None
    expansion: Expansion | None

    def plan(self) -> Plan:
        """Preview the run."""
        notes = [*self.dataset.notes, *(self.expansion.notes if self.expansion else ())]
        return make_plan(self.recipe, self.digest, self.work, self.quotes, notes)


@contextlib.contextmanager
def prepared(
    source: RecipeFile, run_class: RunClass | None, earlier: StoredRun | None = None
) -> Iterator[Prepared]:
    """Keep a recipe's data open inside the block, and give its mistakes their file and line.

    A run that is resumed or reproduced keeps the catalog and the hub commit of the `earlier` one.
    """
    recipe = lowered(source.recipe, run_class)
    workload, catalog, read_before = recipe.workload, None, None
    if earlier and earlier.receipt.expansion:
        catalog = earlier.receipt.expansion.catalog
    if earlier and earlier.recipe.workload.source == workload.source:
        read_before = earlier.receipt.dataset.source
    with source.locating_errors():
        check_gate_metrics(recipe)
        expansion = None
        if provider := load_provider(recipe.provider, source.variables):
            expansion = provider.expand(recipe, catalog)
            check_rules(recipe := expanded(recipe, expansion))
        quotes, files = quotes_of(recipe, expansion), file_digests(source, recipe)
        with open_data(source, recipe, read_before) as (work, location, dataset):
            if recipe.engine == "nemo-gym" and isinstance(work, TaskSet):
                check_tasks(work)
            what = "tasks" if workload.tasks else "traces"
            _check_pin("sha256", workload.sha256, work.sha256, what)
            if recipe.run_class == "canonical" and workload.sha256 is None:
                problem = f"a canonical recipe must pin its {what}"
                raise SettingError(("workload",), problem, f'Add sha256 = "{work.sha256}".')
            vocabulary = load_vocabulary(tokenizer_of(source))
            found = vocabulary.tokenizer_sha256
            _check_pin("tokenizer_sha256", workload.tokenizer_sha256, found, "tokenizer")
            yield Prepared(
                source=source,
                recipe=recipe,
                work=work,
                location=location,
                dataset=dataset,
                vocabulary=vocabulary,
                quotes=quotes,
                file_digests=files,
                digest=recipe_digest(recipe, work.sha256, found, files),
                provider=provider,
                expansion=expansion,
            )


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
