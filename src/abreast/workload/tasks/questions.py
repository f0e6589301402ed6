"""Graded tasks as a run's workload."""

import functools
from dataclasses import dataclass

from abreast.recipe.model import Recipe
from abreast.records import Dataset, RoundKey
from abreast.workload.echoes import without_generated_text
from abreast.workload.protocol import Share
from abreast.workload.tasks.model import Task, TaskSet
from abreast.workload.tasks.quotes import Quotes
from abreast.workload.text import Vocabulary


@dataclass(frozen=True)
class TaskShare(Share):
    """A share of a round of tasks."""

    tasks: list[Task]  # all of the round's


@dataclass
class Questions:
    """A set of tasks, of which each round asks a part."""

    tasks: TaskSet
    _address: str
    _recipe: Recipe
    vocabulary: Vocabulary

    def describe(self) -> Dataset:
        """Return what the receipt says about the tasks."""
        return Dataset(
            source=self._address,
            sha256=self.tasks.sha256,
            traces=len(self.tasks.tasks),
            tasks=self.tasks.ids_by_subject(),
            notes=self.tasks.notes,
        )

    def share(self, key: RoundKey, salt: str, worker: int = 0, workers: int = 1) -> TaskShare:
        """Return one worker's lanes of a round."""
        recipe, lanes = self._recipe, range(worker, key.concurrency, workers)
        settings = recipe.workload, recipe.load, recipe.seed
        tasks = self.tasks.of_round(key.round, recipe.load.rounds)
        return TaskShare(key, lanes, *settings, self.vocabulary, salt, tasks)

    def requests_in(self, key: RoundKey) -> float:
        """Return an arm's rollouts in a round."""
        return len(self.share(key, "").tasks) * self._recipe.workload.repeats

    def without_prompts(self, text: str) -> str:
        """Take out of a server's words whatever they echo of a question, or of a probe."""
        return without_generated_text(self._quotes.without(text))

    @functools.cached_property
    def _quotes(self) -> Quotes:
        return Quotes(task.prompt for task in self.tasks.tasks)
