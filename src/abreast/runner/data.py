"""Find and open the traces or tasks, and the tokenizer, that a recipe names."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from abreast.files.hub import Fetched
from abreast.files.hub_address import HUB_PREFIX
from abreast.recipe.load import RecipeFile
from abreast.recipe.placeholders import fill
from abreast.recipe.places import SettingError
from abreast.workload.tasks.loading import open_tasks
from abreast.workload.tasks.questions import Questions
from abreast.workload.tasks.sources import fetch_tasks, hub_address
from abreast.workload.text import load_vocabulary
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.published import fetch_traces, traces_address
from abreast.workload.traces.replay import Replay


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
