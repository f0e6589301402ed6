"""Read how late abreast's own simulator ran, from the metrics page of the service that it is."""

from collections.abc import Iterable

from abreast.records import Lateness
from abreast.services.meters import samples_of
from abreast.services.pages import FETCH_ERRORS, fetch_page
from abreast.services.service import ManagedService

_SERIES = ("timed_replies_total", "late_replies_total", "late_milliseconds_total")


class LatenessMeter:
    """Watches those of some services that turn out to be simulators."""

    def __init__(self, services: Iterable[ManagedService]) -> None:
        urls = (each.fill(url) for each in services if (url := each.settings.metrics_url))
        self._counts = {url: [0.0] * len(_SERIES) for url in urls}

    async def rise(self) -> Lateness | None:
        """Return what they have counted since the last reading, or None if that is unknown."""
        rises = []
        for url, before in list(self._counts.items()):
            try:
                page = await fetch_page(url, None)
                series = [samples_of(page, f"simulator_{name}") for name in _SERIES]
            except FETCH_ERRORS:
                series = []
            if not any(series):  # and later counts would have no start
                del self._counts[url]
                continue
            after = self._counts[url] = [sum(each.value for each in samples) for samples in series]
            rises.append([new - old for new, old in zip(after, before, strict=True)])
        if not rises:
            return None
        replies, late, late_ms = map(sum, zip(*rises, strict=True))
        return Lateness(replies=int(replies), late=int(late), late_ms=int(late_ms))
