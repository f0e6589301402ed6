"""Graders give a reply its reward. A new one is a file here and a row in `GRADERS`."""

from collections.abc import Sequence

from abreast.errors import InputError
from abreast.records import ToolCall
from abreast.workload.tasks.graders import (
    choice,
    command,
    contains,
    exact,
    judge,
    math,
    regex,
    tool_call,
)
from abreast.workload.tasks.graders.seam import Attempt, Grader
from abreast.workload.tasks.graders.thinking import without_thinking
from abreast.workload.tasks.model import Grade, Question, Task

GRADERS: dict[str, Grader] = {
    "choice": choice.GRADER,
    "exact": exact.GRADER,
    "contains": contains.GRADER,
    "regex": regex.GRADER,
    "math": math.GRADER,
    "tool_call": tool_call.GRADER,
    "judge": judge.GRADER,
    "command": command.GRADER,
}


def check(question: Question) -> None:
    """Raise `InputError`, without a place, if no reply could score on a question."""
    grader = GRADERS[question.grader]
    if grader.needs_answer and not question.answer.strip():
        raise InputError(f"the grader `{question.grader}` needs an answer", fix="Give the row one.")
    grader.check(question)


def reads_box(name: str) -> bool:
    """Tell whether a grader reads a box, which the prompt must then ask for."""
    return GRADERS[name].reads_box


def needs_answer(name: str) -> bool:
    """Tell whether a grader's rows need an answer."""
    return GRADERS[name].needs_answer


def attempt_of(reply: str, calls: Sequence[ToolCall] = ()) -> Attempt:
    """Return what a grader is shown of a reply."""
    return Attempt(without_thinking(reply), tuple(calls))


def grade(task: Task, reply: str, calls: Sequence[ToolCall] = ()) -> Grade:
    """Return the grade of a reply to a task whose grader works `at_once`."""
    at_once = GRADERS[task.grader].at_once
    assert at_once is not None
    return at_once(task, attempt_of(reply, calls))
