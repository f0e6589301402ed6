"""When `precision_ms` lets a rung end early.

Only the intervals' width is looked at. Stopping on where they lie would pick the answer.
"""

import decimal
from collections.abc import Iterable, Iterator

from abreast.analysis.arranged import Analysis
from abreast.analysis.statistics import Floats, difference
from abreast.analysis.summary import Comparison, Difference
from abreast.analysis.table import PointKey, pair
from abreast.analysis.verdict import FEWEST_MEASURED_S
from abreast.evidence.stored import StoredRun
from abreast.recipe.model import Recipe

# So that a width which just missed the precision does not read as equal to it.
_ROUNDING_UP = decimal.Context(prec=3, rounding=decimal.ROUND_UP)


def looks_of(recipe: Recipe) -> list[int]:
    """Return the numbers of rounds after which a rung may end.

    A timed canonical run first measures for as long as publishing asks.
    """
    round_s = recipe.load.round_s if recipe.run_class == "canonical" else None
    return [n for n in recipe.load.looks if round_s is None or n * round_s >= FEWEST_MEASURED_S]


def is_precise(arms: Iterable[tuple[Floats, Floats]], precision_ms: float) -> bool:
    """Tell whether every arm's overhead is known well enough, from its differences and rounds."""
    return all(_is_within(difference(*arm), precision_ms) for arm in arms)


def has_precision(run: StoredRun, model: str, concurrency: int) -> bool:
    """Tell the same of a rung, from the records that a run has so far."""
    points, recipe = Analysis(run).points, run.recipe
    baseline, *arms = (points[PointKey(model, a.name, concurrency)].measured for a in recipe.arms)
    pairs = (pair(baseline, arm) for arm in arms)
    overheads = ((each.deltas("ttft_ms"), each.arm.round) for each in pairs)
    return is_precise(overheads, recipe.load.precision_ms or 0)


def notes_on_precision(run: StoredRun, comparisons: Iterable[Comparison]) -> Iterator[str]:
    """Say where the most rounds were played, and an overhead is still not known well enough."""
    load = run.recipe.load
    played = {each.key for each in run.history.rounds}
    for c in comparisons:
        is_over = (c.model, c.concurrency, load.rounds - 1) in played
        if load.precision_ms and is_over and not _is_within(c.ttft_ms, load.precision_ms):
            known = "has no interval"
            if (half_ms := _half_width(c.ttft_ms)) is not None:
                known = f"is known to ±{_ROUNDING_UP.create_decimal(str(half_ms)):f} ms"
            level = load.level(c.concurrency)
            yield (
                f"precision_ms = {load.precision_ms:g} was not reached in {load.rounds} rounds: "
                f"the TTFT overhead of `{c.arm}` on {c.model} × {level} {known}. "
                f"Raise `rounds`{' and `duration_s`' if load.duration_s else ''}."
            )


def _half_width(overhead: Difference) -> float | None:
    low, high = overhead.low, overhead.high
    return None if low is None or high is None else (high - low) / 2


def _is_within(overhead: Difference, precision_ms: float) -> bool:
    return (half_ms := _half_width(overhead)) is not None and half_ms <= precision_ms
