"""Graders give a reply its reward. A new one is a file here and a row in `GRADERS`."""

from typing import get_args

from abreast.errors import InputError, suggest
from abreast.recipe.model import GraderName
from abreast.workload.tasks.graders import boxed
from abreast.workload.tasks.model import Grade, Task

NAMES = get_args(GraderName)


def grader_of(named: str | None, answer: str, *, has_options: bool, place: str) -> str:
    """Return the name of a row's grader, or refuse a row on which no reply could score.

    `named` is the row's `grader` cell, or else the recipe's setting.
    """
    name = (named or "").strip().lower() or ("choice" if has_options else "exact")
    if name not in NAMES:
        raise InputError(f"`{name[:40]}` is no grader", place=place, fix=suggest(name, NAMES))
    return name


def reads_box(name: str) -> bool:
    """Tell whether a grader reads a box, which the prompt must then ask for."""
    return name in ("choice", "exact", "math")


def needs_answer(name: str) -> bool:
    """Tell whether a grader's rows need an answer."""
    return name not in ("judge", "command")


def grade(task: Task, reply: str) -> Grade:
    """Return the grade of a reply's text."""
    return (boxed.grade_choice if task.options else boxed.grade_exact)(task, reply)
