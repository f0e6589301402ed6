"""Which load a search for capacity tries next: it doubles, bisects, and looks again."""

from collections import Counter
from collections.abc import Sequence

from abreast.analysis.summary import Trial

LOOKS = 2  # at each side of the boundary
RESOLUTION = 10  # bisecting ends within this part of the answer, or at neighbours


def boundary(trials: Sequence[Trial]) -> tuple[Trial | None, Trial | None]:
    """Return the heaviest load that held beneath the lightest that failed, and that one."""
    held = None
    for trial in sorted(trials, key=lambda each: each.concurrency):
        if trial.held is False:
            return held, trial
        held = trial if trial.held else held
    return held, None


def next_load(trials: Sequence[Trial], highest: int) -> int | None:
    """Return the load to look at next, or None once the boundary has had its second look.

    A second look that changes a result moves the boundary, and the search goes on from there.
    """
    held, failed = boundary(trials)
    loads = [t.concurrency for t in trials if not failed or t.concurrency < failed.concurrency]
    below = max(loads, default=0)  # it held, or had too few requests to tell
    if not failed and below < highest:
        return min(2 * below, highest)
    if failed and below and failed.concurrency - below > max(1, below // RESOLUTION):
        return (below + failed.concurrency) // 2
    doubted = (t for t in trials if t in (held, failed) or t.concurrency == below)
    return min((t.concurrency for t in doubted if t.looks < LOOKS), default=None)


def heaviest_search(lowest: int, highest: int) -> Counter[int]:
    """Return the looks at each load where only the highest fails, which sends the most."""
    looks = Counter([lowest])
    while load := next_load(
        [Trial(concurrency=n, looks=count, held=n < highest) for n, count in looks.items()], highest
    ):
        looks[load] += 1
    return looks
