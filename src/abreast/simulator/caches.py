"""The kinds of prompt cache, each written from its provider's documentation."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from abreast.serving.neutral import Lifetime, Message

CAPACITY_TOKENS = 2**23
MOST_PREFIXES = 2**16
LOOK_BACK = 20

_Value = TypeVar("_Value")


class Prompt:
    """A conversation as tokens. A word is one, and each message adds three."""

    def __init__(
        self, messages: Sequence[Message], key: str = "", implicit: Lifetime | None = "short"
    ) -> None:
        self.messages = messages
        self.implicit = implicit  # the lifetime of OpenAI's own breakpoint, unless that is off
        self._key = key
        self._parts = [f" <start> {each.role} {each.text} <end>".encode() for each in messages]
        self._text = b"".join(self._parts)
        # Several times as fast as str.split, which builds an object for every word.
        is_space = np.frombuffer(self._text, dtype=np.uint8) <= ord(" ")
        self._starts = np.flatnonzero(is_space[:-1] > is_space[1:])
        self.tokens = len(self._starts)

    def blocks(self, size: int) -> list[int]:
        """Return a hash of each block with all before it. The last token is in none."""
        bounds = pairwise(self._starts[::size].tolist())
        return self._chained(self._text[start:end] for start, end in bounds)

    @cached_property
    def ends(self) -> list[tuple[int, int]]:
        """The tokens up to the end of each message, and their hash."""
        tokens = np.searchsorted(self._starts, list(accumulate(map(len, self._parts)))).tolist()
        return list(zip(tokens, self._chained(self._parts), strict=True))

    def _chained(self, pieces: Iterable[bytes]) -> list[int]:
        # Another key leads to another machine, which has none of this one's prefixes.
        return list(accumulate(pieces, lambda *both: hash(both), initial=hash(self._key)))[1:]


class Lookup(NamedTuple):
    """What a cache has of a prompt, and what stores the rest once that is prefilled."""

    cached_tokens: int
    store: Callable[[], Mapping[Lifetime, int]]  # returns the tokens that are billed as written


class Cache(Protocol):
    """One model's prompt cache."""

    def look_up(self, prompt: Prompt) -> Lookup:
        """Find the longest prefix that needs no prefill."""


class BlockCache:
    """Stores every prompt in blocks, free of charge, until room runs out."""

    def __init__(
        self, block_tokens: int, least_tokens: int = 0, capacity_tokens: int = CAPACITY_TOKENS
    ) -> None:
        self._block_tokens, self._least_tokens = block_tokens, least_tokens
        self._capacity = capacity_tokens // block_tokens
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def look_up(self, prompt: Prompt) -> Lookup:
        """Read up to the first block that differs."""
        blocks = prompt.blocks(self._block_tokens)
        tokens = self._block_tokens * len(list(takewhile(self._blocks.__contains__, blocks)))

        def store() -> dict[Lifetime, int]:
            # Backwards, so a prompt is evicted from its end: a block is useless without its prefix.
            _keep(self._blocks, dict.fromkeys(reversed(blocks)), self._capacity)
            return {}

        return Lookup(tokens if tokens >= self._least_tokens else 0, store)


class Boundaries(NamedTuple):
    """At which messages' ends a request may read, and at which it writes, in order."""

    reads: Iterable[int]
    writes: Mapping[int, Lifetime]


def at_markers(prompt: Prompt) -> Boundaries:
    """Anthropic's rule: write at each marker, and search the 20 blocks that end there."""
    writes = {index: each.marker for index, each in enumerate(prompt.messages) if each.marker}
    reads = (index for last in writes for index in range(max(0, last + 1 - LOOK_BACK), last + 1))
    return Boundaries(reads, writes)


def at_breakpoints(prompt: Prompt) -> Boundaries:
    """OpenAI's rule from GPT-5.6 on. Of four writes, its own takes one, at the latest message."""
    messages = prompt.messages
    explicit = {index: each.breakpoint for index, each in enumerate(messages) if each.breakpoint}
    reads = [*list(explicit)[:2], *list(explicit)[-50:]]
    if prompt.implicit is None:
        return Boundaries(reads, dict(list(explicit.items())[-4:]))
    roles = [each.role for each in messages]
    opening = len(list(takewhile(("definition", "system").__contains__, roles)))
    instructions = [opening - 1] if "system" in roles[:opening] else []
    eligible = instructions + [
        index
        for index, (role, following) in enumerate(pairwise([*roles, ""]))
        if messages[index].is_last_part and (role == "user" or role == "tool" != following)
    ]
    writes = dict.fromkeys(eligible[-1:], prompt.implicit) | dict(list(explicit.items())[-3:])
    reads += instructions + eligible[-1 - LOOK_BACK :]
    return Boundaries(reads, dict(sorted(writes.items())))


@dataclass
class BoundaryCache:
    """Stores whole prefixes where a rule says, and bills for that. A read renews a prefix."""

    rule: Callable[[Prompt], Boundaries]
    lifetimes_s: Mapping[Lifetime, float]
    least_tokens: int = 0
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._prefixes: OrderedDict[int, tuple[float, Lifetime]] = OrderedDict()  # last use

    def look_up(self, prompt: Prompt) -> Lookup:
        """Read the longest stored prefix that ends exactly where the rule looks."""
        reads, writes = self.rule(prompt)
        found = [prompt.ends[index] for index in reads if self._has(prompt.ends[index][1])]
        cached, read = max(found, default=(0, 0))
        renewed = {read: self._prefixes[read][1]} if cached else {}

        def store() -> Counter[Lifetime]:
            written, used = Counter[Lifetime](), {}
            for index, lifetime in writes.items():
                tokens, prefix = prompt.ends[index]
                if tokens >= self.least_tokens:
                    written[lifetime] += max(0, tokens - cached - written.total())
                    used[prefix] = lifetime
            now = self.clock()
            entries = {prefix: (now, lifetime) for prefix, lifetime in (used | renewed).items()}
            _keep(self._prefixes, entries, MOST_PREFIXES)
            return written

        return Lookup(cached, store)

    def _has(self, prefix: int) -> bool:
        entry = self._prefixes.get(prefix)
        return entry is not None and self.clock() - entry[0] < self.lifetimes_s[entry[1]]


def marker_cache(least_tokens: int = 1024) -> BoundaryCache:
    """Return a cache like Anthropic's, whose least length is 512 to 4,096 by the model."""
    return BoundaryCache(at_markers, {"short": 5 * 60, "long": 3600}, least_tokens)


def breakpoint_cache() -> BoundaryCache:
    """Return a cache like GPT-5.6's."""
    return BoundaryCache(at_breakpoints, {"short": 30 * 60, "long": 12 * 3600}, 1024)


def _keep(stored: OrderedDict[int, _Value], used: Mapping[int, _Value], capacity: int) -> None:
    """Make these the most recently used, and evict the least down to the capacity."""
    for key, value in used.items():
        stored[key] = value
        stored.move_to_end(key)
    while len(stored) > capacity:
        stored.popitem(last=False)
