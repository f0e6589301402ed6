"""Traces with the shape of a coding agent's, drawn from a seed."""

import itertools
import random

from support.made_traces import BLOCK, call, marker, trace

SYSTEM_BLOCKS = 40


def agent_session(seed, turns=24):
    """A growing main stream, with compactions, side calls, subagents and long pauses."""
    draw, fresh = random.Random(seed), itertools.count(SYSTEM_BLOCKS)

    def new(least, most):
        return list(itertools.islice(fresh, draw.randint(least, most)))

    def asked(t, ids, model="large"):
        out, lasts = draw.choice([0, 30, 120, 400, 2500]), round(draw.uniform(0.8, 20), 3)
        return call(round(t, 3), ids, lasts=lasts, out=out, filler=draw.randrange(64), model=model)

    def end_of(request):
        return request["t"] + request["api_time"]

    def subagent(t, name):
        calls, ids, began = [], system[:16], t
        for _ in range(draw.randint(2, 4)):
            ids = ids + new(4, 20)
            calls.append(asked(t, ids, "small"))
            t = end_of(calls[-1]) + draw.uniform(0.1, 2)
        return marker(round(began, 3), name, *calls, lasts=t - began), t

    system = list(range(SYSTEM_BLOCKS))
    requests, context, t = [], system, 0.0
    for turn in range(turns):
        if turn % 10 == 9:
            context = system + new(10, 20)
        context = context + new(1, 60)
        requests.append(main := asked(t, context))
        if turn % 7 == 2:
            requests.append(asked(t + 0.2, new(2, 6), "small"))
        t = end_of(main)
        if turn % 8 == 4:
            agents = [subagent(t + 0.1 * (n + 1), f"a{turn}-{n}") for n in range(2)]
            requests += [entry for entry, _ in agents]
            t = max(ended for _, ended in agents)
        t += draw.choice([0.05, 0.4, 3, 45, 1800])
    return trace(*requests, id=f"session-{seed}", models=["large", "small"])


def calls_of(written):
    """Return a trace's calls, those of its subagents included."""
    return [each for entry in written["requests"] for each in entry.get("requests", [entry])]


def ideal_hit_tokens(written):
    """Count, block by block, what a cache that forgets nothing would serve."""
    root, hits = {}, 0
    for each in sorted(calls_of(written), key=lambda each: each["t"]):
        node = root
        for block in each["hash_ids"]:
            hits += block in node
            node = node.setdefault(block, {})
    return hits * BLOCK
