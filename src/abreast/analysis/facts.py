"""What the figures depend on besides the records: whether the baseline queues."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from abreast.analysis.arranged import Analysis
from abreast.analysis.chance import beyond_chance
from abreast.analysis.point_data import PointData
from abreast.analysis.statistics import Floats, median
from abreast.analysis.summary import LedgerCheck
from abreast.analysis.table import Requests
from abreast.levels import Level

SMALLEST_SLOWDOWN_MS = {"ttft_ms": 5.0, "tpot_ms": 0.5}
SLOWDOWN, PLAIN_SLOWDOWN = 1.5, 2.5
SIMILAR_SIZE, SIZE_SLACK_TOKENS = 1.25, 64
MOST_QUIET, MOST_BUSY = 200, 20_000


class Slowdown(NamedTuple):
    """A median with little load and with this rung's, for prompts of like size."""

    metric: str
    quiet_ms: float
    busy_ms: float
    quiet_level: Level  # the lightest rung's, which is judged by its own quiet moments


class Queueing(NamedTuple):
    """The baseline's requests slow each other down."""

    since: Level  # the lightest load at which they do
    slowdown: Slowdown | None  # None if only a lighter rung shows it: more load ends no queue


class RungFacts(NamedTuple):
    """What is settled about one model at one concurrency before its figures are worked out."""

    arms: list[PointData]  # the baseline first
    queueing: Queueing | None
    ledgers: list[LedgerCheck]  # of the whole run


def facts_by_rung(analysis: Analysis, ledgers: list[LedgerCheck]) -> Iterator[RungFacts]:
    """Yield the facts of each rung, in the order of `Analysis.rungs`."""
    lightest: dict[str, PointData] = {}
    queued_since: dict[str, Level] = {}
    for rung in (rungs := analysis.rungs()):
        model, _, concurrency = rung[0].key
        level = Level(concurrency, rung[0].rate)
        reference, queueing = lightest.setdefault(model, rung[0]), None
        if (rung[0].measured.succeeded().in_flight > 1).any():
            slowdown = _slowdown(rung[0], reference, len(rungs))
            if slowdown or model in queued_since:
                queueing = Queueing(queued_since.setdefault(model, level), slowdown)
        yield RungFacts(rung, queueing, ledgers)


def _slowdown(baseline: PointData, lightest: PointData, rungs: int) -> Slowdown | None:
    """Tell whether load slows the baseline, judged by the lightest rung or by quiet moments."""
    quiet, busy = lightest.measured.succeeded(), baseline.measured.succeeded()
    if lightest is baseline:
        typical = float(np.median(busy.in_flight))
        is_quiet = (busy.in_flight <= max(1, typical / 4)) & (typical > 1)
        quiet, busy = busy.take(is_quiet), busy.take(~is_quiet)
    quiet = quiet.take(np.s_[:: len(quiet) // MOST_QUIET + 1])
    busy = busy.take(np.s_[:: len(busy) // MOST_BUSY + 1])
    for metric, smallest_ms in SMALLEST_SLOWDOWN_MS.items():
        alone, in_company, rounds = _like_for_like(quiet, busy, metric)
        before, after = median(alone), median(in_company)
        if not (before and after and after > max(SLOWDOWN * before, before + smallest_ms)):
            continue
        tries = len(SMALLEST_SLOWDOWN_MS) * rungs
        if beyond_chance(np.log(in_company / alone), rounds, np.log(PLAIN_SLOWDOWN), tries):
            return Slowdown(metric, before, after, Level(lightest.key.concurrency, lightest.rate))
    return None


def _like_for_like(quiet: Requests, busy: Requests, metric: str) -> Floats:
    """Set each quiet request beside the busy ones of its size and round, and give that round.

    Then neither size nor a slow spell, in which requests pile up, can pass for load. Where there
    are none of its size, smaller ones stand in, which can only understate a slowdown.
    """
    busy_sizes, busy_rounds, busy_values = _sizes(busy), busy.round, getattr(busy, metric)
    if metric == "ttft_ms":  # abreast's own lateness grows with the load too
        busy_values -= np.nan_to_num(busy.clock_lag_ms)
    matched = []
    for size, round_, value in zip(_sizes(quiet), quiet.round, getattr(quiet, metric), strict=True):
        no_larger = (busy_rounds == round_) & (busy_sizes <= SIMILAR_SIZE * size).all(axis=1)
        alike = no_larger & (busy_sizes >= size / SIMILAR_SIZE).all(axis=1)
        theirs = median(busy_values[alike if alike.any() else no_larger]) or 0
        if theirs > 0 and value > 0:
            matched.append((value, theirs, round_))
    return np.array(matched).reshape(-1, 3).T


def _sizes(requests: Requests) -> Floats:
    """Return each prompt's whole length, and the part of it that is new."""
    planned = requests.planned_input_tokens
    whole = np.where(np.isnan(planned), requests.input_tokens, planned) + SIZE_SLACK_TOKENS
    return np.stack([whole, whole - np.nan_to_num(requests.cacheable_tokens)], axis=1)
