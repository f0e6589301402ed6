"""Graders give a reply its reward. A new one is a file here and a row in `GRADERS`."""

from collections.abc import Callable

from abreast.workload.tasks.graders import boxed
from abreast.workload.tasks.model import Grade, Task

Grader = Callable[[Task, str], Grade]

GRADERS: dict[str, Grader] = {
    "choice": boxed.grade_choice,
    "exact": boxed.grade_exact,
}


def grade(task: Task, reply: str) -> Grade:
    """Return the grade of a reply's text."""
    return GRADERS[task.grader](task, reply)
