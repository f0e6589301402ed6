"""Findings about token counts: missing, put right, or not to be believed."""

from collections.abc import Iterator

import numpy as np

from abreast.analysis.findings.replies import NOTABLE_SHARE, same_model_pairs
from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding
from abreast.analysis.table import Pairs, lengths_differ
from abreast.analysis.usage import CACHE_ADDED, CACHE_TAKEN_OUT
from abreast.analysis.view import ArmView, RungView

# Templates and tokenizers move the count of a prompt, but not by this factor.
PLAUSIBLE_FACTOR = 2.0

_CACHE_READS = {
    "chat": "prompt_tokens_details.cached_tokens",
    "responses": "input_tokens_details.cached_tokens",
    "messages": "cache_read_input_tokens",
}
_CACHE_FLAGS = (
    " vLLM reports it only with `--enable-prompt-tokens-details`, and SGLang with "
    "`--enable-cache-report`."
)
_RECOUNTS = {
    CACHE_ADDED: "leaves cached tokens out of its input count",
    CACHE_TAKEN_OUT: "counts cached tokens twice",
}


def find_usage_faults(rung: RungView) -> Iterator[Finding]:
    """Yield what is wrong with each arm's token counts."""
    for arm in rung.arms:
        pairs = same_model_pairs(arm, rung)
        yield from _missing_usage(arm, pairs)
        yield from _recounted_usage(arm)
        yield from [*_miscounted_usage(arm)] or _inconsistent_usage(arm, pairs)


def _recounted_usage(arm: ArmView) -> Iterator[Finding]:
    for note, fault in _RECOUNTS.items():
        if count := arm.data.notes[note]:
            yield arm.finding(
                "usage_recounted",
                f"{fault}, which is put right here",
                f"`{arm.name}` {fault}. The figures count them once, in {count:,} replies; the "
                "records keep the server's own counts.",
                "Check that what bills or limits by those counts knows this.",
                requests=count,
            )


def _miscounted_usage(arm: ArmView) -> Iterator[Finding]:
    if arm.data.miscounted:
        replies, sizes = arm.data.miscounted
        counted, size = replies.input_tokens[sizes.argmax()], sizes.max()
        yield arm.finding(
            "usage_ignores_prompt",
            f"counts a prompt of {size:,.0f} tokens as {counted:,.0f}, so its cost is unknown",
            f"On `{arm.name}`, the input count of {len(replies):,} of "
            f"{len(arm.requests.succeeded()):,} replies does not follow the prompt's size: one of "
            f"about {size:,.0f} tokens counts as {counted:,.0f}. The route cuts prompts or makes "
            "its counts up, so its cost is unknown. If it cuts them, its times are of less work.",
            "Raise the server's context length (`OLLAMA_CONTEXT_LENGTH` for Ollama), or check that "
            "the route passes the whole prompt and the model's own usage on.",
            requests=len(replies),
        )


def _missing_usage(arm: ArmView, pairs: Pairs | None) -> Iterator[Finding]:
    good, settings = arm.requests.succeeded(), arm.data.route.arm
    is_bound, flags = arm.point.cost_is_upper_bound, ""
    reads_matter = is_bound or settings.profile in ("vllm", "sglang")
    reads_matter |= bool(pairs and not np.isnan(pairs.baseline.cached_tokens).all())
    unsaid_reads = int(np.isnan(good.cached_tokens).sum()) - arm.data.tally.contradictions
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
    elif reads_matter and not arm.data.miscounted and (count := unsaid_reads) > 0:
        fields = f"`{_CACHE_READS[settings.api]}`"
        flags = _CACHE_FLAGS if count == len(good) else ""
        lacking = "the cache reads"
        what = (
            f"of {len(good):,} replies did not say how much was read from the cache. Their input "
            f"is priced as fresh{', so the cost is an upper bound' if is_bound else ''}"
        )
    else:
        return
    message = f"On `{arm.name}`, {count:,} {what}."
    next_step = f"Check that the route passes {fields} on.{flags}"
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
            "so their cost and cache share are unknown"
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
