"""What the findings share."""

from abreast.analysis.statistics import tidy
from abreast.analysis.summary import Finding
from abreast.analysis.table import PointKey

_DELAYED_ACK_MS = 40


def finding(
    code: str, point: PointKey, message: str, next_step: str, **figures: float | None
) -> Finding:
    """Return a finding about one point."""
    return Finding(
        code=code,
        **point._asdict(),
        message=message,
        next_step=next_step,
        figures={name: None if value is None else tidy(value) for name, value in figures.items()},
    )


def stall_hint(ttft_ms: float | None) -> str:
    """Name the other cause of a first token that comes just after Linux's delayed ACK."""
    if ttft_ms is None or not _DELAYED_ACK_MS <= ttft_ms <= 1.2 * _DELAYED_ACK_MS:
        return ""
    return (
        " A first token at about 40 ms is also the mark of a route that does not set TCP_NODELAY "
        "in front of a faster model; `abreast check` tells."
    )
