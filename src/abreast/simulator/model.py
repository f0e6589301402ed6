"""A simulated model: it queues, prefills and decodes in real time, and knows no API."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice

from abreast.simulator.cache import MarkedCache, PrefixCache
from abreast.simulator.prompt import Prompt
from abreast.simulator.timing import Speed

CONTEXT_WINDOW_TOKENS = 2**20
CACHE_CAPACITY_TOKENS = 2**23

SPEEDS = {
    "sim-small": Speed(prefill_base_ms=6, prefill_ms_per_1k_tokens=1.5, decode_ms_per_token=1.5),
    "sim-large": Speed(prefill_base_ms=10, prefill_ms_per_1k_tokens=2.5, decode_ms_per_token=2.2),
}

FILLER = ("This ", "reply ", "is ", "simulated. ")


@dataclass(slots=True)
class Totals:
    """What a model has served since it started."""

    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Generation:
    """A prefilled request. Each of its tokens is yielded when it is due."""

    cached_tokens: int
    written_tokens: Mapping[str, int]  # to the cache, by the lifetime that a marker asked for
    tokens: AsyncIterator[str]


class Occupancy:
    """The number of requests that are in one context."""

    def __init__(self) -> None:
        self.count = 0

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Count one more request for the length of the block."""
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


class Model:
    """One model with its own slots, queue and prefix cache."""

    def __init__(self, speed: Speed, slots: int) -> None:
        self.totals = Totals()
        self.queued = Occupancy()
        self.running = Occupancy()
        self._prefilling = Occupancy()
        self._speed = speed
        self._slots = asyncio.Semaphore(slots)
        self._cache = PrefixCache(CACHE_CAPACITY_TOKENS)
        self._marked = MarkedCache()

    @asynccontextmanager
    async def generate(
        self, prompt: Prompt, output_tokens: int, words: Sequence[str] = FILLER
    ) -> AsyncIterator[Generation]:
        """Wait for a slot and prefill. The slot is held until the block ends or is cancelled."""
        async with self._slot():
            cached_tokens = self._cache.cached_tokens(prompt) or self._marked.cached_tokens(prompt)
            first_token_due = await self._prefill(prompt.tokens - cached_tokens)
            self._cache.store(prompt)
            written = self._marked.store(prompt, cached_tokens)
            self.totals.requests += 1
            self.totals.prompt_tokens += prompt.tokens
            self.totals.cached_tokens += cached_tokens
            reply = islice(cycle(words), output_tokens)
            yield Generation(cached_tokens, written, self._decode(reply, first_token_due))

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        with self.queued.entered():
            await self._slots.acquire()
        try:
            with self.running.entered():
                yield
        finally:
            self._slots.release()

    async def _prefill(self, uncached_tokens: int) -> float:
        with self._prefilling.entered():
            due = time.monotonic() + self._speed.prefill_s(uncached_tokens, self._prefilling.count)
            await _sleep_until(due)
        return due

    async def _decode(self, reply: Iterator[str], due: float) -> AsyncIterator[str]:
        # Deadlines build on each other, not on the clock, so late wake-ups do not add up.
        for token in reply:
            await _sleep_until(due)
            self.totals.completion_tokens += 1
            yield token
            due += self._speed.decode_step_s(self.running.count)


async def _sleep_until(deadline: float) -> None:
    await asyncio.sleep(deadline - time.monotonic())
