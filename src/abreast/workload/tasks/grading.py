"""Grade a reply with its task's grader."""

from abreast.workload.tasks.graders import GRADERS
from abreast.workload.tasks.model import Grade, Task


def grade(task: Task, reply: str) -> Grade:
    """Return the grade of a reply's text."""
    return GRADERS[task.grader](task, reply)
