"""A prefix cache of fixed capacity, as in a paged-attention server."""

from collections import OrderedDict
from itertools import takewhile

from abreast.simulator.prompt import BLOCK_TOKENS, Prompt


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
