"""Load and check everything that a recipe names, before anything is sent or written."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from abreast.analysis.gates import check_gate_metrics
from abreast.analysis.plan import Plan, make_plan
from abreast.api.providers import Provider, load_provider
from abreast.evidence.catalog import quote_for
from abreast.evidence.prices import FROM_CATALOG, FROM_PROVIDER, FROM_RECIPE, Quote
from abreast.recipe.classes import lowered
from abreast.recipe.digest import recipe_digest
from abreast.recipe.expansion import Expansion, expanded
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe, RunClass
from abreast.recipe.placeholders import fill
from abreast.recipe.places import SettingError
from abreast.recipe.routes import routes_of
from abreast.recipe.rules import check_rules
from abreast.workload.corpus import Corpus, open_corpus
from abreast.workload.text import Vocabulary, load_vocabulary


@dataclass(frozen=True)
class Prepared:
    """A recipe with its data loaded and its pins checked."""

    source: RecipeFile
    recipe: Recipe  # in the class that it runs in
    corpus: Corpus
    vocabulary: Vocabulary
    quotes: list[Quote]
    digest: str
    provider: Provider | None
    expansion: Expansion | None
    notes: list[str]  # on what is not replayed as written

    def plan(self) -> Plan:
        """Preview the run."""
        notes = [*self.notes, *(self.expansion.notes if self.expansion else ())]
        return make_plan(self.recipe, self.digest, self.corpus, self.quotes, notes)


@contextlib.contextmanager
def prepared(
    source: RecipeFile, run_class: RunClass | None, earlier: Expansion | None = None
) -> Iterator[Prepared]:
    """Keep a recipe's data open inside the block, and give its mistakes their file and line.

    A run that is resumed or reproduced keeps the catalog of its `earlier` expansion.
    """
    recipe = lowered(source.recipe, run_class)
    workload = recipe.workload
    with source.locating_errors():
        check_gate_metrics(recipe)
        expansion = None
        if provider := load_provider(recipe.provider, source.variables):
            expansion = provider.expand(recipe, earlier.catalog if earlier else None)
            check_rules(recipe := expanded(recipe, expansion))
        quotes = _quotes(recipe, expansion)
        with open_corpus(
            _traces(source),
            scale=workload.scale,
            max_context=workload.max_context,
            subagent_time=workload.subagent_time,
        ) as corpus:
            _check_pin("sha256", workload.sha256, corpus.sha256, "traces")
            if recipe.run_class == "canonical" and workload.sha256 is None:
                problem = "a canonical recipe must pin its traces"
                raise SettingError(("workload",), problem, f'Add sha256 = "{corpus.sha256}".')
            vocabulary = load_vocabulary(_tokenizer(source))
            found = vocabulary.tokenizer_sha256
            _check_pin("tokenizer_sha256", workload.tokenizer_sha256, found, "tokenizer")
            digest = recipe_digest(recipe, corpus.sha256, found)
            notes = [*corpus.notes, *_left_out_by_model(recipe, corpus)]
            yield Prepared(
                source, recipe, corpus, vocabulary, quotes, digest, provider, expansion, notes
            )


def _traces(source: RecipeFile) -> Path | str:
    traces, keys = source.recipe.workload.traces, ("workload", "traces")
    if traces.startswith("builtin:"):
        return traces
    if "://" in traces:
        fix = "Download them, and name the file or folder."
        raise SettingError(keys, "this version reads traces from disk only", fix)
    path = source.path(traces, keys)
    if not _exists(path):
        fix = "Name a file or folder of traces; a relative path starts at the recipe's folder."
        raise SettingError(keys, f"{path} does not exist", fix)
    return path


def _tokenizer(source: RecipeFile) -> Path | str | None:
    name = source.recipe.workload.tokenizer
    if name is None:
        return None
    path = source.path(name, ("workload", "tokenizer"))
    name = fill(name, source.variables, {}, ("workload", "tokenizer"))
    is_local = _exists(path) or name.startswith((".", "~", "/")) or name.endswith(".json")
    if is_local and not _exists(path):
        fix = "Name a tokenizer.json or its folder; a relative path starts at the recipe's folder."
        raise SettingError(("workload", "tokenizer"), f"{path} does not exist", fix)
    return path if is_local else name


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def _check_pin(setting: str, pinned: str | None, found: str | None, what: str) -> None:
    if pinned is not None and pinned != found:
        raise SettingError(
            ("workload", setting),
            f"the pin does not match the {what}, whose digest is {found or 'absent'}",
            f"Restore the {what} that it was written for, or update the pin.",
        )


def _left_out_by_model(recipe: Recipe, corpus: Corpus) -> Iterator[str]:
    for model in recipe.models:
        fitting = len(corpus.within(model.max_context).traces)
        limit = f"the context of `{model.name}`, {model.max_context} tokens"
        if not fitting:
            smallest = min(trace.peak_context for trace in corpus.traces)
            fix = f"The smallest needs {smallest:,}: raise `scale`, or leave the model out."
            raise SettingError(("models",), f"no trace fits {limit}", fix)
        if left_out := len(corpus.traces) - fitting:
            yield f"{left_out:,} of {len(corpus.traces):,} traces are over {limit}, and left out."


def _quotes(recipe: Recipe, expansion: Expansion | None) -> list[Quote]:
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
