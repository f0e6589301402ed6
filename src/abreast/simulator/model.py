"""A simulated model: it queues, prefills what its cache lacks, and decodes, all in real time."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from abreast.serving.neutral import Usage
from abreast.simulator.caches import Cache, Lookup, Prompt

CONTEXT_WINDOW_TOKENS = 2**20
SLOWDOWN_PER_OTHER_PREFILL = 0.05
SLOWDOWN_PER_OTHER_REQUEST = 0.04
MOST_LATE_MS = 5  # timers alone make a token up to 2 ms late


@dataclass(frozen=True, slots=True)
class Speed:
    """A model's times when it serves one request alone."""

    prefill_base_ms: float
    prefill_ms_per_1k_tokens: float
    decode_ms_per_token: float

    def prefill_s(self, uncached_tokens: int, prefills: int) -> float:
        """Return the time to the first token; `prefills` counts this request too."""
        alone_ms = self.prefill_base_ms + self.prefill_ms_per_1k_tokens * uncached_tokens / 1000
        return alone_ms * (1 + SLOWDOWN_PER_OTHER_PREFILL * (prefills - 1)) / 1000

    def decode_step_s(self, batch: int) -> float:
        """Return the time between two tokens; `batch` counts this request too."""
        return self.decode_ms_per_token * (1 + SLOWDOWN_PER_OTHER_REQUEST * (batch - 1)) / 1000


SPEEDS = {
    "sim-small": Speed(prefill_base_ms=6, prefill_ms_per_1k_tokens=1.5, decode_ms_per_token=1.5),
    "sim-large": Speed(prefill_base_ms=10, prefill_ms_per_1k_tokens=2.5, decode_ms_per_token=2.2),
    # Its first token comes over 40 ms after its headers, as a real model's does. Any sooner, and a
    # gateway without TCP_NODELAY would hold it until the headers' delayed acknowledgement.
    "sim-agent": Speed(prefill_base_ms=50, prefill_ms_per_1k_tokens=0.5, decode_ms_per_token=1),
}
METRICS = {
    "requests_total": "Requests prefilled.",
    "prompt_tokens_total": "Input, cached or not.",
    "cached_tokens_total": "Input read from the cache.",
    "completion_tokens_total": "Output.",
    "timed_replies_total": "Finished replies, except those of one token, such as prime a cache.",
    "late_replies_total": f"Those whose first or last token was over {MOST_LATE_MS} ms late.",
    "late_milliseconds_total": "How late those were, each at its worse end.",
    "requests_running": "Requests that hold a slot.",
    "requests_queued": "Requests that wait for a slot.",
}


class Generation(NamedTuple):
    """A prefilled request."""

    usage: Usage
    steps: AsyncIterator[None]  # one for each output token, when that is due


class Model:
    """One model with its own slots and queue."""

    def __init__(self, speed: Speed, slots: int) -> None:
        self.counts = Counter[str]()  # the `METRICS`, and the prefills under way
        self._speed = speed
        self._slots = asyncio.Semaphore(slots)

    @asynccontextmanager
    async def generate(
        self, prompt: Prompt, output_tokens: int, cache: Cache | None, arrived: float | None = None
    ) -> AsyncIterator[Generation]:
        """Wait for a slot and prefill. The slot is held until the block ends or is cancelled.

        Unless it has to wait, its prefill counts from when it `arrived`, so reading it is free.
        """
        start = None if self._slots.locked() else arrived
        with self._counted("requests_queued"):
            await self._slots.acquire()
        try:
            with self._counted("requests_running"):
                yield await self._prefill(prompt, output_tokens, cache, start or time.monotonic())
        finally:
            self._slots.release()

    async def _prefill(
        self, prompt: Prompt, output_tokens: int, cache: Cache | None, start: float
    ) -> Generation:
        cached, store = cache.look_up(prompt) if cache else Lookup(0, dict)
        with self._counted("prefills"):
            prefill_s = self._speed.prefill_s(prompt.tokens - cached, self.counts["prefills"])
            due = start + prefill_s
            await asyncio.sleep(due - time.monotonic())
        usage = Usage(prompt.tokens, output_tokens, cached, store())
        self.counts.update(
            requests_total=1, prompt_tokens_total=prompt.tokens, cached_tokens_total=cached
        )
        return Generation(usage, self._decode(output_tokens, due))

    async def _decode(self, tokens: int, due: float) -> AsyncIterator[None]:
        # Deadlines build on each other, not on the clock, so late wake-ups do not add up.
        late_ms = 0
        for number in range(tokens):
            await asyncio.sleep(due - time.monotonic())
            if number in (0, tokens - 1):
                late_ms = max(late_ms, round((time.monotonic() - due) * 1000))
            self.counts["completion_tokens_total"] += 1
            yield
            due += self._speed.decode_step_s(self.counts["requests_running"])
        if tokens > 1:
            self.counts["timed_replies_total"] += 1
            if late_ms > MOST_LATE_MS:
                self.counts.update(late_replies_total=1, late_milliseconds_total=late_ms)

    @contextmanager
    def _counted(self, name: str) -> Iterator[None]:
        self.counts[name] += 1
        try:
            yield
        finally:
            self.counts[name] -= 1
