"""The load at a rung, and how it is written for people."""

from typing import Any, NamedTuple


class Level(NamedTuple):
    """So many sessions at once or, in an open loop, so many started each second.

    With a `rate`, the `concurrency` only numbers the rung, from 1 for the lowest rate.
    """

    concurrency: int
    rate: float | None = None

    def __str__(self) -> str:
        return f"{self.rate:.12g}/s" if self.rate else str(self.concurrency)

    @property
    def setting(self) -> str:
        """The name in a recipe of what sets it."""
        return "rate" if self.rate else "concurrency"

    @property
    def words(self) -> str:
        """As in running text: `concurrency 4` or `rate 0.5/s`."""
        return f"{self.setting} {self}"

    @property
    def tag(self) -> str:
        """As after an arm's name: `×4` or `0.5/s`."""
        return str(self) if self.rate else f"×{self}"

    @property
    def column(self) -> str:
        """The heading of a column of levels."""
        return "rate" if self.rate else "conc"


def level_of(subject: Any) -> Level:
    """Return the load that a part of a summary, a plan or a diff is about."""
    return Level(subject.concurrency, subject.rate)
