"""What a month of a corpus's traffic sends: as stated, or at the pace of the logs behind it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from abreast.records import Band, MonthTotals
from abreast.workload.traces.calls import DAY_S
from abreast.workload.traces.corpus import REAL_BLOCK_SIZE, Corpus, TraceInfo
from abreast.workload.traces.expiry import SHORT_LIFETIME_S, ExpiringCache
from abreast.workload.traces.session import Session

MONTH_DAYS = 30
FEWEST_DAYS = 7  # anything shorter lacks the weekend, or the working days
_MOST_SHORT = 0.05  # of a month's input
_BAND_TOKENS = 4000  # providers' long-context rates start at or near multiples of it


class Pace(NamedTuple):
    """How often a month holds each trace."""

    plays: list[float]  # empty if that is unknown
    logged_days: list[float]  # the shortest and the longest span, if logs were to set it


def pace_of(spans_s: Sequence[float | None], inputs: Sequence[int], sessions: float | None) -> Pace:
    """Spread a month's `sessions` over some traces, or else go by the spans of their logs.

    A tool that was first used this week has short logs. Its traces count once, as they happened,
    unless they are so much of the traffic that their pace matters.
    """
    if sessions:
        return Pace([sessions / len(spans_s)] * len(spans_s), [])
    if all(span_s is None for span_s in spans_s):
        return Pace([], [])
    days = np.array([span_s or 0 for span_s in spans_s]) / DAY_S
    ends = (np.floor(10 * np.array([days.min(), days.max()])) / 10).tolist()
    plays = MONTH_DAYS / np.where(is_short := days < FEWEST_DAYS, MONTH_DAYS, days)
    tokens = plays * inputs
    is_known = not is_short.all() and tokens[is_short].sum() <= _MOST_SHORT * tokens.sum()
    return Pace(plays.tolist() if is_known else [], ends)


def month_of(
    corpus: Corpus, everything: Sequence[TraceInfo], scale: int, sessions: float | None
) -> MonthTotals | None:
    """Return the part of a month that `corpus` holds, where `everything` has `sessions` in it."""
    is_distilled = any(info.block_size * scale < REAL_BLOCK_SIZE for info in everything)
    spans_s = [None if is_distilled else info.span_s for info in everything]
    often, days = pace_of(spans_s, [info.input_tokens for info in everything], sessions)
    if not often:
        return MonthTotals(logged_days=days) if days else None
    plays = {info.id: times for info, times in zip(everything, often, strict=True)}
    sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(5))
    for index, info in enumerate(corpus.traces):
        sizes = corpus.recorded_sizes(index).tolist()
        for turn, cacheable, expiring in _reuse(corpus.session(index)):
            prompt, reply = sizes[turn]
            # Scaling rounds a prompt down, and so what it shares with an earlier one.
            row = 1, prompt, reply, min(prompt, cacheable * scale), min(prompt, expiring * scale)
            sums[math.ceil(prompt / _BAND_TOKENS)] += plays[info.id] * np.array(row)
    kept, whole = (
        np.sum([[plays[i.id], plays[i.id] * i.input_tokens] for i in infos], axis=0).tolist()
        for infos in (corpus.traces, everything)
    )
    return MonthTotals(
        logged_days=days,
        sessions=round(kept[0], 6),
        left_out_sessions=round(whole[0] - kept[0], 6),
        left_out_input_share=round(1 - kept[1] / whole[1], 6),
        is_distilled=is_distilled,
        bands=[Band(*(float(f"{n:.12g}") for n in sums[band])) for band in sorted(sums)],
    )


def _reuse(session: Session) -> Iterator[tuple[int, int, int]]:
    """Yield each turn, the tokens that a perfect cache serves, and those that had expired."""
    perfect, short = ExpiringCache(math.inf), ExpiringCache(SHORT_LIFETIME_S)
    for start_s, index in sorted((t.recorded_start_s, n) for n, t in enumerate(session.turns)):
        cacheable = perfect.add(words := session.words(index), start_s)
        yield index, cacheable, cacheable - short.add(words, start_s)
