"""What a grader is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from abreast.records import ToolCall
from abreast.workload.tasks.model import Grade, Question, Task


class Attempt(NamedTuple):
    """All that a grader learns of a reply: neither its thinking, nor its arm or model."""

    text: str
    calls: Sequence[ToolCall] = ()

    @property
    def whole(self) -> str:
        """The text, and then each call on a line of its own."""
        return "\n".join([self.text, *map(str, self.calls)]).strip()

    def earns(self, reward: float) -> Grade:
        """Return the grade of a reply that is its own answer, unless it is empty."""
        return Grade(self.whole or None, float(reward))


class UngradedError(Exception):
    """The grader failed, so the reward is unknown. The words are stored: they quote no reply."""


class Means(Protocol):
    """What a grader may use outside this process. Each raises `UngradedError` if it fails."""

    async def ask_judge(self, instructions: str, case: str, schema: dict[str, Any]) -> str:
        """Return the judge's reply, which should fit a JSON Schema. It is budgeted and untimed."""

    async def run_checker(self, stdin: bytes) -> str:
        """Return the last line that the recipe's program prints."""

    async def isolated(self, function: Callable[..., bool], cpu_s: float, *texts: str) -> bool:
        """Call a module's function that may never return, in a process with a time limit."""

    @property
    def rubric(self) -> str:
        """The recipe's rubric, if it has one."""


class Grader(NamedTuple):
    """One way to reward a reply. It sets one of `at_once` and `later`."""

    # For work that is quick whatever the reply, since other requests are being timed.
    at_once: Callable[[Task, Attempt], Grade] | None = None
    # For all other work, which waits until every arm has played the round.
    later: Callable[[Task, Attempt, Means], Awaitable[Grade]] | None = None
    # Raises `InputError` for a question on which no reply could score.
    check: Callable[[Question], None] = lambda _: None
    # Whether a reward may rest on what a reply leaves out, which a cut one cannot show.
    rests_on_absence: Callable[[Task], bool] = lambda _: False
    reads_box: bool = False  # so the prompt must ask for one
    needs_answer: bool = True
