"""`buffering` and `unstreamed`: a first token that waits for later ones."""

from collections.abc import Iterator

from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding
from abreast.analysis.view import RungView

_DELAYED_ACK_MS = 40
_NEXT_STEP = (
    "Turn response buffering and compression off for event streams "
    "(in nginx: proxy_buffering off; gzip off)."
)


def find_buffering(rung: RungView) -> Iterator[Finding]:
    """Say how each arm that buffers does so, and how much of its overhead that explains."""
    for arm in rung.arms:
        if not arm.buffering:
            continue
        holds, replies, overhead_ms, held_ms = arm.buffering
        in_one_burst = int((replies.bursts == 1).sum())
        seen = f"{in_one_burst:,} of {len(replies):,} replies arrived in one burst"
        how = {
            "all": f"holds back the whole body: {seen}",
            "most": f"holds back most replies whole, perhaps until a block is full: {seen}",
            "blocks": "releases replies in blocks: a typical one of "
            f"{median(replies.visible_tokens):,.0f} tokens arrived in "
            f"{median(replies.bursts):,.0f} bursts",
        }[holds]
        message = f"`{arm.name}` {how}."
        if arm is not rung.baseline and rung.baseline.buffering:
            message += (
                " The baseline does too, so this may be the upstream's doing and not the hop's."
            )
        elif arm.comparison and held_ms and overhead_ms and overhead_ms > 0:
            low = arm.comparison.ttft_ms.low
            message += (
                f" That explains {held_ms:,.1f} ms of its {overhead_ms:,.1f} ms TTFT overhead"
            )
            message += "." if low is None or low > 0 else ", which is itself within the noise."
        yield arm.finding(
            "buffering",
            f"{message} Its TPOT is undefined.",
            _NEXT_STEP + stall_hint(median(replies.ttft_ms)),
            one_burst_share=in_one_burst / len(replies),
            ttft_overhead_ms=overhead_ms,
            explained_ms=held_ms,
        )


def find_unlike_streaming(rung: RungView) -> Iterator[Finding]:
    """Tell where only one side of a comparison was asked for a stream."""
    for arm in rung.arms:
        streams = arm.data.route.arm.stream
        if not arm.pairs or streams == rung.baseline.data.route.arm.stream:
            continue
        whole, streamed = (rung.baseline, arm) if streams else (arm, rung.baseline)
        e2e_ms = median(arm.pairs.deltas("e2e_ms"))
        instead = "" if e2e_ms is None else f" End to end, the difference is {e2e_ms:+,.1f} ms."
        yield arm.finding(
            "unstreamed",
            f"`{whole.name}` has stream = false, so its first token comes with its last, while "
            f"`{streamed.name}` streams. Their difference in TTFT holds the time to generate a "
            f"reply, and is not the cost of a hop.{instead}",
            "Compare end-to-end latency, or give both arms the same `stream`.",
            e2e_overhead_ms=e2e_ms,
        )


def stall_hint(ttft_ms: float | None) -> str:
    """Name the other cause of a first token that comes just after Linux's delayed ACK."""
    if ttft_ms is None or not _DELAYED_ACK_MS <= ttft_ms <= 1.2 * _DELAYED_ACK_MS:
        return ""
    return (
        " A first token at about 40 ms is also the mark of a route that does not set TCP_NODELAY "
        "in front of a faster model; `abreast check` tells."
    )
