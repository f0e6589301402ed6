"""A simulated model: it queues, prefills what its caches lack, and decodes, all in real time."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

import numpy as np

from abreast.serving.neutral import Lifetime, Message, Usage

BLOCK_TOKENS = 32
LOOK_BACK = 20  # boundaries, the marker's own included
MOST_PREFIXES = 2**16
CONTEXT_WINDOW_TOKENS = 2**20
CACHE_CAPACITY_TOKENS = 2**23
SLOWDOWN_PER_OTHER_PREFILL = 0.05
SLOWDOWN_PER_OTHER_REQUEST = 0.04


class Boundary(NamedTuple):
    """The end of a message."""

    tokens: int  # from the start of the prompt
    hash: int  # of all of them
    marker: Lifetime | None


class Prompt(NamedTuple):
    """A prompt's length, and a hash per block that also covers all the blocks before it.

    One that is cached by markers has `boundaries` instead.
    """

    tokens: int
    block_hashes: Sequence[int] = ()
    boundaries: Sequence[Boundary] = ()


def tokenize(messages: Sequence[Message], *, by_markers: bool = False) -> Prompt:
    """Count and hash a conversation. A word is a token, and each message adds three."""
    parts = [f" <start> {message.role} {message.text} <end>".encode() for message in messages]
    rendered = b"".join(parts)
    # Several times as fast as str.split, which builds an object for every word.
    is_space = np.frombuffer(rendered, dtype=np.uint8) <= ord(" ")
    token_starts = np.flatnonzero(is_space[:-1] > is_space[1:])

    if by_markers:
        ends = np.searchsorted(token_starts, list(accumulate(map(len, parts)))).tolist()
        markers = (message.marker for message in messages)
        return Prompt(len(token_starts), [], list(map(Boundary, ends, _chained(parts), markers)))
    # A block needs a token after it, so even a repeated prompt leaves one to compute.
    blocks = [rendered[start:end] for start, end in pairwise(token_starts[::BLOCK_TOKENS].tolist())]
    return Prompt(len(token_starts), _chained(blocks))


def _chained(pieces: list[bytes]) -> list[int]:
    return list(accumulate(pieces, lambda chain, piece: hash((chain, piece)), initial=0))[1:]


class PrefixCache:
    """The blocks that a model has prefilled, least recently used first."""

    def __init__(self, capacity_tokens: int) -> None:
        self._capacity_blocks = capacity_tokens // BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def cached_tokens(self, prompt: Prompt) -> int:
        """Return how many of the prompt's leading tokens need no prefill."""
        return BLOCK_TOKENS * len(list(takewhile(self._blocks.__contains__, prompt.block_hashes)))

    def store(self, prompt: Prompt) -> None:
        """Make a prefilled prompt the most recently used."""
        # Backwards, so a prompt is evicted from its end: a block is useless without its prefix.
        _keep(self._blocks, reversed(prompt.block_hashes), self._capacity_blocks)


class MarkedCache:
    """The prefixes that markers have closed, least recently used first. None expires."""

    def __init__(self) -> None:
        self._prefixes: OrderedDict[int, None] = OrderedDict()

    def cached_tokens(self, prompt: Prompt) -> int:
        """Return the longest stored prefix that ends at a marker, or not long before one."""
        ends = prompt.boundaries
        marked = (index for index, end in enumerate(ends) if end.marker)
        near = (end for index in marked for end in ends[max(0, index + 1 - LOOK_BACK) : index + 1])
        return max((end.tokens for end in near if end.hash in self._prefixes), default=0)

    def store(self, prompt: Prompt, cached_tokens: int) -> Counter[Lifetime]:
        """Store the prefix at each marker, and return how many tokens are new, by lifetime."""
        written = Counter[Lifetime]()
        for end in prompt.boundaries:
            if end.marker:
                written[end.marker] += max(0, end.tokens - cached_tokens - written.total())
                _keep(self._prefixes, [end.hash], MOST_PREFIXES)
        return written


def _keep(stored: OrderedDict[int, None], hashes: Iterable[int], capacity: int) -> None:
    """Make these the most recently used, and evict the least down to the capacity."""
    for key in hashes:
        stored[key] = None
        stored.move_to_end(key)
    while len(stored) > capacity:
        stored.popitem(last=False)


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
}
METRICS = {
    "requests_total": "Requests prefilled.",
    "prompt_tokens_total": "Input, cached or not.",
    "cached_tokens_total": "Input read from the cache.",
    "completion_tokens_total": "Output.",
    "requests_running": "Requests that hold a slot.",
    "requests_queued": "Requests that wait for a slot.",
}


class Generation(NamedTuple):
    """A prefilled request."""

    usage: Usage
    steps: AsyncIterator[None]  # one for each output token, when that is due


class Model:
    """One model with its own slots, queue and prefix caches."""

    def __init__(self, speed: Speed, slots: int) -> None:
        self.counts = Counter[str]()  # the `METRICS`, and the prefills under way
        self._speed = speed
        self._slots = asyncio.Semaphore(slots)
        self._cache = PrefixCache(CACHE_CAPACITY_TOKENS)
        self._marked = MarkedCache()

    @asynccontextmanager
    async def generate(self, prompt: Prompt, output_tokens: int) -> AsyncIterator[Generation]:
        """Wait for a slot and prefill. The slot is held until the block ends or is cancelled."""
        with self._counted("requests_queued"):
            await self._slots.acquire()
        try:
            with self._counted("requests_running"):
                yield await self._prefill(prompt, output_tokens)
        finally:
            self._slots.release()

    async def _prefill(self, prompt: Prompt, output_tokens: int) -> Generation:
        cached = self._cache.cached_tokens(prompt) or self._marked.cached_tokens(prompt)
        with self._counted("prefills"):
            prefill_s = self._speed.prefill_s(prompt.tokens - cached, self.counts["prefills"])
            due = time.monotonic() + prefill_s
            await asyncio.sleep(prefill_s)
        self._cache.store(prompt)
        usage = Usage(prompt.tokens, output_tokens, cached, self._marked.store(prompt, cached))
        self.counts.update(
            requests_total=1, prompt_tokens_total=prompt.tokens, cached_tokens_total=cached
        )
        return Generation(usage, self._decode(output_tokens, due))

    async def _decode(self, tokens: int, due: float) -> AsyncIterator[None]:
        # Deadlines build on each other, not on the clock, so late wake-ups do not add up.
        for _ in range(tokens):
            await asyncio.sleep(due - time.monotonic())
            self.counts["completion_tokens_total"] += 1
            yield
            due += self._speed.decode_step_s(self.counts["requests_running"])

    @contextmanager
    def _counted(self, name: str) -> Iterator[None]:
        self.counts[name] += 1
        try:
            yield
        finally:
            self.counts[name] -= 1
