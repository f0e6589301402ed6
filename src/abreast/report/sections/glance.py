"""The one table of the screen, which fits 80 columns."""

from collections.abc import Callable, Iterable

from abreast.analysis.hop import tapped_hop
from abreast.analysis.numbers import (
    UNKNOWN,
    number,
    percent,
    score,
    score_with_interval,
    with_interval,
)
from abreast.analysis.routing import has_classifier
from abreast.analysis.summary import Comparison, Point, Summary
from abreast.analysis.table import key_of
from abreast.levels import level_of
from abreast.report.document import Document, Paragraph, Table
from abreast.report.reward_claims import marked_cost, per_correct, unseen_legend
from abreast.report.sections.grouping import models_of, rungs_of

Row = dict[str, str]


def glance(summary: Summary, points: list[Point]) -> Document:
    """Return a row for each of these points. A column in which nothing is known is left out."""
    if not points:
        return []
    compared = {key_of(comparison): comparison for comparison in summary.comparisons}
    cells: Callable[[Point, Comparison | None], Row] = _replayed if compared else _alone
    cells = _graded if summary.workload == "tasks" else cells
    rows = [
        {"arm": p.arm, level_of(p).column: _lanes(p, summary)} | cells(p, compared.get(key_of(p)))
        for p in points
    ]
    columns = [name for name in rows[0] if any(row[name] != UNKNOWN for row in rows)]
    if "$/session" in columns:
        columns = [name for name in columns if name != "$/M tok"]
    table, several_models = Table(columns), len(models_of(summary)) > 1
    for point, row in zip(points, rows, strict=True):
        table.add(point.model * several_models, *(row[name] for name in columns))
    legend = " ".join(_legend(summary, points, columns))
    return [table, *([Paragraph(legend, "quiet")] if legend else [])]


def _queues(point: Point, summary: Summary) -> bool:
    saturated = {(c.model, c.concurrency) for c in summary.comparisons if c.upstream_saturated}
    return (point.model, point.concurrency) in saturated


def _lanes(point: Point, summary: Summary) -> str:
    lanes = f"{level_of(point)}{'*' * _queues(point, summary)}"
    return lanes if len(rungs_of(summary)) > 1 else UNKNOWN


def _legend(summary: Summary, points: list[Point], columns: list[str]) -> Iterable[str]:
    if "first token ms" in columns:
        yield f"Medians: {points[0].arm}'s own, and what each arm adds [95% interval]."
    if "hop ms" in columns:
        yield "Hop: to the first token, without the upstream's time."
    if "first token ms" in columns and not {"$/session", "$/M tok"} & {*columns}:
        yield "Cost is unknown."
    if "difference" in columns:
        yield "Over the rollouts that every arm completed [95% interval]."
    if level_of(points[0]).column in columns and any(_queues(point, summary) for point in points):
        yield "* The upstream queues."
    if summary.workload == "traces" and any(map(has_classifier, points)):
        yield "Costs leave a classifier out."
    if {"$/session", "$/M tok", "per correct"} & {*columns} and (words := unseen_legend(points)):
        yield words.strip()


def _replayed(point: Point, c: Comparison | None) -> Row:
    own = point.paired
    return {
        "failed": percent(point.error_rate),
        "first token ms": with_interval(c.ttft_ms) if c else number(own.ttft_ms.p50),
        "last token ms": with_interval(c.e2e_ms) if c else number(own.e2e_ms.p50),
        "hop ms": number(hop.delta, signed=True) if c and (hop := tapped_hop(c)) else UNKNOWN,
    } | _costs(point)


def _alone(point: Point, _: Comparison | None) -> Row:
    return {
        "failed": percent(point.error_rate),
        "TTFT p50 / p90 ms": f"{number(point.ttft_ms.p50)} / {number(point.ttft_ms.p90)}",
        "TPOT ms": number(point.tpot_ms.p50),
        "out tok/s": number(point.output_tokens_per_s),
        "cached": percent(point.cache_read_share),
    } | _costs(point)


def _costs(point: Point) -> Row:
    is_scaled = point.usd_per_session_is_estimate and point.usd_per_session is not None
    return {
        "$/session": "~" * is_scaled + marked_cost(point.usd_per_session, point),
        "$/M tok": marked_cost(point.paired.usd_per_million_tokens.value, point),
    }


def _graded(point: Point, c: Comparison | None) -> Row:
    coverage = point.coverage
    return {
        "done": f"{coverage.completed:,}/{coverage.expected:,}" if coverage else UNKNOWN,
        "reward": score(point.paired.mean_reward),
        "difference": score_with_interval(c.reward) if c and c.reward else UNKNOWN,
        "per correct": per_correct(point),
        "median ms": number(point.paired.e2e_ms.p50),
    }
