"""A question, the task that is made of it, its grade, and the set of tasks that a run asks."""

import string
from typing import NamedTuple

from msgspec import Struct

LETTERS = string.ascii_uppercase  # of the options


class Question(NamedTuple):
    """What a row says, whatever file it came from."""

    text: str
    options: tuple[str, ...]  # none for an exact answer
    answer: str  # a capital letter, or the exact answer
    subject: str


class Task(Struct, frozen=True, kw_only=True):
    """One question. Without `options`, its answer has to be given exactly."""

    id: str  # unique, the same in any container, and safe to publish
    subject: str
    question: str
    options: tuple[str, ...] = ()  # lettered from A
    answer: str  # a letter, or the exact answer
    prompt: str  # the one user message that is sent

    @property
    def grader(self) -> str:
        """The name of the grader of its replies."""
        return "choice" if self.options else "exact"


class Grade(NamedTuple):
    """What a reply answered, if anything, and its reward."""

    answer: str | None
    reward: float


class TaskSet(Struct, frozen=True, kw_only=True):
    """The tasks that were sampled, in the order in which they are asked."""

    tasks: list[Task]
    sha256: str  # of all usable questions, before `subjects` and `limit`
    notes: list[str]  # on the rows that were left out
    left_out: dict[str, int] = {}  # those rows, by reason

    def of_round(self, round_: int, rounds: int) -> list[Task]:
        """Return a round's share of the tasks."""
        return self.tasks[round_::rounds]

    def ids_by_subject(self) -> dict[str, list[str]]:
        """Return the ids under each subject, both sorted."""
        found: dict[str, list[str]] = {}
        for task in sorted(self.tasks, key=lambda task: (task.subject, task.id)):
            found.setdefault(task.subject, []).append(task.id)
        return found
