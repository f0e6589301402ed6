"""Reports that need no run: a plan, a corpus's statistics and a calibration."""

import itertools

from abreast.analysis.calibration import MOST_MEDIAN_ERROR_MS, MOST_P99_ERROR_MS, Calibration, Step
from abreast.analysis.numbers import count, dollars, duration, number, percent, span
from abreast.analysis.plan import FAST, SLOW, Plan
from abreast.errors import first_few
from abreast.levels import level_of
from abreast.report.document import Document, Heading, Items, Mark, Paragraph, Table
from abreast.workload.traces.corpus import CorpusStats

_MOST_IDS_SHOWN = 8


def _tokens(tokens: int) -> str:
    return f"{tokens / 1e6:,.1f}M" if tokens >= 1e6 else count(tokens)


def _left_out(ids: list[str]) -> list[str]:
    if not ids:
        return []
    shown = first_few(ids, _MOST_IDS_SHOWN)
    return [f"{len(ids):,} left out as over the context limit: {shown}."]


def _priming(plan: Plan) -> Document:
    if not (priming := plan.priming):
        return []
    cost = f", and {span(priming.cost_usd, dollars)}" if priming.cost_usd else ""
    return [
        Paragraph(
            f"Of that, priming takes {span(priming.requests, count)} requests with "
            f"{span(priming.tokens, _tokens)} tokens{cost}. It fills the cache before a lane "
            "enters a session midway, and is not measured."
        )
    ]


def _margins(plan: Plan) -> Document:
    if not plan.margins:
        return []
    shares = dict.fromkeys(each.differing for each in plan.margins)
    table = Table(["margin", *(f"{percent(share)} differ" for share in shares)])
    for margin, own in itertools.groupby(plan.margins, lambda each: each.margin):
        table.add("", f"{margin:g}", *(count(each.tasks) for each in own))
    legend = (
        "So many tasks show, four times in five, that an arm as good as the baseline loses less "
        f"than the margin, by the share on which the two differ. There are {plan.traces:,}."
    )
    return [Paragraph("Tasks needed for a margin of reward:"), table, Paragraph(legend, "quiet")]


def plan_report(plan: Plan) -> Document:
    """Lay a plan out."""
    table = Table(
        [
            "arm",
            level_of(plan.points[0]).column,
            "requests",
            "input tokens",
            "output tokens",
            "cost",
        ]
    )
    for p in filter(None, (*plan.points, plan.judging)):
        tokens = span(p.input_tokens, _tokens), span(p.output_tokens, _tokens)
        cost = span(p.cost_usd or (None, None), dollars)
        table.add(p.model, p.arm, str(level_of(p)), span(p.requests, count), *tokens, cost)
    cost = f"costs {span(plan.cost_usd, dollars)}" if plan.cost_usd else "has no known cost"
    notes = [
        *plan.warnings,
        f"{plan.traces:,} {plan.workload}, sha256 {plan.traces_sha256}",
        *_left_out(plan.left_out),
        *plan.notes,
        *(f"Gate: {gate}" for gate in plan.gates),
        f"Class {plan.run_class}{f': {plan.stamp}' if plan.stamp else ''}.",
        f"Recipe digest {plan.recipe_digest}",
    ]
    return [
        Heading(plan.name, level=1),
        Paragraph(
            f"The recipe is valid. It sends {span(plan.requests, count)} requests with "
            f"{span(plan.tokens, _tokens)} tokens, takes {span(plan.seconds, duration)}, "
            f"and {cost}.",
            "strong",
        ),
        table,
        *_priming(plan),
        Paragraph(
            f"Ranges run from a slow server (first token after {SLOW.ttft_s:g} s, "
            f"{SLOW.tokens_per_s:g} tokens/s) to a fast one ({FAST.ttft_s:g} s, "
            f"{FAST.tokens_per_s:g} tokens/s), and from a perfect cache to none. Starting "
            "services and a few tiny probes are not included.",
            "quiet",
        ),
        *_margins(plan),
        Items([("", note) for note in notes]),
    ]


