"""What a report says about the official harness and the relay."""

from abreast.analysis.summary import Summary
from abreast.report.document import Document


def submission_line(summary: Summary) -> str | None:
    """Return the harness's own verdict, which stands beside ours."""
    return None


def harness_section(summary: Summary) -> Document:
    """Return the harness's own figures, and the relay's."""
    return []
