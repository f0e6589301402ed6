"""Findings that make a reward or its latency mean less than it seems to."""

from collections.abc import Collection, Iterator

import numpy as np

from abreast.analysis.findings.cache import TEMPLATE_TOKENS
from abreast.analysis.findings.replies import NOTABLE_SHARE
from abreast.analysis.findings.wording import finding
from abreast.analysis.summary import Finding, Point
from abreast.analysis.table import PointData
from abreast.records import ArmRound

# Questions share their instruction, but only a second sight of one leaves this little to read.
SEEN_BEFORE_SHARE, SEEN_BEFORE_FRESH_TOKENS = 0.9, 4


def find_rollout_faults(
    point: Point, data: PointData, reports: Collection[ArmRound]
) -> Iterator[Finding]:
    """Yield what qualifies an arm's rewards."""
    completed = point.coverage.completed if point.coverage else 0
    if point.unanswered and point.unanswered > NOTABLE_SHARE * completed:
        cut = f" ({data.cut_short:,} stopped at the output limit)" if data.cut_short else ""
        yield finding(
            "answers_not_found",
            data.key,
            f"On `{point.arm}`, {point.unanswered:,} of {completed:,} replies hold no answer that "
            f"the grader accepts{cut}. Each scores 0, so the reward measures format too.",
            "Set `keep_replies` and read some; then change `prompt` or `max_output_tokens`.",
            requests=point.unanswered,
        )
    if retries := sum(report.retries or 0 for report in reports):
        yield finding(
            "hidden_retries",
            data.key,
            f"On `{point.arm}`, the engine sent {retries:,} calls again after an error. Their time "
            "is inside the rollouts' latency, and they may be billed.",
            "See the engine's log for the errors.",
            requests=retries,
        )


def find_uneven_cache(rung: list[PointData]) -> Iterator[Finding]:
    """Tell where an upstream remembered a question from an earlier arm or repeat."""
    for data in rung:
        good = data.measured.succeeded()
        cached, fresh = good.cached_tokens, good.input_tokens - good.cached_tokens
        mostly = (cached > TEMPLATE_TOKENS) & (cached >= SEEN_BEFORE_SHARE * good.input_tokens)
        seen = (cached > 0) & ((fresh <= SEEN_BEFORE_FRESH_TOKENS) | mostly)
        if seen.any():
            yield finding(
                "cache_favours_later",
                data.key,
                f"On `{data.key.arm}`, {seen.sum():,} of {len(good):,} prompts were read almost "
                "whole from the upstream's cache. That makes the later arm or repeat faster and "
                "cheaper, and can change its answer.",
                "Turn the upstream's prompt cache off, or see that the route passes "
                "`cache_prompt` or `cache_salt` on.",
                requests=float(seen.sum()),
                cached_tokens=float(np.nansum(cached[seen])),
            )
