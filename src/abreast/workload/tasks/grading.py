"""Grade a reply."""

from typing import NamedTuple

from abreast.workload.tasks.model import Task


class Grade(NamedTuple):
    """What a reply answered, if anything, and its reward."""

    answer: str | None
    reward: float


def grade(task: Task, reply: str) -> Grade:
    """Return the grade of a reply's text."""
    raise NotImplementedError
