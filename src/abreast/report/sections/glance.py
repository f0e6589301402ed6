"""The one table of the screen, which fits 80 columns."""

from collections.abc import Callable, Iterable
from decimal import Decimal

from abreast.analysis.hop import tapped_hop
from abreast.analysis.numbers import (
    UNKNOWN,
    dollars,
    number,
    percent,
    score,
    score_with_interval,
    with_interval,
)
from abreast.analysis.routing import has_classifier
from abreast.analysis.statistics import add_up
from abreast.analysis.summary import Comparison, Mix, Point, Summary
from abreast.analysis.table import key_of
from abreast.levels import level_of
from abreast.report.document import Document, Paragraph, Table
from abreast.report.reward_claims import ROLLOUTS, in_bulk, marked_cost, per_point, unseen_legend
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
    if "done" in columns and all(_is_complete(point) for point in points):
        columns.remove("done")
    table, several_models = Table(columns), len(models_of(summary)) > 1
    for point, row in zip(points, rows, strict=True):
        table.add(point.model * several_models, *(row[name] for name in columns))
        if (c := compared.get(key_of(point))) and c.mix and 0 < (c.mix.strong_share or 0) < 1:
            mixed = _mixed(c, c.mix)
            table.add(point.model * several_models, *(mixed.get(name, UNKNOWN) for name in columns))
    legend = " ".join(_legend(summary, points, columns))
    return [table, *([Paragraph(legend, "quiet")] if legend else [])]


def decision_table(summary: Summary) -> Document:
    """Return the table of a comparison on tasks, at each model's first rung."""
    firsts = {c.model: c.concurrency for c in reversed(summary.comparisons) if c.reward}
    return glance(summary, [p for p in summary.points if firsts.get(p.model) == p.concurrency])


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
    if "difference" in columns:
        yield "Over the rollouts that every arm completed [95% interval]."
    costs = {"$/session", "$/M tok", "$/1k"} & {*columns}
    if not costs and {"first token ms", "difference"} & {*columns}:
        yield "Cost is unknown."
    if "$/1k" in columns:
        is_open = any(p.coverage and p.coverage.cut + p.coverage.ungraded for p in points)
        yield f"Dollars are for {ROLLOUTS:,} tasks{', graded or not' * is_open}."
    if {"saved/pt", "paid/pt"} & {*columns}:
        yield "A point is 0.01 of reward; ≥ marks a floor, where reward may not differ."
    if any(point.usd_per_correct_is_lower_bound for point in points) and "$/1k" in columns:
        yield "Where $/1k has ≥, the row counts no classifier."
    if judged := [point.judging for point in summary.points if point.judging]:
        usd = add_up((each.cost_usd for each in judged), Decimal(0))
        cost = "an unknown sum" if usd is None else dollars(usd)
        yield f"The judge cost {cost} in all, which is in no row."
    if level_of(points[0]).column in columns and any(_queues(point, summary) for point in points):
        yield "* The upstream queues."
    if summary.workload == "traces" and any(map(has_classifier, points)):
        yield "Costs leave a classifier out."
    if costs and (words := unseen_legend(points)):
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


def _is_complete(point: Point) -> bool:
    return point.coverage is not None and point.coverage.completed == point.coverage.expected


def _graded(point: Point, c: Comparison | None) -> Row:
    coverage, trade = point.coverage, c.tradeoff if c else None
    return {
        "done": f"{coverage.completed:,}/{coverage.expected:,}" if coverage else UNKNOWN,
        "reward": score(point.paired.mean_reward),
        "$/1k": marked_cost(in_bulk(point.paired.usd_per_rollout), point),
        "saved/pt": per_point(trade.saved_per_point) if trade else UNKNOWN,
        "paid/pt": per_point(trade.paid_per_point) if trade else UNKNOWN,
        "difference": score_with_interval(c.reward) if c and c.reward else UNKNOWN,
        "p50 ms": number(point.paired.e2e_ms.p50),
    }


def _mixed(c: Comparison, mix: Mix) -> Row:
    """The random mix that costs what the router above it does."""
    rate = "saved/pt" if mix.strong == c.baseline else "paid/pt"
    return {
        "arm": "random mix",
        "reward": score(mix.mix_reward),
        "$/1k": dollars(in_bulk(mix.mix_usd_per_rollout)),
        rate: dollars(in_bulk(mix.mix_usd_per_point)),
    }
