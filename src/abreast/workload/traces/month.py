"""What a month of a corpus's traffic sends: as stated, or at the pace of the logs behind it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from abreast.records import Band, MonthTotals
from abreast.workload.traces.corpus import REAL_BLOCK_SIZE, Corpus, TraceInfo
from abreast.workload.traces.expiry import SHORT_LIFETIME_S, ExpiringCache
from abreast.workload.traces.session import Session

DAY_S, MONTH_DAYS = 86_400, 30
FEWEST_DAYS = 7  # anything shorter lacks the weekend, or the working days
_BAND_TOKENS = 4000  # the sizes at which providers' long-context rates start are multiples of it


def plays_a_month(span_s: float | None) -> float | None:
    """Return how often a month holds a trace of logs of this span, if they can stand for one."""
    return MONTH_DAYS * DAY_S / span_s if span_s and span_s >= FEWEST_DAYS * DAY_S else None


def logged_days(spans_s: Sequence[float | None]) -> list[float]:
    """Return the shortest and the longest span, if any is known. A trace without one has 0."""
    days = sorted(math.floor(10 * (span_s or 0) / DAY_S) / 10 for span_s in spans_s)
    return [days[0], days[-1]] if any(span_s is not None for span_s in spans_s) else []


def month_of(
    corpus: Corpus, everything: Sequence[TraceInfo], scale: int, sessions: float | None
) -> MonthTotals | None:
    """Return the part of a month that `corpus` holds, where `everything` has `sessions` in it."""
    is_distilled = any(info.block_size * scale < REAL_BLOCK_SIZE for info in everything)
    days = [] if sessions or is_distilled else logged_days([info.span_s for info in everything])
    if not (sessions or days):
        return None
    plays = {
        info.id: (sessions / len(everything) if sessions else plays_a_month(info.span_s)) or 0
        for info in everything
    }
    if not all(plays.values()):
        return MonthTotals(logged_days=days)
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
