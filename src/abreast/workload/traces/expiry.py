"""A prefix cache whose entries expire, as providers' do."""

from bisect import bisect_left
from collections import deque

from abreast.workload.traces.blocks import Blocks, common_prefix

SHORT_LIFETIME_S, LONG_LIFETIME_S = 300, 3600
PAGE_TOKENS = 512  # caches keep whole pages, so a read that falls this short is a full hit


class ExpiringCache:
    """Keeps a prefix for a time from the start of the latest request that wrote or read it."""

    def __init__(self, lifetime_s: float) -> None:
        self._lifetime_s = lifetime_s
        self._by_age: deque[tuple[float, Blocks]] = deque()
        self._sorted: list[Blocks] = []

    def add(self, blocks: Blocks, start_s: float) -> int:
        """Return how many leading blocks of a prompt are here. Prompts come in order of start."""
        while self._by_age and start_s - self._by_age[0][0] > self._lifetime_s:
            del self._sorted[bisect_left(self._sorted, self._by_age.popleft()[1])]
        # In sorted order, the longest match is always a neighbour.
        index = bisect_left(self._sorted, blocks)
        neighbours = self._sorted[max(0, index - 1) : index + 1]
        self._sorted.insert(index, blocks)
        self._by_age.append((start_s, blocks))
        return max((common_prefix(blocks, each) for each in neighbours), default=0)
