"""Findings about what only the upstream can see, and about the tap that sees it."""

import math
from collections.abc import Iterator

import numpy as np

from abreast.analysis.findings.timing import NOTABLE_SHARE
from abreast.analysis.numbers import dollars, number, percent
from abreast.analysis.statistics import known, median, percentiles, ratio
from abreast.analysis.summary import Finding
from abreast.analysis.tapped import MOST_UNJOINED, Seen
from abreast.analysis.view import ArmView, RungView

TOO_BUSY = "the tap was too busy to keep time"
MOST_MEDIAN_TAP_MS, MOST_TAP_MS = 2.0, 10.0
# A translation that merges messages puts a separator between them.
LEAST_ADDED_CHARS, LEAST_ADDED_SHARE = 20, 0.0005


def _seen(rung: RungView) -> Iterator[tuple[ArmView, Seen]]:
    return ((arm, arm.data.tap) for arm in rung.arms if arm.data.tap and arm.data.tap.calls)


def find_unknown_hop(rung: RungView) -> Iterator[Finding]:
    """Say why an arm has only the plain overhead, although the run has a tap."""
    for arm in rung.arms:
        if not (seen := arm.data.tap) or not (due := seen.joined + seen.unjoined):
            continue
        who = "Every arm" if arm is rung.baseline else "It"
        keeps, share = f"{who} keeps the plain overhead.", seen.unjoined / due
        if not seen.calls:
            yield arm.finding(
                "hop_unknown",
                "never came through the tap, so the hop alone is unknown",
                f"None of the {due:,} requests that `{arm.name}` answered reached the tap. {keeps}",
                "Point the route's upstream at the tap. One that others host cannot be tapped.",
                unjoined_share=share,
            )
        elif not seen.gives_hop:
            yield arm.finding(
                "hop_unknown",
                f"has {percent(share)} of its replies unjoined, so the hop alone is unknown",
                f"For {seen.unjoined:,} of the {due:,} replies on `{arm.name}`, the tap cannot "
                f"tell which call answered. Above {MOST_UNJOINED:.0%} the rest are no fair sample. "
                f"{keeps}",
                "Send all of the route's calls through the tap. If it rewrites prompts, or equal "
                "ones are in flight together, lower the load.",
                unjoined_share=share,
            )
        elif not len(known(arm.requests.upstream_ttft_ms)) and arm.point.ttft_ms.count:
            yield arm.finding(
                "hop_unknown",
                "asks the upstream for whole replies, so its hop has no first token",
                f"`{arm.name}` was asked for streams, and asked the upstream for whole replies. "
                "Its first token waits for the model's last, which only the plain overhead shows.",
                "Let the route stream from its upstream.",
                unjoined_share=share,
            )


def find_own_answers(rung: RungView) -> Iterator[Finding]:
    """Tell where requests succeeded without a call that could have answered them."""
    for arm, seen in _seen(rung):
        if seen.self_answered:
            share = seen.self_answered / (due := seen.joined + seen.unjoined)
            yield arm.finding(
                "self_answered",
                f"answers {percent(share)} of requests without the upstream",
                f"`{arm.name}` answered {seen.self_answered:,} of {due:,} requests for which the "
                "tap saw no good call. Their times and costs are not this upstream's.",
                "Turn the route's response cache off, and look for fallbacks that pass the tap by.",
                requests=seen.self_answered,
                share=share,
            )


def find_retries(rung: RungView) -> Iterator[Finding]:
    """Tell where a route sent a request to the upstream more than once."""
    for arm, seen in _seen(rung):
        if times := seen.retried.total():
            statuses = ", ".join(
                f"{count:,} got {status or 'no status'}"
                for status, count in seen.retried.most_common(3)
            )
            yield _extra_calls(
                arm,
                "gateway_retries",
                ("hidden retry", "hidden retries"),
                times,
                seen.retries_usd,
                f"Of the further attempts, {statuses}. The wait for them is in its hop.",
                "Look for the cause in the route's log, and give every arm the same retries.",
            )


