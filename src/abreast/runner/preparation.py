"""Load and check everything that a recipe names, before anything is sent or written."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from abreast.analysis.metrics import check_gates
from abreast.analysis.plan import Plan, make_plan
from abreast.evidence.prices import Quote, quote_for, stated_quote
from abreast.evidence.stored import StoredRun
from abreast.files.hub import HUB_PREFIX, Fetched
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe, RunClass
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.rules import check_rules
from abreast.recipe.tap import TAP
from abreast.recipe.variants import Expansion, expanded, lowered
from abreast.records import Dataset
from abreast.runner.engines import Integrations
from abreast.runner.grading import check_graders, judge_price
from abreast.runner.providers import Provider, load_provider
from abreast.services.gateway import Gateway, GatewayOf
from abreast.workload.tasks.loading import Questions, open_tasks
from abreast.workload.tasks.sources import fetch_tasks, hub_address
from abreast.workload.text import load_vocabulary
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.replay import Replay
from abreast.workload.traces.sources import fetch_traces, traces_address


@dataclass(frozen=True)
class Prepared:
    """A recipe with its data loaded and its pins checked."""

    source: RecipeFile  # with the recipe in the class that it runs in, and its provider's models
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
        return make_plan(
            self.recipe, self.digest, data, self.quotes, notes, judge_price(self.source)
        )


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
        check_gates(recipe)
        expansion = None
        if provider := load_provider(recipe.provider, source.variables):
            expansion = provider.expand(recipe, catalog)
            check_rules(recipe := expanded(recipe, expansion))
        running = dataclasses.replace(source, recipe=recipe)
        quotes = quotes_of(recipe, expansion, earlier.receipt.prices if earlier else ())
        gateways = _gateways_of(running, integrations.gateway_of)
        files = {name: sha for each in gateways.values() for name, sha in each.file_digests.items()}
        with open_workload(running, read_before) as workload:
            integrations.engine.check_workload(workload)
            files |= check_graders(running, workload)
            dataset, tokenizer = workload.describe(), workload.vocabulary.tokenizer_sha256
            what = "tasks" if recipe.workload.tasks else "traces"
            _check_pin("sha256", recipe.workload.sha256, dataset.sha256, what)
            if recipe.run_class == "canonical" and recipe.workload.sha256 is None:
                problem = f"a canonical recipe must pin its {what}"
                raise SettingError(("workload",), problem, f'Add sha256 = "{dataset.sha256}".')
            _check_pin("tokenizer_sha256", recipe.workload.tokenizer_sha256, tokenizer, "tokenizer")
            yield Prepared(
                source=running,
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
    started = [TAP] if source.recipe.tap else []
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


def quotes_of(
    recipe: Recipe, expansion: Expansion | None, earlier: Iterable[Quote] = ()
) -> list[Quote]:
    """Return today's price for every route. A hosted one that has none keeps an `earlier` run's."""
    quotes, routes, before = [], routes_of(recipe), {(q.model, q.arm): q for q in earlier}
    for route in routes:
        quote = stated_quote(route, recipe.prices, expansion) or quote_for(route, routes)
        if quote.price is None and not route.arm.owned:
            quote = before.get(route.key, quote)
        quotes.append(quote)
        dollars_only = recipe.budget is not None and recipe.budget.tokens is None
        if quote.price is None and dollars_only and not route.arm.owned:
            raise SettingError(
                ("budget", "usd"),
                f"`{route.model.name}` has no price on arm `{route.arm.name}`, so a budget in "
                "dollars cannot be held",
                "Give the arm a `vendor` or the model a `price`, or add `tokens` to the budget.",
            )
    return quotes


@contextlib.contextmanager
def open_workload(
    source: RecipeFile, read_before: str | None = None
) -> Iterator[Replay | Questions]:
    """Keep the traces or tasks open inside the block.

    `read_before` is the address in the receipt of an earlier run of this recipe. Its commit is
    read again, wherever the recipe's branch has moved since.
    """
    recipe, settings = source.recipe, source.recipe.workload
    location, address = _locate(source, read_before)
    vocabulary = load_vocabulary(tokenizer_of(source))
    if settings.tasks:
        yield Questions(open_tasks(location, settings, recipe.seed), address, recipe, vocabulary)
        return
    with open_corpus(
        location,
        scale=settings.scale,
        max_context=settings.max_context,
        subagent_time=settings.subagent_time,
    ) as corpus:
        yield Replay(corpus, location, address, recipe, vocabulary)


def tokenizer_of(source: RecipeFile) -> Path | str | None:
    """Return the recipe's tokenizer: a path on this machine, or a name on the hub."""
    name, keys = source.recipe.workload.tokenizer, ("workload", "tokenizer")
    if name is None:
        return None
    path, name = source.path(name, keys), fill(name, source.variables, {}, keys)
    if os.path.exists(path):  # noqa: PTH110
        return path
    if name.startswith((".", "~", "/")) or name.endswith(".json"):
        fix = "Name a tokenizer.json or its folder; a relative path starts at the recipe's folder."
        raise SettingError(keys, f"{path} does not exist", fix)
    return name


def _locate(source: RecipeFile, read_before: str | None) -> tuple[Path | Fetched | str, str]:
    """Return where the data lies, and its address for the receipt."""
    workload = source.recipe.workload
    setting = "tasks" if workload.tasks else "traces"
    name, keys = workload.source, ("workload", setting)
    if name.startswith("builtin:"):
        return name, name
    path = source.path(name, keys)
    if os.path.exists(path):  # noqa: PTH110
        return path, name  # even if it is called after a published data set
    address_of, fetch = (
        (hub_address, fetch_tasks) if workload.tasks else (traces_address, fetch_traces)
    )
    if address := address_of(fill(name, source.variables, {}, keys)):
        if read_before and read_before.startswith(HUB_PREFIX):
            address = read_before
        fetched = fetch(address)
        return fetched, fetched.address
    if "://" in name:
        fix = "Write hf://datasets/OWNER/NAME, or download them and name the file or folder."
        raise SettingError(keys, f"{setting} are read from disk or the Hugging Face Hub only", fix)
    fix = f"Name a file or folder of {setting}; a relative path starts at the recipe's folder."
    raise SettingError(keys, f"{path} does not exist", fix)
