"""The report of a run: the answer, then failed gates and findings, the figures and the notes."""

import re

from abreast.analysis.summary import Summary
from abreast.report.chart import AnyChart
from abreast.report.document import (
    Charts,
    Details,
    Document,
    Heading,
    Items,
    Mark,
    OnPage,
    Paragraph,
)
from abreast.report.sections import arms, closing, overhead, quality, tools
from abreast.report.sections.grouping import drawable, place_of, rungs_of, with_charts
from abreast.report.sections.opening import opening

_MOST_OPEN_FINDINGS, _MOST_OPEN_PLACES = 6, 2


def run_report(summary: Summary) -> Document:
    """Lay a summary out."""
    leading, figures = _graded(summary) if summary.workload == "tasks" else _replayed(summary)
    return [
        *opening(summary, leading or drawable(arms.failure_charts(summary))[:1]),
        *_failed_gates(summary),
        *quality.coverage_section(summary),
        *_findings(summary),
        *figures,
        *tools.metered_cost_section(summary),
        *tools.ledger_section(summary),
        *arms.failures_section(summary),
        *closing.notes_section(summary),
        *closing.receipt_section(summary),
    ]


def _replayed(summary: Summary) -> tuple[list[AnyChart], Document]:
    """Return the charts that open the page of a replay, and its sections of figures."""
    arrivals = drawable(arms.arrival_charts(summary))
    leading = drawable(overhead.route_charts(summary, "ttft_ms", "hop_ttft_ms"))
    leading += arrivals[:1] + drawable(arms.ttft_charts(summary))[:1]
    none_kept = Paragraph("This run kept no reply's arrival times.", "quiet")
    return leading[:2], [
        *overhead.overhead_section(summary),
        *overhead.hop_section(summary),
        *with_charts(overhead.size_section(summary), overhead.size_charts(summary)),
        *_on_page("Throughput and interactivity", drawable(arms.throughput_charts(summary))),
        *arms.latency_section(summary),
        OnPage([Heading("Token arrivals"), Charts(arrivals) if arrivals else none_kept]),
        *arms.tokens_section(summary),
        *tools.calls_section(summary),
        *tools.router_section(summary),
        *tools.harness_section(summary),
        *tools.relay_section(summary),
    ]


def _graded(summary: Summary) -> tuple[list[AnyChart], Document]:
    """Return the same for graded tasks."""
    frontiers = drawable(quality.frontier_charts(summary))
    return (frontiers or drawable(quality.reward_charts(summary)))[:1], [
        *quality.reward_section(summary),
        *_on_page("Quality against cost, on the other models", frontiers[1:]),
        *quality.mix_section(summary),
        *tools.calls_section(summary),
        *tools.router_section(summary),
        *overhead.overhead_section(summary),
        *arms.latency_section(summary),
        *quality.subject_section(summary),
        *overhead.size_section(summary),
    ]


def _on_page(title: str, charts: list[AnyChart]) -> Document:
    return [OnPage([Heading(title), Charts(charts)])] if charts else []


def _failed_gates(summary: Summary) -> Document:
    items, absent = [], set()
    for gate in summary.gates:
        place = place_of(gate)
        # A point that fails a gate on its evidence needs no further complaints.
        if not gate.passed and place not in absent:
            items.append((gate.name, f"{place}: {gate.message}." if place else f"{gate.message}."))
            if gate.kind == "evidence":
                absent.add(place)
    return [Heading("Failed gates"), Items(items)] if items else []


def _findings(summary: Summary) -> Document:
    """List the findings, each next step once. The page has a card for each code and arm."""
    findings = sorted(summary.findings, key=lambda finding: finding.code)
    if not findings:
        return []
    several_rungs = len(rungs_of(summary)) > 1
    items, advised = [], set()
    alike: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for finding in findings:
        lanes = finding.concurrency if several_rungs else None
        place = finding.model + (f", concurrency {lanes}" if lanes else "")
        advice = "" if finding.next_step in advised else f" {finding.next_step}"
        advised.add(finding.next_step)
        items.append((f"{finding.code}, {place}", finding.message + advice))
        own = alike.setdefault((finding.code, finding.arm, finding.next_step), [])
        own.append((place, _requoted(finding.message)))
    cards: Document = []
    for (code, arm, next_step), own in alike.items():
        title, is_open = f"on the arm “{arm}”", len(cards) < _MOST_OPEN_FINDINGS
        cards.append(Details(title, _card(own, next_step), Mark("warning", code), is_open))
    return [Heading("Findings"), OnPage(cards, otherwise=[Items(items)])]


def _card(places: list[tuple[str, str]], next_step: str) -> Document:
    first, rest = places[:_MOST_OPEN_PLACES], places[_MOST_OPEN_PLACES:]
    card: Document = [Items([*first, ("Next step", _requoted(next_step))])]
    return [*card, Details(f"The same at {len(rest):,} more", [Items(rest)])] if rest else card


def _requoted(words: str) -> str:
    """Give names the quotation marks of print."""
    return re.sub(r"`([^`\s][^`]*[^`\s])`", r"“\1”", words)
