"""Where the lanes of a timed run enter their sessions, so that short rounds sample all requests.

Prompts grow through a session, so its opening says little. An entry anywhere is not enough either:
a request is measured if any entry lies less than a round before it, and more do in a burst than
after a pause. So a lane enters at an evenly drawn moment, with the request that comes next.
"""

import math

import numpy as np

from abreast.recipe.model import Recipe
from abreast.workload.schedule import Schedule, uniform
from abreast.workload.traces.corpus import Corpus

# What a lane plays may not depend on timing, so replies are taken to come at this middling speed.
_TTFT_S, _TOKENS_PER_S = 0.5, 100
# Steps of this size around a circle cover it evenly, however many in a row are taken.
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2
_MOST_ENTRIES = 10_000  # later lanes use them again


def schedule_of(recipe: Recipe, corpus: Corpus) -> Schedule:
    """Return who plays which of a corpus's traces, and from where."""
    entries = _entries(recipe, corpus) if recipe.load.start_ratio == "anywhere" else []
    return Schedule(recipe.load, recipe.seed, len(corpus.traces), entries)


def _entries(recipe: Recipe, corpus: Corpus) -> list[tuple[int, int]]:
    """Return traces and turns. Every stretch of the list is stratified by prompt size."""
    load, cap_s, turns = recipe.load, recipe.workload.idle_cap_s, corpus.turns()
    reply_s = _TTFT_S + np.roll(turns["output_tokens"], 1) / _TOKENS_PER_S
    pause_s = np.minimum(turns["pause_s"], math.inf if cap_s is None else cap_s)
    # A lane that entered more than a round before a request would not reach it.
    lead_s = np.minimum(reply_s + pause_s, load.round_s or math.inf)
    by_size = np.argsort(turns["input_tokens"], kind="stable")
    ends_s = np.cumsum(lead_s[by_size])
    steps = np.arange(min(load.rounds * max(load.concurrency), _MOST_ENTRIES))
    moments_s = (uniform(recipe.seed, "entry") + steps * _GOLDEN_STEP) % 1 * ends_s[-1]
    entered = turns[by_size[np.searchsorted(ends_s, moments_s)]]
    return list(zip(entered["trace"].tolist(), entered["turn"].tolist(), strict=True))
