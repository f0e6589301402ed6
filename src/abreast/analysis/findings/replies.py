"""Findings about what the replies say: their length, their usage and their author."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.findings.wording import finding
from abreast.analysis.pairing import Pairs, lengths_differ
from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding
from abreast.analysis.table import PointData
from abreast.recipe.model import Arm
from abreast.recipe.routes import Route, who_answered

NOTABLE_SHARE = 0.1
UNLIKE_LENGTH_FACTOR = 1.5
# Templates and tokenizers move the count of a prompt, but not by this factor.
PLAUSIBLE_PROMPT_FACTOR = 2.0

_CACHE_READS = {
    "chat": "prompt_tokens_details.cached_tokens",
    "responses": "input_tokens_details.cached_tokens",
    "messages": "cache_read_input_tokens",
}


def find_reply_faults(
    point: PointData, pairs: Pairs | None, route: Route, routes: list[Route], *, any_model: bool
) -> Iterator[Finding]:
    """Yield what is wrong with a point's replies.

    With `any_model` the arm may choose who answers, so its lengths and counts may differ too.
    """
    twins = None if any_model else pairs
    found = (
        None if any_model else _substitution(point, route, routes),
        _wrong_lengths(point, route.arm) or _unlike_lengths(point, twins),
        _missing_usage(point, twins, route.arm),
        _inconsistent_usage(point, twins),
        _hidden_reasoning(point),
    )
    return filter(None, found)


def _substitution(point: PointData, route: Route, routes: list[Route]) -> Finding | None:
    others = [
        (name, count)
        for name, count in point.served_models.most_common()
        if not route.asked_for(name) and who_answered(route, name, routes) != route.model.name
    ]
    if not others:
        return _refused_substitutes(point)
    listed = ", ".join(f"`{name}` ({count:,})" for name, count in others[:4])
    listed += f" and {len(others) - 4} more" if len(others) > 4 else ""
    requests = sum(count for _, count in others)
    return finding(
        "model_substituted",
        point.key,
        f"`{point.key.arm}` was asked for `{route.requested_model}`, but {requests:,} of "
        f"{point.served_models.total():,} replies came from {listed}. Each is priced as the model "
        "that answered, or not at all.",
        "If that is another name for the same model, add it to the model's `aliases`; otherwise "
        "check the route's fallbacks.",
        requests=requests,
    )


def _refused_substitutes(point: PointData) -> Finding | None:
    if not (count := point.notes["refused_substitute"]):
        return None
    return finding(
        "model_substituted",
        point.key,
        f"`{point.key.arm}` failed {count:,} requests because another model answered them. They "
        "may be billed all the same.",
        "Check the route's fallbacks.",
        requests=count,
    )


def _wrong_lengths(point: PointData, arm: Arm) -> Finding | None:
    good = point.measured.succeeded()
    good = good.take(~np.isnan(good.output_tokens + good.planned_output_tokens))
    wrong = int(lengths_differ(good.output_tokens, good.planned_output_tokens).sum())
    if wrong <= NOTABLE_SHARE * len(good):
        return None
    actual, planned = good.output_tokens.sum(), good.planned_output_tokens.sum()
    or_else = ", or try the other `output_limit_field`" if arm.api == "chat" else ""
    return finding(
        "output_length_ignored",
        point.key,
        f"On `{point.key.arm}`, {wrong:,} of {len(good):,} replies were not as long as the trace "
        f"asks: {actual:,.0f} tokens against {planned:,.0f} planned. Its throughput and cost "
        "describe other work, and end-to-end overhead uses only equally long pairs.",
        f"Check that the route passes the output limit on{or_else}."
        if actual > planned
        else "Set `extra_body = { ignore_eos = true }` (for `compare`, --ignore-eos) if the server "
        "knows it, and check that the route passes it on.",
        planned_tokens=planned,
        output_tokens=actual,
    )


def _unlike_lengths(point: PointData, pairs: Pairs | None) -> Finding | None:
    """Where no length is planned, the arms' replies should at least be alike."""
    if not pairs or not np.isnan(pairs.arm.planned_output_tokens).all():
        return None
    factor = median(pairs.arm.output_tokens / pairs.baseline.output_tokens)
    if factor is None or 1 / UNLIKE_LENGTH_FACTOR < factor < UNLIKE_LENGTH_FACTOR:
        return None
    return finding(
        "output_length_ignored",
        point.key,
        f"On `{point.key.arm}`, a typical reply is {factor:.2g} times as long as the baseline's. "
        "The arms did not do the same work, so their throughput and cost cannot be compared.",
        "Check that both routes give the model the same output cap.",
    )


