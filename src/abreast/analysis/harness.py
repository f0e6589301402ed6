"""What the official harness, and the relay in front of it, say about a point."""

import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from abreast.analysis.statistics import distribution, known, tidy
from abreast.analysis.summary import Relay
from abreast.analysis.table import PointData, Requests
from abreast.records import ArmRound, HarnessReport


def harness_of(
    reports: Iterable[ArmRound], measured: Requests | None = None
) -> HarnessReport | None:
    """Return the harness's reports on a point's rounds as one: valid only if every round is."""
    rounds = [report.harness for report in reports if report.harness]
    if not rounds:
        return None
    verdicts = {each.submission_valid for each in rounds}
    return HarnessReport(
        version=rounds[0].version,
        scenario=rounds[0].scenario,
        submission_valid=False if False in verdicts else None if None in verdicts else True,
        invalid_reasons=sorted({reason for each in rounds for reason in each.invalid_reasons}),
        official_corpus=all(each.official_corpus for each in rounds),
        context_overflows=_total([each.context_overflows for each in rounds]),
        unrecorded_requests=_total([each.unrecorded_requests for each in rounds]),
        cut_off_on_pace=_cut_off_on_pace(measured) if measured else 0,
        output_tokens_per_s=_mean([each.output_tokens_per_s for each in rounds]),
        theoretical_cache_hit_rate=_mean([each.theoretical_cache_hit_rate for each in rounds]),
    )


def _cut_off_on_pace(measured: Requests) -> int:
    """Count the cut-off replies that were merely long: the slowest good pace would not be done."""
    good = measured.succeeded()
    ttft_ms, tpot_ms = (known(times).max(initial=0) for times in (good.ttft_ms, good.tpot_ms))
    due_ms = ttft_ms + measured.planned_output_tokens * tpot_ms
    return int(((measured.cut_off == 1) & (measured.total_ms < due_ms)).sum())


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _mean(values: Sequence[float | None]) -> float | None:
    return None if None in values else tidy(statistics.fmean(value or 0 for value in values))


def relay_of(data: PointData) -> Relay | None:
    """Return what the relay added, if there was one."""
    measured = data.measured
    if np.isnan(measured.relay_ms).all():
        return None
    return Relay(
        added_ms=distribution(measured.relay_ms), slot_wait_ms=distribution(measured.throttled_ms)
    )