def find_added_calls(rung: RungView) -> Iterator[Finding]:
    """Tell where the upstream got calls that were no request of the run."""
    for arm, seen in _seen(rung):
        if seen.added:
            yield _extra_calls(
                arm,
                "added_calls",
                ("call of its own", "calls of its own"),
                seen.added,
                seen.added_usd,
                "They came in its turn, and repeat the prompt of none of its requests.",
                "Look for classifiers, guardrails and health checks, on any route behind the tap.",
            )


def _extra_calls(
    arm: ArmView, code: str, noun: tuple[str, str], calls: int, usd: float, why: str, step: str
) -> Finding:
    cost = None if math.isnan(usd) else usd
    share = ratio(cost, float(arm.point.cost_usd or 0))
    made = f"{calls:,} {noun[calls > 1]} for {arm.point.requests:,} requests"
    if cost is None:
        bill, words = " at an unknown cost", "What they cost is unknown, and in no figure."
    elif cost:
        bill = f" ({percent(share)} on top of its cost)" if share else f" ({dollars(cost)})"
        words = f"They cost {dollars(cost)}, which no reply shows and the arm's cost leaves out."
    else:
        bill, words = "", "They cost nothing."
    message = f"`{arm.name}` made {made}. {why} {words}"
    figures = {"calls": calls, "cost_usd": cost, "worse_by": share}
    return arm.finding(code, f"makes {made}{bill}", message, step, **figures)


def find_grown_prompts(rung: RungView) -> Iterator[Finding]:
    """Tell where prompts reach the upstream with more text than they were sent with."""
    for arm, _ in _seen(rung):
        added, sizes = arm.requests.added_chars, arm.requests.request_bytes
        is_plain = added >= np.fmax(LEAST_ADDED_CHARS, LEAST_ADDED_SHARE * sizes)
        if chars := median(added[is_plain]):
            grown = added[is_plain | (added >= chars)]  # what shows in short prompts counts in all
            share = len(grown) / (joined := len(known(added)))
            yield arm.finding(
                "prompt_grown",
                f"adds about {chars:,.0f} characters to {percent(share)} of prompts",
                f"{len(grown):,} of {joined:,} prompts reached the upstream from `{arm.name}` "
                f"with more text than was sent: typically {chars:,.0f} characters. "
                "That is billed as input, and can change the answer.",
                "Look for a system prompt, tools or context that the route injects.",
                added_chars=chars,
                share=share,
            )


def find_calls_left_running(rung: RungView) -> Iterator[Finding]:
    """Tell where a route kept the upstream working for a client that had left."""
    for arm, seen in _seen(rung):
        if seconds := median(np.array(seen.ran_on_s)):
            calls = len(seen.ran_on_s)
            yield arm.finding(
                "left_running",
                f"leaves {calls:,} of {seen.hung_up:,} calls running after the client hung up",
                f"abreast hung up on {seen.hung_up:,} requests to `{arm.name}`, and {calls:,} of "
                f"their calls went on, typically for {number(seconds)} s or more. The upstream "
                "may bill for that, and it slows whatever comes next.",
                "Make the route cancel its call when its client disconnects.",
                calls=calls,
                ran_on_s=seconds,
            )


def find_tap_saturation(rung: RungView) -> Iterator[Finding]:
    """Tell where the tap's own delay is large, both in itself and beside the times it measures."""
    for arm, _ in _seen(rung):
        p50, p90 = percentiles(known(arm.requests.tap_ms), 50, 90)
        notable_ms = NOTABLE_SHARE * (arm.point.ttft_ms.p50 or 0)
        for ms, most_ms, how_many in (
            (p50, MOST_MEDIAN_TAP_MS, "half"),
            (p90, MOST_TAP_MS, "one in ten"),
        ):
            if ms and ms > max(most_ms, notable_ms):
                yield arm.finding(
                    "tap_saturated",
                    f"had {how_many} of its calls held for {ms:,.0f} ms by the tap",
                    f"The tap fell behind on `{arm.name}`: it held {how_many} of the calls for "
                    f"{ms:,.1f} ms or more. That is in the latencies, and may blur the hop.",
                    "Give the tap a core that no other program uses, or lower the load.",
                    tap_p50_ms=p50,
                    tap_p90_ms=p90,
                )
                break