def _missing_usage(point: PointData, pairs: Pairs | None, settings: Arm) -> Finding | None:
    good, arm = point.measured.succeeded(), point.key.arm
    on_request = settings.api == "chat" and settings.stream
    usage = "`stream_options.include_usage` and the usage event" if on_request else "`usage`"
    if partial := point.notes["partial_input"]:
        return finding(
            "usage_missing",
            point.key,
            f"On `{arm}`, {partial:,} replies counted under half of their prompt and no cache "
            "reads, which Messages counts apart. Throughput and cost are unknown.",
            "Check that the route passes `cache_read_input_tokens` and "
            "`cache_creation_input_tokens` on.",
            requests=partial,
        )
    if missing := int(np.isnan(good.input_tokens + good.output_tokens).sum()):
        return finding(
            "usage_missing",
            point.key,
            f"On `{arm}`, {missing:,} of {len(good):,} replies had no token counts, so throughput "
            "and cost are unknown, and so is those replies' TPOT.",
            f"Check that the route passes {usage} on.",
            requests=missing,
        )
    baseline_reports = pairs is not None and not np.isnan(pairs.baseline.cached_tokens).all()
    missing = int(np.isnan(good.cached_tokens).sum())
    if not missing or not (baseline_reports or point.tally.cost_is_upper_bound):
        return None
    bound = ", so the cost is an upper bound" if point.tally.cost_is_upper_bound else ""
    return finding(
        "usage_missing",
        point.key,
        f"On `{arm}`, {missing:,} of {len(good):,} replies did not say how much was read from the "
        f"cache. Their input is priced as fresh{bound}.",
        f"Check that the route passes `{_CACHE_READS[settings.api]}` on.",
        requests=missing,
    )


def _inconsistent_usage(point: PointData, pairs: Pairs | None) -> Finding | None:
    good = point.measured.succeeded()
    planned = median(good.input_tokens / good.planned_input_tokens)
    if contradictions := point.tally.contradictions:
        what = (
            f"{contradictions:,} replies report more cache reads and writes than input, "
            "so their cost is unknown"
        )
    elif pairs and _unlike_prompt_share(pairs) > NOTABLE_SHARE:
        ours, theirs = np.nansum(pairs.arm.input_tokens), np.nansum(pairs.baseline.input_tokens)
        what = f"the same prompts count as {ours:,.0f} tokens, and {theirs:,.0f} on the baseline"
    elif (
        planned is not None and not 1 / PLAUSIBLE_PROMPT_FACTOR < planned < PLAUSIBLE_PROMPT_FACTOR
    ):
        what = f"a typical prompt counts as {planned:.2g} times its planned length"
    else:
        return None
    return finding(
        "usage_inconsistent",
        point.key,
        f"On `{point.key.arm}`, {what}.",
        "Look at `raw_usage` in the records: the route may add to prompts, cut them, or miscount.",
    )


def _unlike_prompt_share(pairs: Pairs) -> float:
    return float(lengths_differ(pairs.arm.input_tokens, pairs.baseline.input_tokens).mean())


def _hidden_reasoning(point: PointData) -> Finding | None:
    if not (count := point.notes["hidden_reasoning"]):
        return None
    return finding(
        "hidden_reasoning",
        point.key,
        f"On `{point.key.arm}`, {count:,} replies were billed for reasoning that was not streamed. "
        "That time is inside TTFT, and TPOT counts the visible tokens only. An arm that does not "
        "report reasoning tokens has no TPOT.",
        "Compare end-to-end latency, or turn reasoning off in `extra_body`.",
        requests=count,
    )
