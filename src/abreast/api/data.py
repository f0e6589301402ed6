"""Find and open the traces or tasks that a recipe names."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from abreast.evidence.receipt import Dataset
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.places import SettingError
from abreast.workload.corpus import Corpus, open_corpus
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.tasks.model import TaskSet


@contextlib.contextmanager
def open_data(
    source: RecipeFile, recipe: Recipe
) -> Iterator[tuple[Corpus | TaskSet, Path | str, Dataset]]:
    """Yield the data, where it lies on this machine, and what the receipt says about it."""
    workload = recipe.workload
    location, address = _locate(source, "tasks" if workload.tasks else "traces")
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


def _locate(source: RecipeFile, setting: str) -> tuple[Path | str, str]:
    """Return where the data lies, and its address for the receipt."""
    address, keys = source.recipe.workload.source, ("workload", setting)
    if address.startswith("builtin:"):
        return address, address
    if "://" in address:
        fix = "Download them, and name the file or folder."
        raise SettingError(keys, f"this version reads {setting} from disk only", fix)
    path = source.path(address, keys)
    if not os.path.exists(path):  # noqa: PTH110
        fix = f"Name a file or folder of {setting}; a relative path starts at the recipe's folder."
        raise SettingError(keys, f"{path} does not exist", fix)
    return path, address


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
