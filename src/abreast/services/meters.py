"""Read an arm's Prometheus counters around its share of a round."""

import asyncio
import re
from decimal import Decimal

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from abreast.recipe.ledgers import counters_of, parse_selector
from abreast.recipe.model import Ledger
from abreast.recipe.target import Target
from abreast.services.pages import fetch_page

# Gateways count a request a moment after they have answered it.
SETTLE_S, MOST_READS = 0.25, 12

Counts = dict[str, Decimal | None]


class Meter:
    """One metrics URL, and the counters that stand for each figure."""

    def __init__(self, ledger: Ledger, url: str, target: Target | None) -> None:
        self._ledger, self._url, self._target = ledger, url, target

    async def read(self) -> tuple[Counts, str]:
        """Return the counts once they stand still, and the page. Raises if there is none."""
        counts, page = await self._read_once()
        for _ in range(MOST_READS):
            await asyncio.sleep(SETTLE_S)
            earlier, (counts, page) = counts, await self._read_once()
            if counts == earlier:
                break
        return counts, page

    async def _read_once(self) -> tuple[Counts, str]:
        page = await fetch_page(self._url, self._target)
        return counts_on(page, self._ledger), page


def counts_on(page: str, ledger: Ledger) -> Counts:
    """Return each figure's sum over its series, or None where the page has no such series.

    Raises ValueError for a counter that is there but cannot be trusted.
    """
    return {
        figure: _total(page, selector, ledger) for figure, selector in counters_of(ledger).items()
    }


def _total(page: str, selector: str, ledger: Ledger) -> Decimal | None:
    name, labels = parse_selector(selector)
    if ledger.kind == "llama-server" and not ledger.tolerance and "e+" in lines_of(page, name):
        raise ValueError(
            f"llama-server rounds {name} to six digits once it reaches a million: "
            "restart the server, or give the ledger a `tolerance`"
        )
    values = [
        Decimal(str(sample.value))
        for sample in samples_of(page, name)
        if labels.items() <= sample.labels.items()
    ]
    if not all(value.is_finite() for value in values):
        raise ValueError(f"{name} is not a finite number")
    return sum(values, Decimal()) if values else None


def increase(before: Counts, after: Counts) -> Counts:
    """Return how far each counter rose. One that is absent or was reset is unknown.

    A counter that appears only afterwards began at zero: most are created on first use.
    """
    rises = {name: None if n is None else n - (before[name] or 0) for name, n in after.items()}
    return {name: None if rise is None or rise < 0 else rise for name, rise in rises.items()}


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
