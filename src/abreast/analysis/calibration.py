"""Hold abreast's own figures against an endpoint's true times, and find where they part."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from abreast.analysis.statistics import Floats
from abreast.analysis.summary import Figures, Summary
from abreast.records import Machine, Record

MOST_MEDIAN_ERROR_MS, MOST_P99_ERROR_MS = 1.0, 5.0
MOST_ENDPOINT_LATE_MS = 50.0  # a twentieth of a reply
FIRST_LANES, MOST_LANES = 64, 8192
_CLOSE_ENOUGH = 1.15

Limit = Literal["abreast", "endpoint"]


class Step(Figures, frozen=True, kw_only=True):
    """One load. An error is the size of a request's difference from the endpoint's own time."""

    lanes: int
    requests: int
    failed: int
    tokens_per_s: float | None  # with every lane streaming
    cpu_share: float | None  # of one core, likewise
    ttft_error_p50_ms: float | None
    ttft_error_p99_ms: float | None
    tpot_error_p99_percent: float | None
    client_saturated: bool
    endpoint_behind: bool
    accurate: bool  # nothing failed, the TTFT error is small, and abreast is not saturated

    @property
    def limit(self) -> Limit | None:
        """Who stands in the way of a higher load. A late endpoint can spoil its own truth."""
        if self.endpoint_behind and not self.client_saturated:
            return "endpoint"
        return None if self.accurate else "abreast"


class Calibration(Figures, frozen=True, kw_only=True):
    """This machine's error and ceiling. The error is that of the lightest step."""

    machine: Machine
    ttft_error_p50_ms: float | None
    ttft_error_p99_ms: float | None
    ceiling_lanes: int | None  # None if no step was accurate
    ceiling_tokens_per_s: float | None
    limited_by: Limit | None  # None if no step reached a limit
    steps: list[Step]  # by load


def step_of(lanes: int, summary: Summary, records: Iterable[Record]) -> Step:
    """Judge one run against the calibration endpoint."""
    measured = [record for record in records if record.phase == "measure"]
    rows = [
        (r.ttft_ms, r.e2e_ms, truth["ttft_ms"], truth["e2e_ms"], truth["late_ms"], r.output_tokens)
        for r in measured
        if r.ok and (truth := (r.raw_usage or {}).get("truth"))
    ]
    ttft, e2e, true_ttft, true_e2e, late, tokens = np.array(rows, float).reshape(-1, 6).T
    p50, p99 = (_percentile(abs(ttft - true_ttft), percent) for percent in (50, 99))
    tpot_error = abs((e2e - ttft) / (true_e2e - true_ttft) - 1)
    tokens_per_s = cpu_share = None
    if rows:
        # Lanes start and end at different times, so the averages of the run would be too low.
        lane_s = sum(record.total_ms for record in measured) / 1000 / lanes
        run_s = max(record.sent_s + record.total_ms / 1000 for record in measured)
        tokens_per_s = round(float(tokens.sum()) / lane_s, 1)
        if (share := summary.points[0].cpu_share) is not None:
            cpu_share = round(min(1.0, share * run_s / lane_s), 3)
    saturated = any(finding.code == "client_saturated" for finding in summary.findings)
    small = p50 is not None and p50 <= MOST_MEDIAN_ERROR_MS and (p99 or 0) <= MOST_P99_ERROR_MS
    return Step(
        lanes=lanes,
        requests=len(measured),
        failed=len(measured) - len(rows),
        tokens_per_s=tokens_per_s,
        cpu_share=cpu_share,
        ttft_error_p50_ms=p50,
        ttft_error_p99_ms=p99,
        tpot_error_p99_percent=_percentile(100 * tpot_error, 99),
        client_saturated=saturated,
        endpoint_behind=(_percentile(late, 90) or 0) > MOST_ENDPOINT_LATE_MS,
        accurate=small and len(rows) == len(measured) and not saturated,
    )


def next_lanes(steps: Sequence[Step]) -> int | None:
    """Return the load that tells most about the ceiling, or None once it is known."""
    if not steps:
        return FIRST_LANES
    high = min((step.lanes for step in steps if step.limit), default=None)
    low = max((step.lanes for step in steps if not step.limit), default=None)
    if low is None:
        return (high or 0) // 4 or None
    if high is None:
        return low * (4 if low < 1024 else 2) if low < MOST_LANES else None
    middle = round(math.sqrt(low * high))
    return middle if high / low > _CLOSE_ENOUGH and low < middle < high else None


def calibration_of(steps: Iterable[Step], machine: Machine) -> Calibration:
    """Sum the steps up. The ceiling is the last accurate step that has no limit below it."""
    ordered = sorted(steps, key=lambda step: step.lanes)
    ceiling, limit = None, None
    for step in ordered:
        ceiling = step if step.accurate else ceiling
        if limit := step.limit:
            break
    return Calibration(
        machine=machine,
        ttft_error_p50_ms=ordered[0].ttft_error_p50_ms,
        ttft_error_p99_ms=ordered[0].ttft_error_p99_ms,
        ceiling_lanes=ceiling.lanes if ceiling else None,
        ceiling_tokens_per_s=ceiling.tokens_per_s if ceiling else None,
        limited_by=limit,
        steps=ordered,
    )


def _percentile(values: Floats, percent: int) -> float | None:
    return round(float(np.percentile(values, percent)), 3) if len(values) else None
