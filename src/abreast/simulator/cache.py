"""Two prefix caches, a paged one and one that markers steer, and the hashes that they keep."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

import numpy as np

from abreast.serving.neutral import Lifetime, Message

BLOCK_TOKENS = 32
LOOK_BACK = 20  # boundaries, the marker's own included
MOST_PREFIXES = 2**16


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
