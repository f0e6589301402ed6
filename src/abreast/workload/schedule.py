"""Who plays what, and in which order. All of it follows from seed, round and lane, never timing."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from abreast.recipe.model import Load

T = TypeVar("T")

_STAGGER_PER_LANE_S, _MOST_STAGGER_S = 0.05, 1.0


class Draw(NamedTuple):
    """One session of a round."""

    number: int  # unique in its round
    trace: int  # an index into the corpus
    start_ratio: float = 0.0
    entry: int = 0  # the turn to start at, in place of a share of the time


class Schedule:
    """Deals traces to lanes from one seeded shuffle, without replacement until they run out.

    Where lanes enter "anywhere", they take their first trace and turn from `entries`, in order.
    """

    def __init__(
        self, load: Load, seed: int, trace_count: int, entries: Sequence[tuple[int, int]] = ()
    ) -> None:
        self._load, self._seed, self._entries = load, seed, entries
        self._shuffled = sorted(range(trace_count), key=lambda trace: uniform(seed, "trace", trace))

    def draws(self, concurrency: int, round_: int, lane: int) -> Iterator[Draw]:
        """Yield a lane's sessions in order. In a timed run they never end."""
        load, count = self._load, len(self._shuffled)
        # Each round starts in its own part of the shuffle, so that rounds see different traces.
        first = round_ * (load.sessions or max(concurrency, count // load.rounds))
        for number in itertools.count(lane, concurrency):
            if load.sessions is not None and number >= load.sessions:
                return
            trace = self._shuffled[(first + number) % count]
            if number != lane:
                yield Draw(number, trace)
            elif load.start_ratio == "anywhere":
                trace, turn = self._entries[(round_ * concurrency + lane) % len(self._entries)]
                yield Draw(number, trace, entry=turn)
            else:
                low, high = load.start_ratio
                ratio = low + (high - low) * uniform(self._seed, "start", round_, lane)
                yield Draw(number, trace, ratio)

    def stagger_s(self, concurrency: int, round_: int, lane: int) -> float:
        """Return how late a lane starts, so that lanes do not all send at one instant."""
        span = min(_MOST_STAGGER_S, _STAGGER_PER_LANE_S * (concurrency - 1))
        if self._load.round_s is not None:
            span = min(span, self._load.round_s / 10)
        return span * uniform(self._seed, "stagger", round_, lane)


def uniform(*key: object) -> float:
    """Return a number from 0 up to 1 that follows from the key alone."""
    # A hash, because `random` may draw differently in another version of Python.
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=6).digest()) / 2**48


def counterbalanced(arms: Sequence[T], round_: int) -> list[T]:
    """Return a round's order of arms: AB, BA, ... or ABC, CBA, BCA, ACB, ...

    Each odd round mirrors the one before it, which cancels steady drift for every pair of arms.
    """
    shift = round_ // 2 % len(arms) if len(arms) > 2 else 0
    order = [*arms[shift:], *arms[:shift]]
    return order[::-1] if round_ % 2 else order
