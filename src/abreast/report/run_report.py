"""The report of a run: the answer first, then findings, figures and the fine print."""

from dataclasses import replace

from abreast.analysis.summary import Summary
from abreast.report.chart import Charts
from abreast.report.charts.overhead import headline_chart, rung_charts, size_charts
from abreast.report.charts.quality import frontier_charts, reward_charts, subject_charts
from abreast.report.charts.speed import arrival_charts, throughput_charts, ttft_charts
from abreast.report.charts.spending import cache_charts, cost_charts, failure_charts
from abreast.report.document import Details, Document, Heading, Items, OnPage, Paragraph, Table
from abreast.report.figure_tables import (
    hop_section,
    latency_section,
    ledger_section,
    metered_cost_section,
    overhead_section,
    size_section,
    tokens_section,
)
from abreast.report.harness_report import harness_section
from abreast.report.notes import notes_section, place_of
from abreast.report.opening import findings_section, opening
from abreast.report.quality_report import (
    coverage_section,
    mix_section,
    reward_section,
    subject_section,
)
from abreast.report.receipt_report import receipt_section
from abreast.report.routing_report import routing_section

_LONGEST_OPEN_TABLE = 16  # rows, beneath charts of the same figures


def run_report(summary: Summary) -> Document:
    """Lay a summary out."""
    middle = _graded if summary.workload == "tasks" else _replayed
    leading, figures = middle(summary)
    failures = failure_charts(summary)
    return [
        *opening(summary, leading if leading.charts else Charts(failures.charts[:1])),
        *_gates(summary),
        *coverage_section(summary),
        *findings_section(summary),
        *figures,
        *metered_cost_section(summary),
        *ledger_section(summary),
        *_drawn(_failures(summary), failures),
        *notes_section(summary),
        *receipt_section(summary),
    ]


def _replayed(summary: Summary) -> tuple[Charts, Document]:
    """Return the charts that open the page of a replay, and its sections of figures."""
    ttft, arrivals = ttft_charts(summary), arrival_charts(summary)
    hop = headline_chart(summary, "hop_ttft_ms")
    leading = headline_chart(summary).charts + hop.charts + arrivals.charts[:1] + ttft.charts[:1]
    none_kept = Paragraph("This run kept no reply's arrival times.", "quiet")
    return Charts(leading[:2]), [
        *_drawn(overhead_section(summary), rung_charts(summary)),
        *_drawn(hop_section(summary), headline_chart(summary, "hop_e2e_ms")),
        *_drawn(size_section(summary), size_charts(summary)),
        *_on_page("Throughput and interactivity", throughput_charts(summary)),
        *_drawn(latency_section(summary), ttft),
        OnPage([Heading("Token arrivals"), arrivals if arrivals.charts else none_kept]),
        *_drawn(tokens_section(summary), cache_charts(summary), cost_charts(summary)),
        *_unpriced(summary),
        *routing_section(summary),
        *harness_section(summary),
    ]


def _graded(summary: Summary) -> tuple[Charts, Document]:
    """Return the same for graded tasks."""
    frontiers, rewards = frontier_charts(summary).charts, reward_charts(summary)
    return Charts((frontiers or rewards.charts)[:1]), [
        *_drawn(reward_section(summary), rewards),
        *_on_page("Quality against cost, on the other models", Charts(frontiers[1:])),
        *mix_section(summary),
        *routing_section(summary),
        *overhead_section(summary),
        *_drawn(latency_section(summary), ttft_charts(summary)),
        *_drawn(subject_section(summary), subject_charts(summary)),
        *size_section(summary),
    ]


def _drawn(section: Document, *charts: Charts) -> Document:
    """Put charts under a section's heading. On the page, a long table folds away below them."""
    if not (section and any(each.charts for each in charts)):
        return section
    heading, *body = section
    if all(len(each.charts) <= 1 for each in charts):  # they fit side by side
        charts = (Charts([chart for each in charts for chart in each.charts]),)
    page = [replace(b, level=3) if isinstance(b, Heading) else b for b in body]
    rows = max((len(b.flat()[1]) for b in body if isinstance(b, Table)), default=0)
    if rows > _LONGEST_OPEN_TABLE:
        page = [Details(f"All {rows:,} rows", page)]
    return [heading, *charts, OnPage(page, otherwise=body)]


def _unpriced(summary: Summary) -> Document:
    if any(point.cost_usd is not None for point in summary.points):
        return []
    return [
        OnPage([Paragraph("Cost is unknown: a price or the replies' usage is missing.", "quiet")])
    ]


def _on_page(title: str, charts: Charts) -> Document:
    return [OnPage([Heading(title), charts])] if charts.charts else []


def _gates(summary: Summary) -> Document:
    items, absent = [], set()
    for gate in summary.gates:
        place = place_of(gate.model, gate.arm, gate.concurrency)
        # A point that fails a gate on its evidence needs no further complaints.
        if not gate.passed and place not in absent:
            items.append((gate.name, f"{place}: {gate.message}." if place else f"{gate.message}."))
            if gate.kind == "evidence":
                absent.add(place)
    return [Heading("Failed gates"), Items(items)] if items else []


def _failures(summary: Summary) -> Document:
    items = []
    for point in summary.points:
        place = place_of(point.model, point.arm, point.concurrency)
        for kind, times in point.errors.items():
            items.append((f"{times:,} × {kind}", f"{place}: {point.error_examples[kind][:200]}"))
    if items:
        return [Heading("Failed requests"), Items(items)]
    sent = sum(point.requests for point in summary.points)
    return [OnPage([Heading("Failed requests"), Paragraph(f"None of {sent:,}, warm-up aside.")])]
