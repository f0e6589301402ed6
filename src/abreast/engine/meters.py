"""Read an arm's Prometheus counters around its share of a round."""

import asyncio
from decimal import Decimal

import httpx
from prometheus_client.parser import text_string_to_metric_families

from abreast.recipe.ledgers import counters_of, parse_selector
from abreast.recipe.model import Ledger

# Gateways count a request a moment after they have answered it.
SETTLE_S, MOST_READS = 0.25, 12

Counts = dict[str, Decimal | None]


class Meter:
    """One metrics URL, and the counters that stand for each figure."""

    def __init__(
        self, ledger: Ledger, url: str, headers: dict[str, str], http: httpx.AsyncClient
    ) -> None:
        self._selectors = {name: parse_selector(text) for name, text in counters_of(ledger).items()}
        self._url, self._headers, self._http = url, headers, http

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
        response = await self._http.get(self._url, headers=self._headers)
        page = response.raise_for_status().text
        samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
        counts: Counts = {}
        for figure, (name, labels) in self._selectors.items():
            values = [
                Decimal(str(sample.value))
                for sample in samples
                if sample.name == name and labels.items() <= sample.labels.items()
            ]
            usable = values and all(value.is_finite() for value in values)
            counts[figure] = sum(values, Decimal()) if usable else None
        return counts, page


def increase(before: Counts, after: Counts) -> Counts:
    """Return how far each counter rose. One that is absent or was reset is unknown.

    A counter that appears only afterwards began at zero: most are created on first use.
    """
    rises = {name: None if n is None else n - (before[name] or 0) for name, n in after.items()}
    return {name: None if rise is None or rise < 0 else rise for name, rise in rises.items()}
