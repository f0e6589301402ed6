"""Split a trace's calls into streams, and find where each child leaves and rejoins the main one.

A recording lists every request of a process in one sequence, though several agents may have been
talking at once. Their hash ids tell them apart: an agent's next prompt extends its last one.
"""

import heapq
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from abreast.workload.traces.blocks import common_prefix, intersect, starts_with
from abreast.workload.traces.trace import TOLERANCE_S, Call, Subagent, Trace

_SIDE_CALL_INPUT_TOKENS = 16_384
_SUMMARY_OUTPUT_TOKENS = 4_000
_SUMMARY_RATIO = 20
_MIN_WORKERS = 3

PREAMBLE_LIMIT_TOKENS = 64  # an opening call with no more output than this may be set aside
SPLICE_LIMIT_S = 3600  # after a longer pause, a much smaller prompt is a new conversation


@dataclass(eq=False, slots=True)
class Stream:
    """Calls that are sent one after another."""

    name: str
    calls: list[Call]
    system_blocks: int  # the size of its system message
    subagent: Subagent | None  # the marker that it came from
    spawned_by: Call | None = None  # None only for the main stream
    joined_by: Call | None = None  # None for a child that runs in the background

    @property
    def spawned_s(self) -> float:
        """When it was spawned in the recording."""
        return (self.subagent or self.calls[0]).start_s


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


def find_streams(trace: Trace) -> list[Stream]:
    """Return the main stream, then its children. Empty and unspawned subagents are left out."""
    streams = _split(trace, None)
    main = streams[0].calls
    orders = [call.order for call in main]
    for chain in streams[1:]:
        chain.spawned_by = main[bisect_left(orders, chain.calls[0].order) - 1]
        end_s = max(call.end_s for call in chain.calls)
        chain.joined_by = _join(main, bisect_left(orders, chain.calls[-1].order), end_s)

    in_file_order = sorted((call.position[0], number) for number, call in enumerate(main))
    for subagent in trace.subagents:
        earlier = bisect_left(in_file_order, (subagent.outer_index, 0))
        if earlier and subagent.calls:
            _, spawning = in_file_order[earlier - 1]
            for child in _split(trace, subagent):
                child.spawned_by = main[spawning]
                child.joined_by = _join(main, spawning + 1, subagent.end_s)
                streams.append(child)
    return streams


def _join(main: list[Call], first: int, end_s: float) -> Call | None:
    number = bisect_left(main, end_s - TOLERANCE_S, lo=first, key=lambda call: call.start_s)
    return main[number] if number < len(main) else None


def _split(trace: Trace, subagent: Subagent | None) -> list[Stream]:
    """Split the top-level calls, or one subagent's, into streams."""
    owner = subagent or trace
    name = f"{trace.id}::sa:{subagent.agent_id}" if subagent else trace.id
    separator = ":" if subagent else "::"
    system_blocks = -(-owner.system_tokens // trace.block_size)
    main, *others = find_chains(owner.calls)
    streams = [Stream(name, main.calls, system_blocks, subagent)]
    for chain, label in zip(others, _labels(main, others), strict=True):
        same_system = common_prefix(chain.opening.blocks, main.opening.blocks) >= system_blocks
        size = system_blocks if same_system else 0
        streams.append(Stream(name + separator + label, chain.calls, size, subagent))
    return streams


def _labels(main: Chain, others: list[Chain]) -> list[str]:
    """Label chains as the official harness does. The label has no effect on the replay."""
    peak = max(call.input_tokens for call in main.calls)
    workers = {
        chain: f"wg:{group_number:03}_{number:03}"
        for group_number, group in enumerate(_worker_groups(others))
        for number, chain in enumerate(group)
    }
    return [
        f"aux:{number:03}"
        if _is_side_call(chain, main, peak)
        else workers.get(chain, f"fa:{number:03}")
        for number, chain in enumerate(others)
    ]


def _is_side_call(chain: Chain, main: Chain, main_peak: int) -> bool:
    call, *later = chain.calls
    is_small = call.input_tokens < max(_SIDE_CALL_INPUT_TOKENS, main_peak / 10)
    is_summary = (
        0 < call.output_tokens < _SUMMARY_OUTPUT_TOKENS
        and call.input_tokens > _SUMMARY_RATIO * call.output_tokens
    )
    return not later and (call.model != main.opening.model or is_small or is_summary)


def _worker_groups(chains: list[Chain]) -> list[list[Chain]]:
    """Group chains, given by start time, that forked from one call and overlap in time."""
    groups: list[list[Chain]] = []
    latest: dict[Call, list[Chain]] = {}
    busy_until_s: dict[Call, float] = defaultdict(lambda: -1.0)
    for chain in chains:
        if origin := chain.forked_from:
            if chain.calls[0].start_s >= busy_until_s[origin]:
                latest[origin] = []
                groups.append(latest[origin])
            latest[origin].append(chain)
            busy_until_s[origin] = max(busy_until_s[origin], *(call.end_s for call in chain.calls))
    return [group for group in groups if len(group) >= _MIN_WORKERS]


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
    return first.output_tokens <= PREAMBLE_LIMIT_TOKENS or not any(
        intersect(first.blocks, call.blocks) for call in rest
    )


def _extend_or_fork(calls: list[Call]) -> list[Chain]:
    main = Chain([])
    ends: dict[Chain, Call] = {}  # each chain's last call that has ids, oldest chain first
    for call in calls:
        chain = _chain_for(call, ends) if call.blocks and ends else main
        chain.calls.append(call)
        if call.blocks:
            ends[chain] = call
    return list(ends) or [main]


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
    points = sorted((call.position, call) for call in forks_at)
    while points:
        _, end = heapq.heappop(points)
        forks = forks_at.pop(end)
        if end not in ending_at or not (successor := _continuation(end, forks)):
            continue
        chain = ending_at.pop(end)
        chain.calls = sorted(chain.calls + successor.calls, key=attrgetter("order"))
        spliced.add(successor)
        new_end = _end(chain)
        ending_at[new_end] = chain
        for fork in forks:
            if fork is not successor and common_prefix(new_end.blocks, fork.calls[0].blocks):
                if new_end not in forks_at:
                    heapq.heappush(points, (new_end.position, new_end))
                fork.forked_from = new_end
                forks_at[new_end].append(fork)
    return [chain for chain in chains if chain not in spliced]


def _continuation(end: Call, forks: list[Chain]) -> Chain | None:
    """Choose the fork that continues a chain: the deepest shared prefix, then the earliest."""
    candidates = [
        (-common_prefix(end.blocks, call.blocks), call.order, fork)
        for fork in forks
        if _can_continue(end, call := fork.calls[0])
        if call.order > end.order and not is_stale(end, call)
    ]
    return min(candidates)[-1] if candidates else None


def is_stale(end: Call, call: Call) -> bool:
    """Tell whether a call comes too late, and keeps too little, to continue from `end`."""
    is_late = call.start_s - end.end_s > SPLICE_LIMIT_S
    return is_late and 2 * common_prefix(end.blocks, call.blocks) < end.block_count


def _end(chain: Chain) -> Call:
    return next((call for call in reversed(chain.calls) if call.blocks), chain.calls[-1])
