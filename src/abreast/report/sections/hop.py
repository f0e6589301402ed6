"""The hop alone, and what only the upstream's side of it shows."""

from abreast.analysis.numbers import UNKNOWN, count, dollars, with_interval
from abreast.analysis.summary import Comparison, Difference, Summary
from abreast.levels import level_of
from abreast.report.document import Document, Table, section
from abreast.report.sections import grouping
from abreast.report.sections.overhead import mean_of, route_charts

_LEFT_OUT = (
    "That takes out its noise, and also any extra work or slowdown that a route causes it, such as "
    "by losing its cache."
)
_LEGENDS = {
    "server": "Paired differences, less the time that the model server reports for each request. "
    f"{_LEFT_OUT}",
    "tap": "Paired differences, less the upstream's time for the call that answered, by the tap. "
    f"{_LEFT_OUT} An arm's own queue and retries are inside, and the upstream's queue is not. "
    "Way in: until the upstream has the request. Way back: of the first token.",
}


def hop_section(summary: Summary) -> Document:
    """Show the paired differences without the upstream's own time."""
    known = [c for c in summary.comparisons if c.hop_source]
    if not (known and (source := known[0].hop_source)):  # a run has one source
        return []
    rows = [_cells(c) for c in known]
    columns = [name for name in rows[0] if any(row[name] != UNKNOWN for row in rows)]
    table, legend = Table(["arm", grouping.load_column(summary), *columns]), _LEGENDS[source]
    queued = [c for c in known if c.upstream_saturated and source == "server"]
    for c, row in zip(known, rows, strict=True):
        lanes = f"{level_of(c)}{'*' * (c in queued)}"
        table.add(c.model, c.arm, lanes, *(row[name] for name in columns))
    if any(c.hop_ms_per_100k_tokens for c in known):
        legend += " Per 100k: how much the TTFT figure grows with 100,000 more prompt tokens."
    if queued:
        legend += " * The upstream was saturated, and the wait in its queue is still inside."
    charts = route_charts(summary, "hop_e2e_ms")
    return grouping.with_charts(section("The hop alone", table, legend), charts)


def _cells(c: Comparison) -> dict[str, str]:
    ttft = c.hop_ttft_ms or Difference()
    others = {
        "way in ms": c.hop_in_ms,
        "way back ms": c.hop_back_ms,
        "per 100k ms": c.hop_ms_per_100k_tokens,
        "end to end ms": c.hop_e2e_ms,
    }
    return {
        "pairs": count((c.hop_ttft_ms or c.hop_e2e_ms or ttft).pairs),
        "TTFT ms": with_interval(ttft),
        "TTFT mean ms": mean_of(ttft),
    } | {name: with_interval(found or Difference()) for name, found in others.items()}


def tap_section(summary: Summary) -> Document:
    """Set the calls that reached the upstream against the requests that were sent."""
    counted = ["calls", "joined", "unjoined", "self-answered", "retries", "added", "left running"]
    table = Table(["arm", grouping.load_column(summary), *counted, "unseen cost"])
    for point in summary.points:
        if tap := point.tap:
            odd = tap.self_answered, tap.retries, tap.added_calls, tap.left_running
            cells = map(count, (tap.calls, tap.joined, tap.unjoined, *odd))
            table.add(*grouping.row_of(point), *cells, dollars(tap.unseen_cost_usd))
    legend = (
        "Calls to the model, and the successful requests whose answering call is known or not. "
        "Unseen cost: of the retries and added calls, which no other cost holds."
    )
    return section("What the tap saw", table, legend)
