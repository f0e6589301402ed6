"""Two prefix caches: a paged one that needs no asking, and one that markers steer."""

from collections import Counter, OrderedDict
from itertools import takewhile

from abreast.simulator.prompt import BLOCK_TOKENS, Prompt

LOOK_BACK = 20  # boundaries, the marker's own included
MOST_PREFIXES = 2**16


class PrefixCache:
    """The blocks that a model has prefilled, least recently used first."""

    def __init__(self, capacity_tokens: int) -> None:
        self._capacity_blocks = capacity_tokens // BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def cached_tokens(self, prompt: Prompt) -> int:
        """Return how many of the prompt's leading tokens need no prefill."""
        return BLOCK_TOKENS * len(list(takewhile(self._blocks.__contains__, prompt.block_hashes)))

    def store(self, prompt: Prompt) -> None:
        """Make a prefilled prompt the most recently used, and evict down to capacity."""
        # Backwards, so a prompt is evicted from its end: a block is useless without its prefix.
        for block in reversed(prompt.block_hashes):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._capacity_blocks:
            self._blocks.popitem(last=False)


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

    def store(self, prompt: Prompt, cached_tokens: int) -> Counter[str]:
        """Store the prefix at each marker, and return how many tokens are new, by lifetime."""
        written = Counter[str]()
        for end in prompt.boundaries:
            if end.marker:
                written[end.marker] += max(0, end.tokens - cached_tokens - written.total())
                self._prefixes[end.hash] = None
                self._prefixes.move_to_end(end.hash)
        while len(self._prefixes) > MOST_PREFIXES:
            self._prefixes.popitem(last=False)
        return written
