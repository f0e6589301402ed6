"""Prompts arranged by the blocks that they open with, so that no two need be compared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from abreast.workload.traces.blocks import Blocks, common_prefix
from abreast.workload.traces.trace import Call


@dataclass(eq=False, slots=True)
class Prefix:
    """Leading blocks after which a prompt ends, or two prompts part."""

    length: int
    shorter: "Prefix"


class PrefixTree:
    """A radix tree of some calls' prompts."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.whole: dict[Call, Prefix] = {}
        node = below = Prefix(0, None)  # type: ignore[arg-type]
        previous: Blocks = ()
        # In sorted order, each prompt branches from the path to the one before.
        for call in sorted(calls, key=attrgetter("blocks")):
            shared = common_prefix(previous, call.blocks)
            while node.length > shared:
                below, node = node, node.shorter
            if node.length < shared:
                node = below.shorter = Prefix(shared, node)
            if shared < call.block_count:
                node = Prefix(call.block_count, node)
            self.whole[call], previous = node, call.blocks

    def prefixes(self, call: Call) -> Iterator[Prefix]:
        """Yield those of a call's prompt, longest first. There are no more than it has blocks."""
        node = self.whole[call]
        while node.length:
            yield node
            node = node.shorter
