"""Pick one series out of a Prometheus page."""

import re

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample


def lines_of(page: str, series: str) -> str:
    """Return the lines that hold a series' values."""
    return "\n".join(re.findall(rf"^{re.escape(series)}[{{ \t][^\r\n]*", page, re.MULTILINE))


def samples_of(page: str, series: str) -> list[Sample]:
    """Return a series' samples, or raise ValueError if they are garbled."""
    # The parser sees only this series' lines. It would rename one whose `# TYPE` is counter but
    # that lacks `_total`, and give up on the whole page over a line that we do not need.
    families = text_string_to_metric_families(lines_of(page, series))
    try:
        return [sample for family in families for sample in family.samples]
    except (ValueError, IndexError):
        raise ValueError(f"{series} is garbled on the metrics page") from None
