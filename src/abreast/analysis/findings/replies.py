"""Findings about what the replies say: their length, their usage and their author."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.chance import beyond_chance
from abreast.analysis.routing import has_classifier
from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding
from abreast.analysis.table import Pairs, lengths_differ
from abreast.analysis.view import ArmView, RungView
from abreast.recipe.routes import Route, who_answered

NOTABLE_SHARE = 0.1
UNLIKE_LENGTH_FACTOR = 1.5
# Templates and tokenizers move the count of a prompt, but not by this factor.
PLAUSIBLE_FACTOR = 2.0

_CACHE_READS = {
    "chat": "prompt_tokens_details.cached_tokens",
    "responses": "input_tokens_details.cached_tokens",
    "messages": "cache_read_input_tokens",
}


def find_reply_faults(rung: RungView) -> Iterator[Finding]:
    """Yield what is wrong with each arm's replies."""
    for arm in rung.arms:
        # An arm that may choose who answers may differ in its lengths and counts too.
        any_model = rung.graded or has_classifier(arm.point)
        pairs = None if any_model else arm.pairs
        yield from () if any_model else _substitution(arm, rung.routes)
        for find in (_wrong_lengths, _missing_usage, _inconsistent_usage):
            yield from find(arm, pairs)
        if count := arm.data.notes["hidden_reasoning"]:
            yield arm.finding(
                "hidden_reasoning",
                f"bills reasoning that it does not stream in {count:,} replies",
                f"On `{arm.name}`, {count:,} replies were billed for reasoning that was not "
                "streamed. That time is inside TTFT, and TPOT counts the visible tokens only. An "
                "arm that does not report reasoning tokens has no TPOT.",
                "Compare end-to-end latency, or turn reasoning off in `extra_body`.",
                requests=count,
            )


def find_missing_answers(rung: RungView) -> Iterator[Finding]:
    """Tell where many replies hold nothing that the grader could read as an answer."""
    for arm in rung.arms:
        unanswered, coverage = arm.point.unanswered, arm.point.coverage
        if coverage and unanswered and unanswered > NOTABLE_SHARE * coverage.completed:
            short = arm.data.cut_short
            cut = f" ({short:,} stopped at the output limit)" if short else ""
            yield arm.finding(
                "answers_not_found",
                f"gives no readable answer in {unanswered:,} of {coverage.completed:,} replies",
                f"On `{arm.name}`, {unanswered:,} of {coverage.completed:,} replies hold no answer "
                f"that the grader accepts{cut}. Each scores 0, so the reward measures format too.",
                "Set `keep_replies` and read some; then change `prompt` or `max_output_tokens`.",
                requests=unanswered,
            )


def _substitution(arm: ArmView, routes: list[Route]) -> Iterator[Finding]:
    route, served = arm.data.route, arm.data.served_models
    others = [
        (name, count)
        for name, count in served.most_common()
        if not route.asked_for(name) and who_answered(route, name, routes) != route.model.name
    ]
    if requests := sum(count for _, count in others):
        listed = ", ".join(f"`{name}` ({count:,})" for name, count in others[:4])
        listed += f" and {len(others) - 4} more" if len(others) > 4 else ""
        yield arm.finding(
            "model_substituted",
            f"answers {requests:,} of {served.total():,} requests with another model",
            f"`{arm.name}` was asked for `{route.requested_model}`, but {requests:,} of "
            f"{served.total():,} replies came from {listed}. Each is priced as the model "
            "that answered, or not at all.",
            "If that is another name for the same model, add it to the model's `aliases`; "
            "otherwise check the route's fallbacks.",
            requests=requests,
        )
    elif requests := arm.data.notes["refused_substitute"]:
        yield arm.finding(
            "model_substituted",
            f"fails {requests:,} requests because another model answered",
            f"`{arm.name}` failed {requests:,} requests because another model answered them. They "
            "may be billed all the same.",
            "Check the route's fallbacks.",
            requests=requests,
        )


