"""Set what abreast saw beside what an arm's own meter counted."""

from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal

from abreast.analysis.arranged import Analysis
from abreast.analysis.statistics import ratio
from abreast.analysis.summary import LedgerCheck, LedgerSource, Tallied
from abreast.analysis.table import PointKey
from abreast.evidence.ledgers import Export
from abreast.evidence.prices import PriceBook
from abreast.recipe.routes import Route
from abreast.records import PROBE_STREAM, ArmRound, Record

# Ledgers round each request's cost, commonly to a millionth of a dollar.
ROUNDING_USD = Decimal("0.000001")
MOST_IDS_LISTED = 20

Counts = Mapping[str, Decimal | None]


def covers(check: LedgerCheck, key: PointKey) -> bool:
    """Tell whether a ledger is about a point. An export is about every rung of its route."""
    return (check.model, check.arm) == key[:2] and check.concurrency in (None, key.concurrency)


def _seen(record: Record, prices: PriceBook) -> Counts:
    usage, price = record.usage, prices.price(record.model, record.arm, record.served_model)
    price = price if price and price.covers(record.service_tier, usage) else None
    reads_known = record.cached_tokens is not None
    counts = {
        "requests": 1,
        "reads_unknown": not reads_known,
        "input_tokens": record.input_tokens,
        "fresh_input_tokens": usage.fresh_input + usage.cache_write + usage.long_cache_write
        if usage and reads_known
        else None,
        "cached_tokens": record.cached_tokens,
        "output_tokens": record.output_tokens,
        "cost_usd": price.cost(usage, record.service_tier) if price and usage else None,
    }
    return {name: None if value is None else Decimal(value) for name, value in counts.items()}


class _Sums(dict[str, Decimal | None]):
    """Totals that become unknown with their first unknown term."""

    def add(self, counts: Counts) -> None:
        for name, value in counts.items():
            so_far = self.get(name, Decimal())
            self[name] = None if value is None or so_far is None else so_far + value


class _Check:
    """Collects both sides of one ledger."""

    def __init__(self, source: LedgerSource, route: Route, export: Export | None = None) -> None:
        self._source, self._route, self._export = source, route, export
        tolerance = route.arm.ledger.tolerance if route.arm.ledger and source != "provider" else 0
        self.seen, self._metered = _Sums(requests=Decimal()), _Sums()
        self._models: set[str] = set()
        self._ids: dict[str, list[str]] = {"missing": [], "duplicated": [], "differing": []}
        self._tolerance = Decimal(str(tolerance))

    def _differ(self, seen: Counts, metered: Counts) -> list[str]:
        """Return the figures that both sides know and disagree on."""
        excesses = {name: self._excess(name, seen, metered) for name in metered}
        if seen.get("reads_unknown") and (excesses.get("cost_usd") or 0) < 0:
            del excesses["cost_usd"]  # ours is a ceiling then, and the meter may know better
        return [name for name, excess in excesses.items() if excess]

    def _excess(self, name: str, seen: Counts, metered: Counts) -> Decimal | None:
        """Return metered minus seen: 0 within the tolerance, and None if either is unknown."""
        ours, theirs = seen.get(name), metered.get(name)
        if ours is None or theirs is None:
            return None
        rounding = ROUNDING_USD * (seen.get("requests") or 1) if name == "cost_usd" else 0
        tolerated = abs(theirs - ours) <= max(self._tolerance * ours, rounding)
        return Decimal() if tolerated else theirs - ours

    def add_rounds(self, reports: Collection[ArmRound]) -> None:
        """Add up what was metered in each round. A round without a reading leaves all unknown."""
        figures = dict.fromkeys(name for report in reports for name in report.metered or ())
        for report in reports:
            self._metered.add(figures | (report.metered or {}))
        self._models.update(filter(None, (report.metered_model for report in reports)))

    def counts(self, record: Record) -> bool:
        """Tell whether a request of a finished round lies between the meter's readings."""
        if self._source == "provider":  # its warm-up runs on other credentials
            return record.ok and record.phase == "measure"
        return record.ok and record.stream != PROBE_STREAM

    def add_rows(self, record: Record, prices: PriceBook) -> None:
        """Join a measured request with its rows in the export."""
        if not self._export or self._export.problem or record.phase != "measure":
            return
        seen, rows = _seen(record, prices), self._export.rows.get(record.request_id or "", [])
        if record.ok:
            self.seen.add(seen)
        else:
            rows = [row for row in rows if any(row.values())]  # listed, but not billed
        for row in rows:
            self._metered.add({"requests": Decimal(1), **row})
        name = record.response_id or record.request_id or ""
        if len(rows) > 1:
            self._ids["duplicated"].append(name)
        elif not rows and record.ok:
            self._ids["missing"].append(name)
        elif rows and (not record.ok or self._differ(seen, rows[0])):
            self._ids["differing"].append(name)

    def result(self, concurrency: int | None) -> LedgerCheck:
        """Return the outcome. It is unknown where no figure is known on both sides."""
        figures = {
            name: Tallied(seen=self.seen.get(name), metered=theirs)
            for name, theirs in self._metered.items()
        }
        differing, export = self._differ(self.seen, self._metered), self._export
        comparable = any(None not in (both.seen, both.metered) for both in figures.values())
        mismatch = any(self._ids.values()) if export else bool(differing)
        return LedgerCheck(
            model=self._route.model.name,
            arm=self._route.arm.name,
            concurrency=concurrency,
            source=self._source,
            matches=False if mismatch else comparable or None,
            figures=figures,
            confirms_cost=not mismatch and self._excess("cost_usd", self.seen, self._metered) == 0,
            usd_per_million_tokens=self._usd_per_million_tokens(),
            models=sorted(self._models),
            differing_figures=differing if mismatch else [],
            rows={kind: len(ids) for kind, ids in self._ids.items()} if export else {},
            request_ids={kind: ids[:MOST_IDS_LISTED] for kind, ids in self._ids.items() if ids},
            other_rows=export.other_rows if export else None,
            problem=export.problem if export else None,
        )

    def _usd_per_million_tokens(self) -> float | None:
        usd, *tokens = map(self._metered.get, ("cost_usd", "input_tokens", "output_tokens"))
        if usd is None or None in tokens:
            return None
        return ratio(float(usd), float(sum(filter(None, tokens))) / 1e6)


def check_ledgers(analysis: Analysis, exports: Iterable[Export]) -> list[LedgerCheck]:
    """Check each point's counters, and each route's export."""
    run, by_counters = analysis.run, {}
    for key, data in analysis.points.items():
        scraped = data.route.arm.ledger and data.route.arm.ledger.prometheus
        if scraped or any(report.metered for report in data.finished.values()):
            by_counters[key] = _Check("prometheus" if scraped else "provider", data.route)
            by_counters[key].add_rounds(data.finished.values())
    latest = {(export.model, export.arm): export for export in exports}
    by_export = {key: _Check("file", analysis.routes[key], each) for key, each in latest.items()}
    for record in run.records() if by_counters or by_export else ():
        key = PointKey(record.model, record.arm, record.concurrency)
        check = by_counters.get(key)
        if check and record.round in analysis.points[key].finished and check.counts(record):
            check.seen.add(_seen(record, run.prices))
        if check := by_export.get(key[:2]):
            check.add_rows(record, run.prices)
    counted = [check.result(key.concurrency) for key, check in by_counters.items()]
    return counted + [check.result(None) for check in by_export.values()]
