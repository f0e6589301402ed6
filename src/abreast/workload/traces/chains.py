"""Tell apart the conversations in one sequence of calls, by the official harness's rules.

A recording lists every request of a process in one sequence, though several agents may have been
talking at once. Their hash ids tell them apart: an agent's next prompt extends its last one.
A gateway's log may have a chain for each call, so chains are looked up by prefix, never scanned.
"""

from collections import defaultdict
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import attrgetter

from abreast.workload.traces.blocks import common_prefix, intersect
from abreast.workload.traces.prefix_tree import Prefix, PrefixTree
from abreast.workload.traces.trace import Call, Position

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
    if not rest or not first.blocks or any(common_prefix(first.blocks, c.blocks) for c in rest):
        return False
    return first.output_tokens <= PREAMBLE_LIMIT_TOKENS or not intersect(
        first.blocks, {run for call in rest for run in call.blocks}
    )


def _extend_or_fork(calls: list[Call]) -> list[Chain]:
    """Add each call to the chain that it extends, or to a new one that forks from the closest."""
    chains, ends = [Chain([])], _Ends(PrefixTree(calls))
    for call in calls:
        number = ends.extend(call) if call.blocks else 0
        if number is None:
            number, closest = ends.fork(call)
            if number:
                chains.append(Chain([], forked_from=closest))
        chains[number].calls.append(call)
    return chains


class _Ends:
    """Each chain's last call that has ids. Chains are numbered from 0, and calls come in order."""

    def __init__(self, tree: PrefixTree) -> None:
        self._tree = tree
        self._ends: dict[int, Call] = {}
        self._running: list[tuple[float, int]] = []  # a heap of chains, by when their call ends
        self._idle: dict[tuple[Prefix, str], list[int]] = defaultdict(list)  # heaps, by model too
        self._longest: dict[Prefix, tuple[int, int]] = {}  # minus its blocks, and its chain
        self._grown: set[int] = set()  # since `_longest` was last needed

    def extend(self, call: Call) -> int | None:
        """Continue the longest, then the oldest, idle chain that a call repeats whole, if any."""
        while self._running and call.follows(end := self._ends[self._running[0][1]]):
            heappush(self._idle[self._tree.whole[end], end.model], heappop(self._running)[1])
        for prefix in self._tree.prefixes(call):
            if idle := self._idle.get((prefix, call.model)):
                self._set(number := heappop(idle), call)
                return number
        return None

    def fork(self, call: Call) -> tuple[int, Call | None]:
        """Start a chain. Return it with the end that shares most, then is longest, then oldest."""
        # An end only ever grows, so it keeps every prefix under which it was entered.
        while self._grown:
            end = self._ends[number := self._grown.pop()]
            entry = -end.block_count, number
            for prefix in self._tree.prefixes(end):
                if prefix in self._longest and self._longest[prefix] <= entry:
                    break
                self._longest[prefix] = entry
        entries = filter(None, map(self._longest.get, self._tree.prefixes(call)))
        closest = next((self._ends[number] for _, number in entries), None)
        self._set(number := len(self._ends), call)
        return number, closest

    def _set(self, number: int, call: Call) -> None:
        self._ends[number] = call
        self._grown.add(number)
        heappush(self._running, (call.end_s, number))


def _splice_compactions(chains: list[Chain]) -> list[Chain]:
    """Join a fork back on where its parent stopped: that was one agent editing its context."""
    successors = _find_successors(chains) if len(chains) > 1 else {}
    spliced = set(successors.values())
    kept = [chain for chain in chains if chain not in spliced]
    for chain in kept:
        part = chain
        while successor := successors.get(part):
            chain.calls += (part := successor).calls
    kept[0].calls.sort(key=attrgetter("order"))  # main's calls without ids may come anywhere
    return kept


def _find_successors(chains: list[Chain]) -> dict[Chain, Chain]:
    """Return the fork that continues each chain, taking the chains' ends in file order.

    The other forks then count as forks from the new end, and may continue that in their turn.
    """
    ending_at = {_end(chain): chain for chain in chains}
    tree = PrefixTree({*ending_at, *(chain.calls[0] for chain in chains)})
    forks_at: dict[Call, _Forks] = defaultdict(lambda: _Forks(tree))
    for chain in chains:
        if chain.forked_from in ending_at:
            forks_at[chain.forked_from].chains.append(chain)
    # Of each run of chains that are joined so far: its end by its first, and the reverse.
    end_of, first_of = {chain: end for end, chain in ending_at.items()}, dict(ending_at)
    successors = {}
    points = sorted((end.position, end) for end in forks_at)
    while points:
        _, end = heappop(points)
        forks = forks_at.pop(end)
        if not (successor := forks.continuation(end)):
            for fork in forks.chains:
                fork.forked_from = end
            continue
        successors[ending_at[end]] = successor
        first, new_end = first_of[end], end_of[successor]
        end_of[first], first_of[new_end] = new_end, first
        if new_end in forks_at:
            forks = forks.merged(forks_at[new_end])
        else:
            heappush(points, (new_end.position, new_end))
        forks_at[new_end] = forks
    return successors


class _Forks:
    """The chains that fork from one end, which only ever moves to a later call of its model.

    So a fork that cannot continue it now never will, and neither will one that has done so.
    """

    def __init__(self, tree: PrefixTree) -> None:
        self.chains: list[Chain] = []
        self._tree = tree
        self._by_prefix: dict[Prefix, list[tuple[tuple[float, Position], Chain]]] = {}  # heaps
        self._entered = 0  # how many of `chains`

    def merged(self, other: "_Forks") -> "_Forks":
        """Add the fewer to the more, and return those."""
        fewer, more = sorted((self, other), key=lambda forks: len(forks.chains))
        more.chains += fewer.chains
        return more

    def continuation(self, end: Call) -> Chain | None:
        """Choose the fork that continues a chain: the deepest shared prefix, then the earliest."""
        new = [fork for fork in self.chains[self._entered :] if _can_continue(end, fork.calls[0])]
        self._entered = len(self.chains)
        if len(new) == 1 and not self._by_prefix:  # as is usual, there is no choice
            return None if is_stale(end, new[0].calls[0]) else new[0]
        for fork in new:
            entry = fork.calls[0].order, fork
            for prefix in self._tree.prefixes(fork.calls[0]):
                heappush(self._by_prefix.setdefault(prefix, []), entry)
        for forks in filter(None, map(self._by_prefix.get, self._tree.prefixes(end))):
            while forks and not _can_continue(end, forks[0][1].calls[0]):
                heappop(forks)
            # If the earliest is stale, so are all that share no more than it does.
            if forks and not is_stale(end, forks[0][1].calls[0]):
                return forks[0][1]
        return None


def _can_continue(end: Call, call: Call) -> bool:
    return call.model == end.model and call.follows(end) and call.order > end.order


def is_stale(end: Call, call: Call) -> bool:
    """Tell whether a call comes too late, and keeps too little, to continue from `end`."""
    is_late = call.start_s - end.end_s > SPLICE_LIMIT_S
    return is_late and 2 * common_prefix(end.blocks, call.blocks) < end.block_count


def _end(chain: Chain) -> Call:
    return next((call for call in reversed(chain.calls) if call.blocks), chain.calls[-1])
