"""What the charts need beyond the figures: spreads, and a typical reply."""

from abreast.analysis.point_data import PointData, RequestKey
from abreast.analysis.statistics import known, median, percentiles
from abreast.analysis.summary import (
    Illustrations,
    Spread,
    TypicalReply,
)
from abreast.analysis.view import RungView

TELLING_CHUNKS = 8  # fewer do not show whether a reply streamed


def illustrations_of(rungs: list[RungView]) -> Illustrations:
    """Return every point's spread, and a typical reply from each model's lightest rung."""
    spreads, replies = [], {}
    for rung in rungs:
        for arm in rung.arms:
            p10, p25, p75 = percentiles(known(arm.common.ttft_ms), 10, 25, 75)
            spreads.append(Spread(**arm.data.key._asdict(), p10=p10, p25=p25, p75=p75))
        # Other models write other replies, so those to tasks cannot be laid side by side.
        model, arms = rung.baseline.point.model, [arm.data for arm in rung.arms]
        if model not in replies and not rung.graded and any(data.arrivals for data in arms):
            replies[model] = _typical_reply(arms)
    return Illustrations(ttft_ms=spreads, typical_replies=list(replies.values()))


def _typical_reply(rung: list[PointData]) -> TypicalReply:
    """Of the requests that most arms kept, take the one whose TTFTs are nearest their medians."""
    usual_ms = {data.key.arm: median(data.measured.succeeded().ttft_ms) or 1.0 for data in rung}

    def arrivals(key: RequestKey) -> dict[str, list[float]]:
        return {data.key.arm: data.arrivals[key] for data in rung if key in data.arrivals}

    def oddness(key: RequestKey) -> tuple[int, bool, float, RequestKey]:
        kept = arrivals(key)
        distance = sum(abs(times[0] / usual_ms[arm] - 1) for arm, times in kept.items())
        return -len(kept), max(map(len, kept.values())) < TELLING_CHUNKS, round(distance, 4), key

    key = min({key for data in rung for key in data.arrivals}, key=oddness)
    model, _, lanes = rung[0].key
    return TypicalReply(
        model=model,
        concurrency=lanes,
        rate=rung[0].rate,
        **key._asdict(),
        arrivals_ms=arrivals(key),
    )
