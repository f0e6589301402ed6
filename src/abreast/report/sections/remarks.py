"""What qualifies a run's figures: failed gates, and remarks on how it went."""

from collections.abc import Iterator

from abreast.analysis.numbers import dollars, duration, number
from abreast.analysis.summary import GateResult, Point, Summary
from abreast.report.sections.grouping import place_of

_NOTABLE_STALL_MS, _NOTABLE_STALL_TOKENS = 100.0, 10
_FULL_LOAD = 0.8


def failed_gates(summary: Summary) -> list[GateResult]:
    """Return them, but a point that fails a gate on its evidence needs no further complaints."""
    failed, absent = [], set()
    for gate in summary.gates:
        if not gate.passed and place_of(gate) not in absent:
            failed.append(gate)
            if gate.kind == "evidence":
                absent.add(place_of(gate))
    return failed


def gate_words(gate: GateResult) -> str:
    """Say where a gate was judged, and what was found."""
    return ": ".join(filter(None, [place_of(gate), gate.message]))


def remarks(summary: Summary) -> Iterator[str]:
    """Yield the notes on the run, the reason for an early stop first, and then on its points."""
    yield from summary.notes
    for point in summary.points:
        if words := "; ".join(_remarks_on(point)):
            yield f"{place_of(point)}: {words}."
    for c in summary.comparisons:
        if c.e2e_ms.pairs < c.pairs and not c.reward:
            yield (
                f"{place_of(c)}: the end-to-end overhead rests on the "
                f"{c.e2e_ms.pairs:,} of {c.pairs:,} pairs whose replies are equally long."
            )
    for check in summary.ledgers:
        if check.other_rows:
            yield f"{check.other_rows:,} ledger rows of {check.arm} are not from this run."


def _remarks_on(point: Point) -> Iterator[str]:
    if point.throttled_s:
        yield f"throttled for {number(point.throttled_s)} s of {duration(point.measured_s)}"
    if point.failed_priming:
        yield f"{point.failed_priming:,} priming requests failed, which left the cache colder"
    if not point.coverage and (empty := point.requests - point.failed - point.ttft_ms.count):
        yield f"{empty:,} replies ended properly but held no token"
    stall_ms = point.longest_stall_ms.max or 0
    if stall_ms > max(_NOTABLE_STALL_MS, _NOTABLE_STALL_TOKENS * (point.tpot_ms.p50 or 0)):
        yield f"the longest stall inside a reply was {number(stall_ms)} ms"
    lanes = None if point.coverage or point.rate or point.concurrency == 1 else point.playing_lanes
    if lanes and lanes < _FULL_LOAD * point.concurrency:
        yield (
            f"only {number(lanes)} lanes were playing on average, so throughput is understated "
            "(`duration_s` keeps them all busy)"
        )
    if point.abandoned_turns:
        yield f"{point.abandoned_turns:,} turns were not sent after a context overflow or a timeout"
    if point.failed and point.requests_without_usage and point.cost_usd is not None:
        yield f"{point.requests_without_usage:,} failures may be billed on top of the cost"
    if point.claimed_cost_usd:
        yield f"the route itself claims a cost of {dollars(point.claimed_cost_usd)}"
