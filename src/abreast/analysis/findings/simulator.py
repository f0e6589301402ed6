"""Findings about abreast's own simulator."""

from collections.abc import Iterator

from abreast.analysis.summary import Finding
from abreast.analysis.view import RungView

# A few late replies move no median, and a delay matters only beside the figure that it is in.
_LEAST_LATE_SHARE, _LEAST_LATE_REPLIES, _LEAST_SHARE_OF_FIGURE = 0.25, 3, 0.1


def find_late_simulator(rung: RungView) -> Iterator[Finding]:
    """Tell where the simulator fell far enough behind its own plan to distort an arm's times."""
    for arm in rung.arms:
        counts = [each.simulator for each in arm.data.finished.values() if each.simulator]
        replies, late = sum(each.replies for each in counts), sum(each.late for each in counts)
        if late < max(_LEAST_LATE_REPLIES, _LEAST_LATE_SHARE * replies):
            continue
        late_ms = sum(each.late_ms for each in counts) / late
        # The baseline's lateness is in every other arm's overhead.
        compared = [arm.comparison] if arm.comparison else [a.comparison for a in rung.arms]
        times_ms = [arm.point.ttft_ms.p50, *(each.ttft_ms.delta for each in compared if each)]
        if any(ms is not None and late_ms > _LEAST_SHARE_OF_FIGURE * abs(ms) for ms in times_ms):
            yield arm.finding(
                "simulator_late",
                f"had {late / replies:.0%} of its replies simulated {late_ms:,.0f} ms late",
                f"The simulator fell behind its own plan on `{arm.name}`: {late:,} of {replies:,} "
                f"replies began or ended late, by {late_ms:,.1f} ms on average. That is in the "
                "times as the client saw them, and a sign that the machine was short of CPU.",
                "Close other programs, use more cores, or lower the load.",
                late_share=late / replies,
                late_mean_ms=late_ms,
            )
