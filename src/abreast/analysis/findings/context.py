"""Say which `scale` would fit, when requests are too long for a server."""

import re
from collections.abc import Iterator

from abreast.analysis.statistics import known, median
from abreast.analysis.summary import Finding
from abreast.analysis.view import ArmView, RungView

# A chat template adds tokens for each message, which weigh more as the messages shrink.
ROOM_FOR_TEMPLATE = 1.25

# "213462 tokens > 200000 maximum", or the first number after a word for the limit.
_STATED_LIMITS = (
    r"\d\D{0,8}> ?(\d{3,9})\b",
    r"(?i)(?:context (?:length|size|window)|maximum|limit)[a-z :(]{1,30}(\d[\d,]{2,11})\b",
)


def find_context_overflow(rung: RungView) -> Iterator[Finding]:
    """Tell where a replay's requests overflowed, and how to make them all fit."""
    for arm in rung.arms:
        if rung.graded or not arm.data.overflow:
            continue
        limit, count = stated_limit(arm.data.overflow), arm.data.notes["context_overflow"]
        fits, peaks = _planned_tokens_that_fit(arm, limit), arm.data.dataset.peak_by_scale
        scale = next((n for n in sorted(peaks)[1:] if peaks[n] <= fits), None)
        if scale:
            remedy = f"scale {scale} would fit"
            step = f"Set `scale = {scale}` in [workload] (for `compare`, --scale {scale})."
        elif fits and peaks:
            remedy = f"use scale {max(peaks)} and max_context {fits}"
            step = (
                f"No scale fits every trace: set `scale = {max(peaks)}` and `max_context = {fits}` "
                f"in [workload] (for `compare`, --scale {max(peaks)} --max-context {fits})."
            )
        else:
            remedy = "try a higher scale"
            step = "Raise `scale` in [workload] (for `compare`, --scale), or the server's context."
        context = f"context of {limit:,} tokens" if limit else "context"
        evidence = f"It states no limit, and its largest success had {fits:,} tokens. "
        yield arm.finding(
            "context_overflow",
            f"overflows its {context}: {remedy}",
            f"On `{arm.name}`, {count:,} of {arm.point.requests:,} requests were too long for the "
            f"server's {context}. {evidence if fits and not limit else ''}"
            "The later turns of their sessions were not sent.",
            step,
            requests=count,
            context_tokens=limit,
            scale=scale,
        )


def stated_limit(words: str) -> int | None:
    """Return the size of the context that a server's refusal names."""
    found = next(filter(None, (re.search(pattern, words) for pattern in _STATED_LIMITS)), None)
    return int(found[1].replace(",", "")) if found else None


def _planned_tokens_that_fit(arm: ArmView, limit: int | None) -> int:
    """Return the largest request that the server should take, or 0 if nothing tells."""
    good = arm.requests.succeeded()
    if limit is None:
        return int(known(good.planned_input_tokens + good.planned_output_tokens).max(initial=0))
    tokens_per_planned = median(good.input_tokens / good.planned_input_tokens) or 1.0
    return int(limit / tokens_per_planned / ROOM_FOR_TEMPLATE)
