"""Every check, and when it runs."""

from typing import NamedTuple

from abreast.conformance.checks import buffering, faults, latency, replies, requests
from abreast.conformance.probe import Check

# In the order that reports list them.
CHECKS: dict[str, Check] = {
    **buffering.CHECKS,
    **requests.CHECKS,
    **replies.CHECKS,
    **faults.CHECKS,
    **latency.CHECKS,
}


class Phase(NamedTuple):
    """The checks whose names start so, which do not disturb each other."""

    prefixes: tuple[str, ...]
    activity: str | None = None
    at_once: int | None = None
    refuses: bool = False  # the upstream answers with errors


PHASES = (
    # Few at once where they are many, so that no gateway's own rate limit is met.
    Phase(("request.", "cache.", "reply.", "usage."), "requests, caching, replies and usage", 6),
    Phase(("buffering.",), "buffering"),
    Phase(("latency.",), "added latency", 1),
    # Faults come last and in turn, since a gateway may cool down after one.
    Phase(("fault.disconnect", "fault.stream_"), "faults"),
    Phase(("fault.error_status",), refuses=True),
    Phase(("fault.hidden_retries", "fault.retry_after"), refuses=True),
)