def corpus_report(name: str, stats: CorpusStats) -> Document:
    """Lay a corpus's statistics out."""
    table = Table(["", "p50", "p90", "max"])
    for label, spread in (
        ("input tokens per request", stats.input_tokens),
        ("output tokens per request", stats.output_tokens),
        ("requests per trace", stats.calls_per_trace),
        ("peak context per trace", stats.peak_context),
    ):
        table.add("", label, count(spread.p50), count(spread.p90), count(spread.max))
    notes = [
        f"{stats.main_turns:,} top-level requests, and {stats.subagent_inner_requests:,} in "
        f"{stats.subagent_groups:,} subagent groups.",
        f"{stats.streams:,} streams, of which {stats.hidden_chains:,} are hidden chains.",
        f"Block size: {', '.join(map(str, stats.block_sizes))}. "
        f"Subagent times: {', '.join(stats.subagent_time_bases) or 'none'}.",
        *_left_out(stats.left_out),
        *stats.notes,
        f"sha256 {stats.sha256}",
    ]
    return [
        Heading(name, level=1),
        Paragraph(
            f"{stats.traces:,} traces with {stats.total_model_requests:,} requests, "
            f"{stats.total_input_tokens:,} input and {stats.total_output_tokens:,} output tokens. "
            f"A perfect cache would serve {percent(stats.ideal_cache_hit_rate)} of the input.",
            "strong",
        ),
        table,
        Items([("", note) for note in notes]),
    ]


def calibration_report(found: Calibration) -> Document:
    """Lay a calibration out."""
    table = Table(["lanes", "tokens/s", "CPU", "error p50", "p99", "TPOT error", ""], labels=0)
    for step in found.steps:
        errors = step.ttft_error_p50_ms, step.ttft_error_p99_ms
        tpot = step.tpot_error_p99_percent
        load = count(step.lanes), count(step.tokens_per_s), percent(step.cpu_share)
        table.add("", *load, *map(number, errors), percent(tpot and tpot / 100), _outcome_of(step))
    machine = found.machine
    return [
        Heading("calibration", level=1),
        Paragraph(
            f"At {count(found.steps[0].lanes)} lanes abreast's TTFT is off by "
            f"{number(found.ttft_error_p50_ms)} ms at the median and "
            f"{number(found.ttft_error_p99_ms)} ms at p99.",
            "strong",
        ),
        _ceiling(found),
        table,
        Paragraph(
            "Errors are per request, against the true times of an endpoint in another process: "
            "TTFT in ms, and TPOT at p99. A load is accurate if no request fails, abreast is not "
            f"saturated, and the TTFT error is at most {MOST_MEDIAN_ERROR_MS:g} ms at the median "
            f"and {MOST_P99_ERROR_MS:g} ms at p99. Prompts have about 4,000 tokens and there is no "
            f"TLS. Measured on {count(machine.cores)} cores of "
            f"{machine.processor or machine.architecture}.",
            "quiet",
        ),
    ]


def _ceiling(found: Calibration) -> Paragraph:
    if found.ceiling_lanes is None:
        cause = "the endpoint fell behind" if found.limited_by == "endpoint" else "abreast was off"
        return Paragraph(
            f"No ceiling was found: {cause} even at the lightest load tried. Stop other programs, "
            "or use a machine with a core to spare.",
            "bad",
        )
    beyond = {
        "abreast": "For more, spread the lanes over processes with `workers`, on free cores.",
        "endpoint": "The endpoint was the limit, not abreast, whose ceiling may be higher.",
        None: "No higher load was tried, so the ceiling may be higher.",
    }
    return Paragraph(
        f"It is accurate up to {count(found.ceiling_lanes)} lanes, or "
        f"{count(found.ceiling_tokens_per_s)} tokens a second. {beyond[found.limited_by]}",
        "good",
    )


def _outcome_of(step: Step) -> Mark:
    if step.client_saturated:
        return Mark("fail", "client_saturated")
    if step.endpoint_behind:
        return Mark("warning", "endpoint behind")
    if step.failed:
        return Mark("fail", f"{step.failed:,} failed")
    return Mark("pass", "accurate") if step.accurate else Mark("fail", "error too large")
