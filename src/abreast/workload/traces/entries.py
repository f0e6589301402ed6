"""Where the lanes enter their sessions, so that short rounds sample all requests.

Prompts grow through a session, so its opening says little. An entry anywhere is not enough either:
a request is measured if any entry lies less than a round before it, and more do in a burst than
after a pause. So a lane enters at an evenly drawn moment, with the request that comes next.
"""

import math

import numpy as np
from numpy.typing import NDArray

from abreast.recipe.model import Recipe
from abreast.workload.schedule import Schedule, uniform
from abreast.workload.traces.corpus import Corpus

# What a lane plays may not depend on timing, so replies are taken to come at this middling speed.
_TTFT_S, _TOKENS_PER_S = 0.5, 100
# Steps of this size around a circle cover it evenly, however many in a row are taken.
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2
_MEAN_PER_MEDIAN = 1.5  # of the time between requests, without the pauses that no round reaches
_MOST_ENTRIES = 10_000  # later lanes use them again


def schedule_of(recipe: Recipe, corpus: Corpus) -> Schedule:
    """Return who plays which of a corpus's traces, and from where."""
    load, seed, count = recipe.load, recipe.seed, len(corpus.traces)
    if load.start_ratio != "anywhere":
        return Schedule(load, seed, count)
    cap_s, turns = recipe.workload.idle_cap_s, corpus.turns()
    reply_s = _TTFT_S + np.roll(turns["output_tokens"], 1) / _TOKENS_PER_S
    pause_s = np.minimum(turns["pause_s"], math.inf if cap_s is None else cap_s)
    lead_s = reply_s + pause_s
    if load.round_s:
        # A lane that entered more than a round before a request would not reach it.
        entries = _entries(recipe, turns, lead_s.clip(max=load.round_s))
        return Schedule(load, seed, count, dict.fromkeys(load.concurrency, entries))
    low, high = min(load.concurrency), max(load.concurrency)
    doubled = (min(low << n, high) for n in range(high.bit_length() + 1))
    by_rung = {
        lanes: _entries(recipe, turns, _counted_weights(lead_s, load.requests or 0, lanes))
        for lanes in ({*doubled} if recipe.capacity else load.concurrency)
    }
    by_trace = np.split(np.roll(lead_s, -1), np.flatnonzero(turns["turn"] == 0)[1:])
    return Schedule(load, seed, count, by_rung, [paces_s.tolist() for paces_s in by_trace])


def _counted_weights(lead_s: NDArray[np.float64], requests: int, lanes: int) -> NDArray[np.float64]:
    """Return each turn's chance of being an entry, in a round of so many requests.

    A lane alone sends them all, wherever it enters, so all turns have the same chance. Among many,
    it sends until the others have used the requests up, which is as in a timed round.
    """
    round_s = max(_TTFT_S, (requests / lanes - 1) * _MEAN_PER_MEDIAN * float(np.median(lead_s)))
    timed: NDArray[np.float64] = lead_s.clip(max=round_s)
    return 1 + (lanes - 1) * timed / float(timed.mean())


def _entries(
    recipe: Recipe, turns: NDArray[np.void], weights: NDArray[np.float64]
) -> list[tuple[int, int]]:
    """Return traces and turns. Every stretch of the list is stratified by prompt size."""
    by_size = np.argsort(turns["input_tokens"], kind="stable")
    ends = np.cumsum(weights[by_size])
    needed = _MOST_ENTRIES if recipe.capacity else recipe.load.rounds * max(recipe.load.concurrency)
    steps = np.arange(min(needed, _MOST_ENTRIES))
    points = (uniform(recipe.seed, "entry") + steps * _GOLDEN_STEP) % 1 * ends[-1]
    entered = turns[by_size[np.searchsorted(ends, points)]]
    return list(zip(entered["trace"].tolist(), entered["turn"].tolist(), strict=True))
