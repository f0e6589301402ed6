"""Findings about reasoning that is billed but not streamed."""

from collections.abc import Iterator

from abreast.analysis.summary import Finding
from abreast.analysis.view import RungView

_LOWER_THE_EFFORT = "turn reasoning off or down in every arm's `extra_body`"


def find_hidden_reasoning(rung: RungView) -> Iterator[Finding]:
    """Tell where it changes what the times mean, and where it leaves no room for an answer."""
    for arm in rung.arms:
        notes, replies = arm.data.notes, len(arm.requests.succeeded())
        if count := notes["limit_spent_on_reasoning"]:
            longer = "raise `max_output_tokens`" if rung.graded else "replay longer replies"
            yield arm.finding(
                "limit_spent_on_reasoning",
                f"spends the whole output limit on reasoning in {count:,} of {replies:,} replies",
                f"On `{arm.name}`, {count:,} of {replies:,} replies reached the output limit "
                "before any answer, in reasoning that was not streamed. They are billed, but have "
                "no TPOT, and no TTFT unless a summary came.",
                f"Either {_LOWER_THE_EFFORT}, as with `reasoning_effort`, or {longer}.",
                requests=count,
            )
        if count := notes["hidden_reasoning"]:
            yield arm.finding(
                "hidden_reasoning",
                f"bills reasoning that it does not stream in {count:,} replies",
                f"On `{arm.name}`, {count:,} replies were billed for reasoning that was not "
                "streamed. That time comes before the answer, and TPOT counts the answer only. An "
                "arm that does not report reasoning tokens has no TPOT.",
                f"Compare end-to-end latency, or {_LOWER_THE_EFFORT}.",
                requests=count,
            )
        if arm.data.omits_reasoning:
            count = notes["uncounted_reasoning"]
            yield arm.finding(
                "uncounted_reasoning",
                f"bills more tokens than it streams in {count:,} of {replies:,} replies",
                f"On `{arm.name}`, {count:,} of {replies:,} replies were billed for more tokens "
                "than they streamed, most likely reasoning, and their usage does not say how many. "
                "So the arm has no TPOT.",
                "Compare end-to-end latency, or check that the route passes the count of reasoning "
                "tokens on.",
                requests=count,
            )
