"""Untangle interleaved calls into the conversations that made them.

A recording lists every request of a process in one sequence, though several agents may have been
talking at once. Their hash ids tell them apart: an agent's next prompt extends its last one.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from abreast.workload.traces.blocks import common_prefix, intersect, starts_with
from abreast.workload.traces.trace import Call

PREAMBLE_LIMIT_TOKENS = 64  # an opening call with no more output than this may be set aside
SPLICE_LIMIT_S = 3600  # after a longer pause, a much smaller prompt is a new conversation


@dataclass(eq=False, slots=True)
class Chain:
    """The calls of one conversation, and the call of another chain that it branched from."""

    calls: list[Call]
    forked_from: Call | None = None
    has_preamble: bool = False

    @property
    def opening(self) -> Call:
        """The first call that is really part of the conversation."""
        return self.calls[self.has_preamble]


def find_chains(calls: list[Call]) -> list[Chain]:
    """Return the main chain, then the others by start time. Each call is in exactly one."""
    first, *rest = ordered = sorted(calls, key=attrgetter("order"))
    has_preamble = _is_preamble(first, rest)
    chains = _splice_compactions(_extend_or_fork(rest if has_preamble else ordered))
    if has_preamble:
        chains[0].calls.insert(0, first)
        chains[0].has_preamble = True
    return chains


def _is_preamble(first: Call, rest: list[Call]) -> bool:
    """Spot an unrelated opening call, such as a request for a title, that would pose as main."""
    if not rest or not first.blocks:
        return False
    if any(common_prefix(first.blocks, call.blocks) for call in rest):
        return False
    return first.output_tokens <= PREAMBLE_LIMIT_TOKENS or not any(
        intersect(first.blocks, call.blocks) for call in rest
    )


def _extend_or_fork(calls: list[Call]) -> list[Chain]:
    chains = [Chain([])]
    ends: dict[Chain, Call] = {}  # each chain's last call that has ids, oldest chain first
    for call in calls:
        chain = _chain_for(call, ends) if call.blocks and ends else chains[0]
        if not chain.calls and chain is not chains[0]:
            chains.append(chain)
        chain.calls.append(call)
        if call.blocks:
            ends[chain] = call
    return chains


def _chain_for(call: Call, ends: dict[Chain, Call]) -> Chain:
    """Return the chain that a call extends, or else a new one that forks from the closest."""
    extended = [
        chain
        for chain, end in ends.items()
        if starts_with(call.blocks, end.blocks) and _can_continue(end, call)
    ]
    if extended:
        return max(extended, key=lambda chain: ends[chain].block_count)
    closest, most_shared = None, 0
    for end in sorted(ends.values(), key=attrgetter("block_count"), reverse=True):
        if end.block_count <= most_shared:
            break
        if (shared := common_prefix(end.blocks, call.blocks)) > most_shared:
            closest, most_shared = end, shared
    return Chain([], forked_from=closest)


def _can_continue(end: Call, call: Call) -> bool:
    return call.model == end.model and call.follows(end)


def _splice_compactions(chains: list[Chain]) -> list[Chain]:
    """Join a fork back on where its parent stopped: that was one agent editing its context."""
    ending_at = {_end(chain): chain for chain in chains}
    forks_at: dict[Call, list[Chain]] = defaultdict(list)
    for chain in chains:
        if chain.forked_from:
            forks_at[chain.forked_from].append(chain)
    spliced = set()
    points = sorted(map(_in_file_order, forks_at))
    while points:
        *_, end = heapq.heappop(points)
        forks = forks_at.pop(end)
        if end not in ending_at or not (heir := _heir(end, forks)):
            continue
        chain = ending_at.pop(end)
        chain.calls = sorted(chain.calls + heir.calls, key=attrgetter("order"))
        spliced.add(heir)
        new_end = _end(chain)
        ending_at[new_end] = chain
        for fork in forks:
            if fork is not heir and common_prefix(new_end.blocks, fork.calls[0].blocks):
                if new_end not in forks_at:
                    heapq.heappush(points, _in_file_order(new_end))
                fork.forked_from = new_end
                forks_at[new_end].append(fork)
    return [chain for chain in chains if chain not in spliced]


def _heir(end: Call, forks: list[Chain]) -> Chain | None:
    """Choose the fork that continues a chain: the deepest shared prefix, then the earliest."""
    candidates = []
    for fork in forks:
        call = fork.calls[0]
        shared = common_prefix(end.blocks, call.blocks)
        if _can_continue(end, call) and call.order > end.order and not is_stale(end, call):
            candidates.append((-shared, call.order, fork))
    return min(candidates)[-1] if candidates else None


def is_stale(end: Call, call: Call) -> bool:
    """Tell whether a call comes too late, and keeps too little, to continue from `end`."""
    is_late = call.start_s - end.end_s > SPLICE_LIMIT_S
    return is_late and 2 * common_prefix(end.blocks, call.blocks) < end.block_count


def _end(chain: Chain) -> Call:
    return next((call for call in reversed(chain.calls) if call.blocks), chain.calls[-1])


def _in_file_order(call: Call) -> tuple[int, int, Call]:
    return call.outer_index, call.inner_index or 0, call
