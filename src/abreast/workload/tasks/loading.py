"""Open a set of tasks."""

from pathlib import Path

from abreast.recipe.model import Workload
from abreast.workload.tasks.model import TaskSet


def open_tasks(source: Path | str, workload: Workload, seed: int) -> TaskSet:
    """Read, check and sample the tasks of a file, a folder or `builtin:routing`."""
    raise NotImplementedError