def _wrong_lengths(arm: ArmView, pairs: Pairs | None) -> Iterator[Finding]:
    """Replies should be as long as planned, and where no length is, at least alike on the arms."""
    good = arm.requests.succeeded()
    good = good.take(~np.isnan(good.output_tokens + good.planned_output_tokens))
    wrong = int(lengths_differ(good.output_tokens, good.planned_output_tokens).sum())
    if wrong > NOTABLE_SHARE * len(good):
        actual, planned = good.output_tokens.sum(), good.planned_output_tokens.sum()
        or_else = ", or try the other `output_limit_field`" * (arm.data.route.arm.api == "chat")
        yield arm.finding(
            "output_length_ignored",
            f"writes {actual:,.0f} tokens where the trace asks for {planned:,.0f}",
            f"On `{arm.name}`, {wrong:,} of {len(good):,} replies were not as long as the trace "
            f"asks: {actual:,.0f} tokens against {planned:,.0f} planned. Its throughput and cost "
            "describe other work, and end-to-end overhead uses only equally long pairs.",
            f"Check that the route passes the output limit on{or_else}."
            if actual > planned
            else "Set `extra_body = { ignore_eos = true }` (for `compare`, --ignore-eos) if the "
            "server knows it, and check that the route passes it on.",
            planned_tokens=planned,
            output_tokens=actual,
        )
    elif pairs and (factor := _unlike_length_factor(pairs, arm.data.run_points)):
        yield arm.finding(
            "output_length_ignored",
            f"writes replies {factor:.2g} times as long as the baseline's",
            f"On `{arm.name}`, a typical reply is {factor:.2g} times as long as the "
            "baseline's. The arms did not do the same work, so their throughput and cost "
            "cannot be compared.",
            "Check that both routes give the model the same output cap.",
        )


def _unlike_length_factor(pairs: Pairs, tries: int) -> float | None:
    """A model that samples writes replies of any length, so a few pairs may differ by chance."""
    factors = np.maximum(pairs.arm.output_tokens, 1) / np.maximum(pairs.baseline.output_tokens, 1)
    factor = median(factors[np.isnan(pairs.arm.planned_output_tokens)])
    if factor is None or 1 / UNLIKE_LENGTH_FACTOR < factor < UNLIKE_LENGTH_FACTOR:
        return None
    that_way = np.sign(factor - 1) * np.log(factors)
    plain = np.log(UNLIKE_LENGTH_FACTOR)
    return factor if beyond_chance(that_way, pairs.arm.round, plain, 2 * tries) else None


def _missing_usage(arm: ArmView, pairs: Pairs | None) -> Iterator[Finding]:
    good, settings = arm.requests.succeeded(), arm.data.route.arm
    is_bound = arm.point.cost_is_upper_bound
    reads_matter = is_bound or (pairs and not np.isnan(pairs.baseline.cached_tokens).all())
    if count := arm.data.notes["partial_input"]:
        fields = "`cache_read_input_tokens` and `cache_creation_input_tokens`"
        lacking = "most of the prompt's count"
        what = (
            "replies counted under half of their prompt and no cache reads, which Messages counts "
            "apart. Throughput and cost are unknown"
        )
    elif count := int(np.isnan(good.input_tokens + good.output_tokens).sum()):
        on_request = settings.api == "chat" and settings.stream
        fields = "`stream_options.include_usage` and the usage event" if on_request else "`usage`"
        lacking = "the token counts"
        what = (
            f"of {len(good):,} replies had no token counts, so throughput and cost are unknown, "
            "and so is those replies' TPOT"
        )
    elif reads_matter and (count := int(np.isnan(good.cached_tokens).sum())):
        fields = f"`{_CACHE_READS[settings.api]}`"
        lacking = "the cache reads"
        what = (
            f"of {len(good):,} replies did not say how much was read from the cache. Their input "
            f"is priced as fresh{', so the cost is an upper bound' if is_bound else ''}"
        )
    else:
        return
    message = f"On `{arm.name}`, {count:,} {what}."
    next_step = f"Check that the route passes {fields} on."
    gist = f"leaves {lacking} out of {count:,} of {len(good):,} replies"
    yield arm.finding("usage_missing", gist, message, next_step, requests=count)


def _inconsistent_usage(arm: ArmView, pairs: Pairs | None) -> Iterator[Finding]:
    good = arm.requests.succeeded()
    planned = median(good.input_tokens / good.planned_input_tokens)
    counts = (pairs.arm.input_tokens, pairs.baseline.input_tokens) if pairs else None
    if contradictions := arm.data.tally.contradictions:
        gist = f"counts more cached tokens than input in {contradictions:,} replies"
        what = (
            f"{contradictions:,} replies report more cache reads and writes than input, "
            "so their cost is unknown"
        )
    elif counts and lengths_differ(*counts).mean() > NOTABLE_SHARE:
        ours, theirs = map(np.nansum, counts)
        gist = f"counts {ours:,.0f} input tokens where the baseline counts {theirs:,.0f}"
        what = f"the same prompts count as {ours:,.0f} tokens, and {theirs:,.0f} on the baseline"
    elif planned is not None and not 1 / PLAUSIBLE_FACTOR < planned < PLAUSIBLE_FACTOR:
        gist = f"counts prompts as {planned:.2g} times their planned length"
        what = f"a typical prompt counts as {planned:.2g} times its planned length"
    else:
        return
    yield arm.finding(
        "usage_inconsistent",
        gist,
        f"On `{arm.name}`, {what}.",
        "Look at `raw_usage` in the records: the route may add to prompts, cut them, or miscount.",
    )
