"""What the findings share."""

from abreast.analysis.statistics import tidy
from abreast.analysis.summary import Finding
from abreast.analysis.table import PointKey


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
