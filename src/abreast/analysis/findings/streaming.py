"""`unstreamed`: a first-token time that is really the time of a whole reply."""

from abreast.analysis.findings.wording import finding
from abreast.analysis.pairing import Pairs
from abreast.analysis.statistics import median
from abreast.analysis.summary import Finding
from abreast.analysis.table import PointKey
from abreast.recipe.model import Arm


def find_unlike_streaming(
    point: PointKey, pairs: Pairs | None, arm: Arm, baseline: Arm
) -> Finding | None:
    """Tell whether only one side of a comparison was asked for a stream."""
    if not pairs or arm.stream == baseline.stream:
        return None
    whole, streamed = (baseline, arm) if arm.stream else (arm, baseline)
    e2e_ms = median(pairs.deltas("e2e_ms"))
    instead = "" if e2e_ms is None else f" End to end, the difference is {e2e_ms:+,.1f} ms."
    return finding(
        "unstreamed",
        point,
        f"`{whole.name}` has stream = false, so its first token comes with its last, while "
        f"`{streamed.name}` streams. Their difference in TTFT holds the time to generate a reply, "
        f"and is not the cost of a hop.{instead}",
        "Compare end-to-end latency, or give both arms the same `stream`.",
        e2e_overhead_ms=e2e_ms,
    )
