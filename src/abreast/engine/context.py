"""What every engine is given, and the one thing that it must do."""

import functools
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from abreast.control import Observer, Stop
from abreast.engine.sender import Sender
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import fill
from abreast.recipe.places import SettingError
from abreast.records import ArmRound, RoundKey
from abreast.workload.schedule import Schedule
from abreast.workload.tasks.model import Task, TaskSet
from abreast.workload.text import Vocabulary
from abreast.workload.traces.corpus import Corpus
from abreast.workload.traces.session import Session

# Play one arm's share of a round, give its records to the observer, and report on it.
Play = Callable[[RoundKey, Sender], Awaitable[ArmRound]]


@dataclass(frozen=True)
class Share:
    """The lanes of a round that one process plays, and all that they need but their sessions."""

    recipe: Recipe
    vocabulary: Vocabulary
    run_salt: str
    key: RoundKey
    lanes: range
    schedule: Schedule | None  # for traces
    tasks: list[Task]  # all of the round's

    def salt(self, arm: str, session: str) -> str:
        """Return the salt that keeps this session's cache apart from every other."""
        return _salt(self.vocabulary, self.run_salt, *self.key, arm, session)


@dataclass(frozen=True)
class Material:
    """What a run's requests are made from."""

    recipe: Recipe
    work: Corpus | TaskSet
    location: Path | str  # of the data on this machine, or its built-in name
    vocabulary: Vocabulary
    run_salt: str

    @functools.cached_property
    def dealing(self) -> dict[str, tuple[Corpus, Schedule]]:
        """For each model, the traces that fit its context, and the order in which they play."""
        assert isinstance(self.work, Corpus)
        recipe = self.recipe
        fitting = {model.name: self.work.within(model.max_context) for model in recipe.models}
        return {
            name: (corpus, Schedule(recipe.load, recipe.seed, len(corpus.traces)))
            for name, corpus in fitting.items()
        }

    def salt(self, key: RoundKey, arm: str, session: str) -> str:
        """Return the salt that keeps this session's cache apart from every other."""
        return _salt(self.vocabulary, self.run_salt, *key, arm, session)

    def session(self, model: str, trace: int) -> Session:
        """Return the plan of a trace that the model's schedule has dealt."""
        return self.dealing[model][0].session(trace)

    def share(self, key: RoundKey, worker: int = 0, workers: int = 1) -> Share:
        """Return one worker's part of a round, which is the same for every arm."""
        schedule, tasks = None, []
        if isinstance(self.work, TaskSet):
            tasks = self.work.of_round(key.round, self.recipe.load.rounds)
        else:
            schedule = self.dealing[key.model][1]
        lanes = range(worker, key.concurrency, workers)
        return Share(self.recipe, self.vocabulary, self.run_salt, key, lanes, schedule, tasks)


def _salt(vocabulary: Vocabulary, *identity: object) -> str:
    return vocabulary.salt(repr(identity))


@dataclass(frozen=True)
class RunContext:
    """A run that is under way."""

    source: RecipeFile
    material: Material
    variables: Mapping[str, str] = field(repr=False)
    observer: Observer
    stop: Stop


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
