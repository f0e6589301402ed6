"""Who plays what, and in which order. All of it follows from seed, round and lane, never timing."""

import hashlib
import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
    requests: int | None = None  # how many of its turns to measure, if not all the rest


class Schedule:
    """Deals traces to lanes from one seeded shuffle, without replacement until they run out.

    Where lanes enter "anywhere", they take their first trace and turn from their rung's `entries`.
    A round of so many `requests` needs `paces_s`: by trace, the time from each turn to the next.
    """

    def __init__(
        self,
        load: Load,
        seed: int,
        trace_count: int,
        entries: Mapping[int, Sequence[tuple[int, int]]] = {},
        paces_s: Sequence[Sequence[float]] = (),
    ) -> None:
        self._load, self._seed, self._entries, self._paces_s = load, seed, entries, paces_s
        self._quotas: dict[tuple[int, int], Counter[int]] = {}
        self._shuffled = sorted(range(trace_count), key=lambda trace: uniform(seed, "trace", trace))

    def lanes(self, concurrency: int, round_: int) -> int:
        """Return how many lanes a round has."""
        return concurrency

    def draws(self, concurrency: int, round_: int, lane: int) -> Iterator[Draw]:
        """Yield a lane's sessions in order. In a timed run they never end."""
        draws = self._uncounted(concurrency, round_, lane)
        if self._load.requests is None:
            yield from draws
            return
        left = self._quotas_of(concurrency, round_)[lane]
        while left:
            draw = next(draws)
            requests = min(left, len(self._measured_paces_s(draw, lane)))
            yield draw._replace(requests=requests)
            left -= requests

    def _quotas_of(self, concurrency: int, round_: int) -> Counter[int]:
        """Share a round's requests among its lanes: the first that would be sent, at their paces.

        With equal shares, the lanes with short replies would end early and so lower the load.
        """

        def sends(lane: int) -> Iterator[tuple[float, int]]:
            draws = self._uncounted(concurrency, round_, lane)
            paces_s = (pace for draw in draws for pace in self._measured_paces_s(draw, lane))
            return zip(itertools.accumulate(paces_s, initial=0.0), itertools.repeat(lane))

        if (key := (concurrency, round_)) not in self._quotas:
            first = itertools.islice(
                heapq.merge(*map(sends, range(concurrency))), self._load.requests
            )
            self._quotas[key] = Counter(lane for _, lane in first)
        return self._quotas[key]

    def _measured_paces_s(self, draw: Draw, lane: int) -> Sequence[float]:
        paces_s, warmup = self._paces_s[draw.trace], self._load.warmup_requests
        return paces_s[min(draw.entry + warmup * (draw.number == lane), len(paces_s) - 1) :]

    def _uncounted(self, concurrency: int, round_: int, lane: int) -> Iterator[Draw]:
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
                # A search also plays loads between those that have entries.
                entries = self._entries[min(n for n in self._entries if n >= concurrency)]
                trace, turn = entries[(round_ * concurrency + lane) % len(entries)]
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
