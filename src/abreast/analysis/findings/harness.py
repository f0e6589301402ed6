"""`unrecorded_requests`: what the official harness sent and kept no record of."""

from abreast.analysis.findings.wording import finding
from abreast.analysis.summary import Finding
from abreast.analysis.table import PointKey
from abreast.records import HarnessReport


def find_unrecorded_requests(point: PointKey, report: HarnessReport | None) -> Finding | None:
    """Tell whether the harness's report counts requests that its records lack."""
    if report is None:
        return None
    lost = {
        "ended in a context overflow": report.context_overflows,
        "were cancelled at the end": report.unrecorded_requests,
    }
    if not (words := " and ".join(f"{count:,} {what}" for what, count in lost.items() if count)):
        return None
    return finding(
        "unrecorded_requests",
        point,
        f"Of the harness's requests to {point.arm}, {words}. It kept no record of them, so they "
        "are in no figure and the arm may look better than it is.",
        'Run it from a recipe with engine = "agentx", which records them.',
    )
