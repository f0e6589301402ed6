"""`math`: a box whose value is the key's, according to Math-Verify."""

import contextlib
import functools
from importlib.util import find_spec
from math import log10
from typing import Any

from abreast.errors import InputError
from abreast.workload.tasks.graders import exact
from abreast.workload.tasks.graders.seam import Attempt, Grader, Means
from abreast.workload.tasks.model import Grade, Question, Task

MOST_CPU_S = 10.0  # a tower of powers would take for ever


async def grade(task: Task, attempt: Attempt, means: Means) -> Grade:
    """Reward what `exact` rewards, and whatever else has the same value."""
    answer, reward = exact.grade(task, attempt)
    if answer and not reward:
        keys = task.answer, *task.other_answers
        reward = await means.isolated(is_equal, MOST_CPU_S, answer, *keys)
    return Grade(answer, float(reward))


def is_equal(answer: str, *keys: str) -> bool:
    """Compare an answer with each key."""
    from math_verify import LatexExtractionConfig, parse, verify

    # The library's own time limits would turn "could not tell" into "wrong".
    read = functools.partial(parse, extraction_config=[LatexExtractionConfig()], parsing_timeout=0)
    given, *wanted = (read(f"\\boxed{{{text.strip('$')}}}") for text in (answer, *keys))
    return any(verify(key, given, _decimals(key), timeout_seconds=0) for key in wanted)


def _decimals(key: list[Any]) -> int:
    """The library rounds to six decimals, which would make all very small numbers equal."""
    with contextlib.suppress(IndexError, TypeError, ValueError, OverflowError):
        return 6 + max(0, int(-log10(abs(float(key[0])))))
    return 6


def _check(_: Question) -> None:
    if not _is_installed():
        fix = "Install abreast with its `math` extra, abreast[math]."
        raise InputError("the grader `math` needs Math-Verify", fix=fix)


@functools.cache
def _is_installed() -> bool:
    return find_spec("math_verify") is not None


GRADER = Grader(later=grade, check=_check, reads_box=True)
