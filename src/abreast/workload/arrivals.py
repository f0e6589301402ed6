"""An open loop: each session has a lane of its own, and starts at a time that the seed gives."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abreast.recipe.model import Load
from abreast.workload.schedule import Draw, Schedule, uniform


class Entry(NamedTuple):
    """Where a session that is under way as a round begins goes on."""

    trace: int
    turn: int
    within_s: float  # of the round's start


def arrival_s(seed: int, round_: int, lane: int, span_s: float) -> float:
    """Return when a lane starts. Such times are a Poisson process whose count is known."""
    return span_s * uniform(seed, "arrival", round_, lane)


class Arrivals(Schedule):
    """A round's first lanes are the sessions that are under way, and the others are new.

    For each session that starts in a second, `under_way_s` of them are under way. They take their
    `entries` in turn.
    """

    def __init__(
        self,
        load: Load,
        seed: int,
        trace_count: int,
        under_way_s: float = 0.0,
        entries: Sequence[Entry] = (),
    ) -> None:
        super().__init__(load, seed, trace_count)
        self._under_way_s, self._midway = under_way_s, entries

    def lanes(self, concurrency: int, round_: int) -> int:
        """Return how many sessions a round has."""
        return sum(map(len, self._numbers(concurrency, round_)))

    def draws(self, concurrency: int, round_: int, lane: int) -> Iterator[Draw]:
        """Yield a lane's only session."""
        under_way, new = self._numbers(concurrency, round_)
        if lane < len(under_way):
            entry = self._entry(under_way[lane])
            yield Draw(lane, entry.trace, entry=entry.turn)
        else:
            yield Draw(lane, self._shuffled[new[lane - len(under_way)] % len(self._shuffled)])

    def stagger_s(self, concurrency: int, round_: int, lane: int) -> float:
        """Return when a lane's first request is due."""
        under_way, new = self._numbers(concurrency, round_)
        if lane < len(under_way):
            span_s = self._entry(under_way[lane]).within_s
        else:
            span_s = self._load.round_s or len(new) / self._rate(concurrency)
        return arrival_s(self._seed, round_, lane, span_s)

    def _rate(self, concurrency: int) -> float:
        return self._load.level(concurrency).rate or 0.0

    def _entry(self, number: int) -> Entry:
        return self._midway[number % len(self._midway)]

    def _numbers(self, concurrency: int, round_: int) -> tuple[range, range]:
        """Number both kinds of session through all rounds, so that no fraction of one is lost."""

        def share(mean: float) -> range:
            return range(math.floor(mean * round_ + 0.5), math.floor(mean * (round_ + 1) + 0.5))

        load, rate = self._load, self._rate(concurrency)
        return share(rate * self._under_way_s), share(load.sessions or rate * (load.round_s or 0))
