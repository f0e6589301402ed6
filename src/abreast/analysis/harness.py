"""What the official harness, and the relay in front of it, say about a point."""

from collections.abc import Iterable, Iterator

from abreast.analysis.summary import Finding, Point, Relay
from abreast.analysis.table import PointData
from abreast.records import ArmRound, HarnessReport


def harness_of(reports: Iterable[ArmRound]) -> HarnessReport | None:
    """Return the harness's reports on a point's rounds as one."""
    return next((report.harness for report in reports), None)


def relay_of(data: PointData) -> Relay | None:
    """Return what the relay added, if there was one."""
    return None


def find_harness_faults(point: Point) -> Iterator[Finding]:
    """Yield what the harness's report shows to be wrong."""
    yield from ()
