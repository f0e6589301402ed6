"""Set what abreast saw beside what an arm's own meter counted."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal

from abreast.analysis.arranged import Analysis
from abreast.analysis.statistics import add_up, ratio
from abreast.analysis.summary import LedgerCheck, LedgerSource, Tallied
from abreast.analysis.table import PointKey, key_of
from abreast.analysis.tally import cost_of
from abreast.evidence.ledgers import Export
from abreast.evidence.prices import PriceBook
from abreast.recipe.routes import Route
from abreast.records import PROBE_STREAM, ArmRound, Record

# Ledgers round to a millionth of a dollar: a request's cost, or each of its three parts upwards.
ROUNDING_USD = Decimal("0.000003")
MOST_IDS_LISTED = 20

Counts = Mapping[str, Decimal | None]


def covers(check: LedgerCheck, key: PointKey) -> bool:
    """Tell whether a ledger is about a point. An export is about every rung of its route."""
    return (check.model, check.arm) == key[:2] and check.concurrency in (None, key.concurrency)


def _seen(record: Record, prices: PriceBook) -> Counts:
    usage = None if record.cached_tokens is None else record.usage
    counts = {
        "requests": 1,
        "reads_unknown": record.cached_tokens is None,
        "input_tokens": record.input_tokens,
        "fresh_input_tokens": sum(usage) - usage.cache_read - usage.output if usage else None,
        "cached_tokens": record.cached_tokens,
        "output_tokens": record.output_tokens,
        "cost_usd": cost_of(record, prices),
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
        self._seen, self._metered = _Sums(requests=Decimal()), _Sums()
        self._models: set[str] = set()
        self._ids: dict[str, list[str]] = {"missing": [], "duplicated": [], "differing": []}
        self._tolerance = Decimal(str(tolerance))

    def _excesses(self, seen: Counts, metered: Counts) -> Iterator[tuple[str, Decimal]]:
        """Yield metered minus seen for each figure that both know: 0 within the tolerance."""
        for name, theirs in metered.items():
            if theirs is not None and (ours := seen.get(name)) is not None:
                rounding = ROUNDING_USD * (seen.get("requests") or 1) if name == "cost_usd" else 0
                tolerated = abs(theirs - ours) <= max(self._tolerance * ours, rounding)
                yield name, Decimal() if tolerated else theirs - ours

    def _differ(self, seen: Counts, metered: Counts) -> list[str]:
        """Return the figures that both sides know and disagree on."""
        excesses = dict(self._excesses(seen, metered))
        if seen.get("reads_unknown") and excesses.get("cost_usd", 0) < 0:
            del excesses["cost_usd"]  # ours is a ceiling then, and the meter may know better
        return [name for name, excess in excesses.items() if excess]

    def add_rounds(self, reports: Collection[ArmRound]) -> None:
        """Add up what was metered in each round. A round without a reading leaves all unknown."""
        figures = dict.fromkeys(name for report in reports for name in report.metered or ())
        for report in reports:
            self._metered.add(figures | (report.metered or {}))
        self._models.update(filter(None, (report.metered_model for report in reports)))

    def add_request(self, record: Record, prices: PriceBook) -> None:
        """Count a request of a finished round, if it lies between the meter's readings."""
        by_provider = self._source == "provider"  # whose warm-up runs on other credentials
        is_metered = record.phase == "measure" if by_provider else record.stream != PROBE_STREAM
        if record.ok and is_metered:
            self._seen.add(_seen(record, prices))

    def add_rows(self, record: Record, prices: PriceBook) -> None:
        """Join a measured request with its rows in the export."""
        if not self._export or self._export.problem or record.phase != "measure":
            return
        seen, rows = _seen(record, prices), self._export.rows.get(record.request_id or "", [])
        if record.ok:
            self._seen.add(seen)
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
        seen, metered, export = self._seen, self._metered, self._export
        excesses, differing = dict(self._excesses(seen, metered)), self._differ(seen, metered)
        mismatch = any(self._ids.values()) if export else bool(differing)
        usd, *counts = map(metered.get, ("cost_usd", "input_tokens", "output_tokens"))
        millions = float(add_up(counts, Decimal()) or 0) / 1e6
        return LedgerCheck(
            model=self._route.model.name,
            arm=self._route.arm.name,
            concurrency=concurrency,
            source=self._source,
            matches=False if mismatch else bool(excesses) or None,
            figures={name: Tallied(seen=seen.get(name), metered=metered[name]) for name in metered},
            confirms_cost=not mismatch and excesses.get("cost_usd") == 0,
            usd_per_million_tokens=None if usd is None else ratio(float(usd), millions),
            models=sorted(self._models),
            differing_figures=differing if mismatch else [],
            rows={kind: len(ids) for kind, ids in self._ids.items()} if export else {},
            request_ids={kind: ids[:MOST_IDS_LISTED] for kind, ids in self._ids.items() if ids},
            other_rows=export.other_rows if export else None,
            problem=export.problem if export else None,
        )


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
    for record in analysis.records() if by_counters or by_export else ():
        key = key_of(record)
        if (check := by_counters.get(key)) and record.round in analysis.points[key].finished:
            check.add_request(record, run.prices)
        if check := by_export.get(key[:2]):
            check.add_rows(record, run.prices)
    counted = [check.result(key.concurrency) for key, check in by_counters.items()]
    return counted + [check.result(None) for check in by_export.values()]
