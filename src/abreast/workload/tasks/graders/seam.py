"""What a grader is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from abreast.records import ToolCall
from abreast.workload.tasks.model import Grade, Task


class Attempt(NamedTuple):
    """All that a grader learns of a reply: neither its thinking, nor its arm or model."""

    text: str
    calls: Sequence[ToolCall] = ()


class UngradedError(Exception):
    """The grader failed, so the reward is unknown. The words are stored: they quote no reply."""


class Means(Protocol):
    """What a grader may use outside this process. Each raises `UngradedError` if it fails."""

    @property
    def rubric(self) -> str | None:
        """The recipe's rubric."""

    async def ask_judge(self, instructions: str, case: str) -> str:
        """Return the judge's reply. It is paid from the budget, and untimed."""

    async def run_checker(self, stdin: bytes) -> str:
        """Return what the recipe's program prints."""

    async def isolated(self, function: Callable[[str, str], bool | None], *of: str) -> bool | None:
        """Call a function that may never return, in a process that can be ended."""


class Grader(NamedTuple):
    """One way to reward a reply."""

    grade: Callable[[Task, Attempt, Means], Awaitable[Grade]]
    # Given a row's answer when the file is read. It raises a ValueError if no reply could score.
    check: Callable[[str], object] = str
    boxed: bool = False  # it reads a \boxed{}, so the default prompt asks for one
    needs_answer: bool = True
    grades_cut: bool = True  # it can tell whether a reply that was cut had answered by then
