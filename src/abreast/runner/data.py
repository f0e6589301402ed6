"""Find and open the traces or tasks that a recipe names."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from abreast.files.hub import fetch_traces
from abreast.files.hub_address import HUB_PREFIX
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import fill
from abreast.recipe.places import SettingError
from abreast.records import Dataset
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.tasks.model import TaskSet
from abreast.workload.tasks.sources import fetch_tasks, hub_address
from abreast.workload.traces.corpus import Corpus, open_corpus
from abreast.workload.traces.published import traces_address


@contextlib.contextmanager
def open_data(
    source: RecipeFile, recipe: Recipe, read_before: str | None = None
) -> Iterator[tuple[Corpus | TaskSet, Path | str, Dataset]]:
    """Yield the data, where it lies on this machine, and what the receipt says about it.

    `read_before` is the address in the receipt of an earlier run of this recipe. Its commit is
    read again, wherever the recipe's branch has moved since.
    """
    workload = recipe.workload
    location, address = _locate(source, read_before)
    if workload.tasks:
        tasks = open_tasks(location, workload, recipe.seed)
        dataset = Dataset(
            source=address,
            sha256=tasks.sha256,
            traces=len(tasks.tasks),
            tasks=tasks.ids_by_subject(),
            notes=tasks.notes,
        )
        yield tasks, location, dataset
        return
    with open_corpus(
        location,
        scale=workload.scale,
        max_context=workload.max_context,
        subagent_time=workload.subagent_time,
    ) as corpus:
        dataset = Dataset(
            source=address,
            sha256=corpus.sha256,
            traces=len(corpus.traces),
            left_out=[trace.id for trace in corpus.left_out],
            notes=[*corpus.notes, *_left_out_by_model(recipe, corpus)],
        )
        yield corpus, location, dataset


def _locate(source: RecipeFile, read_before: str | None) -> tuple[Path | str, str]:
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
        return fetched.path, fetched.address
    if "://" in name:
        fix = "Write hf://datasets/OWNER/NAME, or download them and name the file or folder."
        raise SettingError(keys, f"{setting} are read from disk or the Hugging Face Hub only", fix)
    fix = f"Name a file or folder of {setting}; a relative path starts at the recipe's folder."
    raise SettingError(keys, f"{path} does not exist", fix)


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
