"""Put a route's harms in order, the worst first."""

import math
from typing import NamedTuple

from abreast.analysis.summary import Comparison, Finding, Summary, points_beside

HARMS = ("more_failures", "costs_more", "slow_minority", "slower_decode", "worse_under_load")


class Harm(NamedTuple):
    """A finding of harm or, without one, the overhead to the first token."""

    finding: Finding | None
    comparison: Comparison


def headline_rung(comparisons: list[Comparison]) -> Comparison:
    """Return, of one route's comparisons, the lightest that has pairs and no queueing."""
    return min(comparisons, key=lambda c: (not c.pairs, c.upstream_saturated, c.concurrency))


def harms_of(summary: Summary, model: str, arm: str) -> list[Harm]:
    """Return the overhead, and each kind of harm at the rung where it is worst.

    They rank by how much they add to the bill or to a reply's time. A failure outranks both.
    """
    rungs = {c.concurrency: c for c in summary.comparisons if (c.model, c.arm) == (model, arm)}
    harms = [
        Harm(finding, rungs[finding.concurrency])
        for finding in summary.findings
        if (finding.model, finding.arm) == (model, arm)
        if finding.code in HARMS and finding.concurrency
    ]
    harms.append(Harm(None, headline_rung([*rungs.values()])))
    worst: dict[str | None, Harm] = {}
    for harm in sorted(harms, key=lambda each: _size(each, summary), reverse=True):
        worst.setdefault(harm.finding.code if harm.finding else None, harm)
    return [*worst.values()]


def _size(harm: Harm, summary: Summary) -> tuple[float, float]:
    finding, comparison = harm
    if finding and finding.code == "more_failures":
        return math.inf, finding.figures["share"] or 0
    if finding:
        return finding.figures["worse_by"] or 0, 0
    ttft = comparison.ttft_ms
    reply_ms = points_beside(comparison, summary.points)[comparison.baseline].e2e_ms.mean
    return ((ttft.delta or 0) / reply_ms if reply_ms and (ttft.low or 0) > 0 else -1), 0
