"""Lists of hash ids, held as runs of consecutive ids.

An agent's prompt of thousands of blocks is usually two or three runs, so comparing, storing and
rendering it costs next to nothing.
"""

from bisect import bisect_left
from collections.abc import Iterable

# Half-open ranges (first id, last id + 1). A run never continues the one before it.
Blocks = tuple[tuple[int, int], ...]


def extend(blocks: Blocks, ids: Iterable[int]) -> Blocks:
    """Return `blocks` followed by `ids`."""
    runs = list(blocks)
    first, stop = runs.pop() if runs else (0, 0)
    for block in ids:
        if block != stop:
            if stop > first:
                runs.append((first, stop))
            first = block
        stop = block + 1
    return (*runs, (first, stop)) if stop > first else ()


def length(blocks: Blocks) -> int:
    """Return the number of ids."""
    return sum([stop - first for first, stop in blocks])


def head(blocks: Blocks, count: int) -> Blocks:
    """Return the first `count` ids."""
    for index, (first, stop) in enumerate(blocks):
        if count <= stop - first:
            return (*blocks[:index], (first, first + count)) if count else ()
        count -= stop - first
    return blocks


def common_prefix(one: Blocks, other: Blocks) -> int:
    """Return how many leading ids are equal."""
    shared = 0
    for (first, stop), (other_first, other_stop) in zip(one, other, strict=False):
        if first != other_first:
            break
        if stop != other_stop:
            return shared + min(stop, other_stop) - first
        shared += stop - first
    return shared


def starts_with(blocks: Blocks, prefix: Blocks) -> bool:
    """Return whether all of `prefix`, which is not empty, opens `blocks`."""
    last = len(prefix) - 1
    return (
        last < len(blocks)
        and prefix[last][1] <= blocks[last][1]
        and prefix[last][0] == blocks[last][0]
        and prefix[:last] == blocks[:last]
    )


def intersect(one: Blocks, other: Blocks) -> bool:
    """Return whether any id is in both lists."""
    return any(first < to and start < stop for first, stop in one for start, to in other)


class PerfectCache:
    """A prefix cache that never evicts."""

    def __init__(self) -> None:
        self._seen: list[Blocks] = []

    def add(self, blocks: Blocks) -> int:
        """Remember a prompt, and return how many of its leading blocks were already here."""
        # In sorted order, the longest match is always a neighbour.
        index = bisect_left(self._seen, blocks)
        below = common_prefix(blocks, self._seen[index - 1]) if index else 0
        above = common_prefix(blocks, self._seen[index]) if index < len(self._seen) else 0
        self._seen.insert(index, blocks)
        return max(below, above)
