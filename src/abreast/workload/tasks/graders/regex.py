"""`regex`: a pattern, searched for in the reply."""

import re

from abreast.errors import InputError
from abreast.workload.tasks.graders.seam import Attempt, Grader, Means
from abreast.workload.tasks.model import Grade, Question, Task

MOST_CPU_S = 1.0  # some patterns backtrack for years
_END_OR_NEGATION = re.compile(r"(?<!\\)\$|\\[Zz]|\(\?!")


async def grade(task: Task, attempt: Attempt, means: Means) -> Grade:
    """Reward a reply in which a pattern is found. An empty one would meet every "must not say"."""
    if not attempt.whole:
        return attempt.earns(0)
    patterns = task.answer, *task.other_answers
    return attempt.earns(await means.isolated(is_found, MOST_CPU_S, attempt.whole, *patterns))


def is_found(reply: str, *patterns: str) -> bool:
    """Search for each pattern."""
    return any(re.search(pattern, reply) for pattern in patterns)


def _check(question: Question) -> None:
    for pattern in (question.answer, *question.other_answers):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            fix = "Write it in Python's syntax, or use the grader `contains` for plain text."
            raise InputError(f"the answer is no regular expression: {error}", fix=fix) from None
        if "\b" in pattern:
            problem = r"the pattern holds a backspace, which is how JSON reads \b"
            raise InputError(problem, fix=r"Write \\b.")


def _rests_on_absence(task: Task) -> bool:
    return any(map(_END_OR_NEGATION.search, (task.answer, *task.other_answers)))


GRADER = Grader(later=grade, check=_check, rests_on_absence=_rests_on_absence)
