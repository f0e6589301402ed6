"""How many real agents, with the pauses that their traces record, a point's load stands for."""

import numpy as np

from abreast.analysis.statistics import ratio
from abreast.analysis.table import Requests
from abreast.records import CorpusTotals


def agents_of(good: Requests, measured_s: float, corpus: CorpusTotals | None) -> float | None:
    """Return how many agents would have got as many replies in that time, by Little's law.

    An agent either waits for a reply, for as long as was measured, or pauses, for as long as was
    recorded. So it makes no difference how a run came to play less of the pauses.
    """
    if not (good and corpus and corpus.idle_s):
        return None
    return ratio(_waiting_s(good) + len(good) * corpus.idle_s / corpus.requests, measured_s)


def _waiting_s(requests: Requests) -> float:
    """Add up the time during which each session had a request in flight, or several."""
    times = np.append(requests.sent_s, requests.ended_s)
    order = np.lexsort((times, np.tile(requests.session, 2), np.tile(requests.round, 2)))
    in_flight = np.cumsum(np.repeat([1, -1], len(requests))[order])
    return float(np.diff(times[order])[in_flight[:-1] > 0].sum())
