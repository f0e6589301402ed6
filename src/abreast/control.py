"""How a running engine reports to its caller, and how either side stops it."""

import asyncio
from collections.abc import Iterable
from decimal import Decimal
from typing import Protocol

from abreast.errors import AbreastError
from abreast.records import Adaptation, ArmRound, DropOut, Machine, Record, RoundKey


class Observer(Protocol):
    """Receives everything that a run produces. Servers' text arrives unredacted."""

    def activity(self, words: str) -> None:
        """Hear what the engine is about to do."""

    def record(self, record: Record) -> None:
        """Take the record of a request that has ended."""

    def round_finished(self, key: RoundKey, arms: list[ArmRound]) -> None:
        """Learn that all arms have played a round and all its records were given."""

    def precision_reached(self, key: RoundKey) -> None:
        """Learn that a finished round is its rung's last, since it gave the precision asked for."""

    def round_voided(self, key: RoundKey, reason: str, salt: str) -> None:
        """Learn that a round's records do not count, and that the run goes on with a new salt."""

    def dropped_out(self, dropout: DropOut) -> None:
        """Learn that an arm plays no more, and that the others go on."""

    def adapted(self, adaptation: Adaptation) -> None:
        """Learn how requests are written from now on, in a resumed run too."""

    def worker_joined(self, worker: int, node: int | None, machine: Machine) -> None:
        """Learn of a worker that has started, perhaps in the place of a lost one."""

    def log(self, service: str, line: str) -> None:
        """Take a line of a service's output."""

    def snapshot(self, name: str, key: RoundKey, text: str) -> None:
        """Take what a stats or metrics URL answered."""

    def artifact(self, key: RoundKey, arm: str, name: str, lines: Iterable[str]) -> None:
        """Take a file that an outside tool read or wrote for an arm's share of a round."""

    def remark(self, words: str) -> None:
        """Take a sentence that a reader of the report should see."""

    def committed(self, tokens: int, usd: Decimal) -> None:
        """Learn how much of the budget is spent or reserved. Called before each request."""


class Stop:
    """A request to send nothing more. The first reason stands."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.error: AbreastError | None = None
        self.by_budget = False
        self._event = asyncio.Event()
        self._branches: list[Stop] = []

    def branch(self) -> "Stop":
        """Return a stop for one part of the run. It follows this one, and not the other way."""
        self._branches.append(branch := Stop())
        if self.reason is not None:
            branch.request(self.reason)
        return branch

    def request(self, reason: str | AbreastError, *, by_budget: bool = False) -> None:
        """Stop the run. An error is kept, to be raised once the evidence is saved."""
        if self.reason is None:
            self.reason, self.by_budget = str(reason), by_budget
            self.error = reason if isinstance(reason, AbreastError) else None
            self._event.set()
            for branch in self._branches:
                branch.request(self.reason)

    async def wait(self) -> None:
        """Return once a stop is requested."""
        await self._event.wait()
