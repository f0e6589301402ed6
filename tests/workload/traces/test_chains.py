"""The chains that are looked up by prefix are those that the rules give when read plainly."""

import itertools
import random
from dataclasses import dataclass

from abreast.workload.traces.blocks import common_prefix, extend
from abreast.workload.traces.chains import find_chains
from abreast.workload.traces.trace import Call


@dataclass(eq=False)
class PlainChain:
    calls: list
    forked_from: Call | None = None

    @property
    def end(self):
        return [call for call in self.calls if call.blocks][-1]


def shared(one, other):
    return common_prefix(one.blocks, other.blocks)


def can_follow(end, call):
    return call.model == end.model and call.follows(end) and call.order > end.order


def is_stale(end, call):
    return call.start_s - end.end_s > 3600 and shared(end, call) < end.block_count / 2


def plain_chains(calls):
    """Compare each call with every chain. Of equals, `max` takes the first, which is the oldest."""
    first, *rest = sorted(calls, key=lambda call: call.order)
    chains = [PlainChain([first])]
    for call in rest:
        closest = max(chains, key=lambda c: (shared(c.end, call), c.end.block_count)).end
        repeated = [c for c in chains if shared(c.end, call) == c.end.block_count]
        if not call.blocks:
            chains[0].calls.append(call)
        elif extended := [c for c in repeated if can_follow(c.end, call)]:
            max(extended, key=lambda c: c.end.block_count).calls.append(call)
        else:
            chains.append(PlainChain([call], closest if shared(closest, call) else None))

    untried = [chain for chain in chains if chain.forked_from]
    while untried:
        end = min((fork.forked_from for fork in untried), key=lambda call: call.position)
        forks = [fork for fork in untried if fork.forked_from is end]
        untried = [fork for fork in untried if fork not in forks]
        parent = next((chain for chain in chains if chain.end is end), None)
        able = [f for f in forks if can_follow(end, f.calls[0]) and not is_stale(end, f.calls[0])]
        if parent and able:
            successor = min(able, key=lambda f: (-shared(end, f.calls[0]), f.calls[0].order))
            parent.calls = sorted(parent.calls + successor.calls, key=lambda call: call.order)
            chains.remove(successor)
            for fork in forks:
                if fork is not successor and shared(parent.end, fork.calls[0]):
                    fork.forked_from = parent.end
                    untried.append(fork)
    return chains


def random_calls(draw):
    """Calls that repeat, extend, cut back or leave earlier prompts, in or out of file order."""
    fresh = draw.choice([itertools.count(3), iter(lambda: draw.randrange(4), None)])
    gaps = draw.choice([[1], [0, 1, 2], [0, 1e-6, 1], [1, 1, 1, 2000, 4000]])
    lengths = draw.choice([[1], [0, 1, 1.000001, 3], [1, 10, 5000]])
    cuts = draw.choice([[0, 0, 0, 1], [0, 1, 2, 99], [1, 2, 3]])
    models, least = draw.choice(["m", "mmn"]), draw.choice([0, 1, 1])
    prompts, starts = [[0, 1, 2], [0, 1]], [0, 1]
    for _ in range(draw.randint(0, 40)):
        earlier = draw.choice(prompts)
        kept = earlier[: max(least, len(earlier) - draw.choice(cuts))]
        prompts.append([*kept, *itertools.islice(fresh, draw.randint(0, 3))])
        starts.append(starts[-1] + 1 if len(starts) == 2 else starts[-1] + draw.choice(gaps))
    places = list(range(len(prompts)))
    places = draw.choice([places, places[::-1], draw.sample(places, len(places))])
    return [
        Call(
            position=(place, None),
            start_s=start,
            end_s=start + draw.choice(lengths),
            model=draw.choice(models),
            input_tokens=64 * len(ids),
            output_tokens=10,
            blocks=extend((), ids),
            block_count=len(ids),
        )
        for place, start, ids in zip(places, starts, prompts, strict=True)
    ]


def test_chains_and_their_origins_are_those_of_the_plain_rules():
    for seed in range(600):
        calls = random_calls(random.Random(seed))
        found = [(chain.calls, chain.forked_from) for chain in find_chains(calls)]
        assert found == [(chain.calls, chain.forked_from) for chain in plain_chains(calls)], seed
