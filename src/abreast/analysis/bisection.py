"""Which load a search for capacity tries next: it doubles, bisects, and looks again."""

import math
from collections import Counter
from collections.abc import Sequence

from abreast.analysis.statistics import Floats
from abreast.analysis.summary import Trial

LOOKS, MOST_LOOKS = 2, 4  # at each side of the boundary: always, and while it is a close call
RESOLUTION = 10  # bisecting ends within this part of the answer, or at neighbours
_SURE = 1.645  # standard errors, for 95% on one side
_ALIKE = 3  # requests that wait in one queue are slow together, so this many count as one
_DRIFT = 1.15  # a machine's speed wanders by about this, which no count of requests shows


def is_beyond_chance(over: float, count: int, allowed: float) -> bool:
    """Tell whether `over` of `count` requests is clearly more, or less, than an `allowed` share."""
    return abs(over - allowed * count) > _SURE * math.sqrt(_ALIKE * count * allowed * (1 - allowed))


def is_clear_percentile(times: Floats, rank: int, bound: float) -> bool:
    """Tell whether a percentile is clearly over its bound, or under it.

    Few requests prove no share to be small, but it is enough that none came near the bound.
    """
    count, allowed = len(times), 1 - rank / 100
    fewest, most = (int((times > bound * by).sum()) for by in (_DRIFT, 1 / _DRIFT))
    nearest = min(max(allowed * count, fewest), most)
    return bool((times <= bound / 2).all()) or is_beyond_chance(nearest, count, allowed)


def boundary(trials: Sequence[Trial]) -> tuple[Trial | None, Trial | None]:
    """Return the heaviest load that held beneath the lightest that failed, and that one."""
    held = None
    for trial in sorted(trials, key=lambda each: each.concurrency):
        if trial.held is False:
            return held, trial
        held = trial if trial.held else held
    return held, None


def clear_ends(trials: Sequence[Trial]) -> tuple[int | None, int | None]:
    """Return the least and the most that the capacity may be, by the results that are clear."""
    held, _ = boundary(trials)
    clear = [trial for trial in trials if trial.is_clear]
    lighter = (t.concurrency for t in clear if held and t.concurrency <= held.concurrency)
    too_heavy = (t.concurrency - 1 for t in clear if t.held is False)
    return max(lighter, default=None), min(too_heavy, default=None)


def next_load(trials: Sequence[Trial], highest: int) -> int | None:
    """Return the load to look at next, or None once the boundary has had its looks.

    A further look that changes a result moves the boundary, and the search goes on from there.
    """
    held, failed = boundary(trials)
    loads = [t.concurrency for t in trials if not failed or t.concurrency < failed.concurrency]
    below = max(loads, default=0)  # it held, or had too few requests to tell
    if not failed and below < highest:
        return min(2 * below, highest)
    if failed and below and failed.concurrency - below > max(1, below // RESOLUTION):
        return (below + failed.concurrency) // 2
    doubted = (t for t in trials if t in (held, failed) or t.concurrency == below)
    due = (t for t in doubted if t.looks < (LOOKS if t.is_clear else MOST_LOOKS))
    return min(((t.looks, t.concurrency) for t in due), default=(0, None))[1]


def heaviest_search(lowest: int, highest: int) -> Counter[int]:
    """Return the looks at each load where only the highest fails, and narrowly: the most sent."""
    looks = Counter([lowest])
    while load := next_load(
        [Trial(concurrency=n, looks=count, held=n < highest) for n, count in looks.items()], highest
    ):
        looks[load] += 1
    return looks
