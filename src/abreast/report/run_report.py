"""The report of a run: the answer, then failed gates and findings, the figures and the notes."""

import re
import shlex
from datetime import UTC

from abreast.analysis.numbers import dollars
from abreast.analysis.statistics import add_up
from abreast.analysis.summary import Summary
from abreast.levels import level_of
from abreast.report import document as doc
from abreast.report.answer import headlines, route_answers
from abreast.report.chart import AnyChart
from abreast.report.claims import leading_hop
from abreast.report.document import Document
from abreast.report.sections import arms, hop, overhead, quality, tools
from abreast.report.sections.capacity import capacity_opening, trials_section
from abreast.report.sections.differing import differing_section
from abreast.report.sections.glance import decision_table
from abreast.report.sections.grouping import (
    MOST_MODELS,
    drawable,
    models_of,
    rungs_of,
    with_charts,
)
from abreast.report.sections.league import gateways_section, league_opening
from abreast.report.sections.month import month_section
from abreast.report.sections.opening import opening
from abreast.report.sections.remarks import failed_gates, gate_words, remarks
from abreast.report.sections.sample import sample_section

_MOST_OPEN_FINDINGS, _MOST_OPEN_PLACES = 6, 2


def run_report(summary: Summary) -> Document:
    """Lay a summary out."""
    leading, figures = _graded(summary) if summary.workload == "tasks" else _replayed(summary)
    answers = opening(summary, route_answers(summary), summary.description)
    if league := summary.league:
        table = [*league_opening(summary, league), *gateways_section(league)]
        answers = [*table, doc.Heading("Each gateway against the baseline"), *answers[1:]]
    if summary.capacity:
        answers = [*capacity_opening(summary), *trials_section(summary)]
    return [
        *answers,
        *decision_table(summary),
        *_finding_codes(summary),
        doc.Charts(leading or drawable(arms.failure_charts(summary))[:1]),
        *_uncharted(summary),
        *_failed_gates(summary),
        *quality.coverage_section(summary),
        *_findings(summary),
        *figures,
        *hop.tap_section(summary),
        *tools.resources_section(summary),
        *sample_section(summary),
        *tools.metered_cost_section(summary),
        *tools.ledger_section(summary),
        *arms.failures_section(summary),
        *_notes(summary),
        *_receipt(summary),
    ]


def _replayed(summary: Summary) -> tuple[list[AnyChart], Document]:
    """Return the charts that open the page of a replay, and its sections of figures."""
    arrivals = drawable(arms.arrival_charts(summary))
    metrics = ["ttft_ms", "hop_ttft_ms"][:: -1 if any(map(leading_hop, headlines(summary))) else 1]
    leading = drawable(overhead.route_charts(summary, *metrics))
    leading += arrivals[:1] + drawable(arms.ttft_charts(summary))[:1]
    none_kept = doc.Paragraph("This run kept no reply's arrival times.", "quiet")
    shown = doc.Charts(arrivals) if arrivals else none_kept
    return leading[:2], [
        *overhead.overhead_section(summary),
        *hop.hop_section(summary),
        *overhead.session_section(summary),
        *month_section(summary),
        *with_charts(overhead.size_section(summary), overhead.size_charts(summary)),
        *arms.latency_section(summary),
        doc.OnPage([doc.Heading("Token arrivals"), shown]),
        *arms.throughput_section(summary),
        *arms.cost_section(summary),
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
        *differing_section(summary),
        *quality.judge_section(summary),
        *tools.calls_section(summary),
        *tools.router_section(summary),
        *overhead.overhead_section(summary),
        *hop.hop_section(summary),
        *arms.latency_section(summary),
        *quality.subject_section(summary),
        *overhead.size_section(summary),
    ]


def _on_page(title: str, charts: list[AnyChart]) -> Document:
    return [doc.OnPage([doc.Heading(title), doc.Charts(charts)])] if charts else []


def _finding_codes(summary: Summary) -> Document:
    """Name the findings above the page's first charts, which push their section out of sight."""
    codes = ", ".join(sorted({finding.code for finding in summary.findings}))
    return [doc.OnPage([doc.Paragraph(doc.Mark("warning", f"Findings: {codes}"))])] if codes else []


def _uncharted(summary: Summary) -> Document:
    models = len(models_of(summary))
    words = f"The first {MOST_MODELS} of {models} models have charts. The tables hold them all."
    return [doc.OnPage([doc.Paragraph(words, "quiet")])] if models > MOST_MODELS else []


def _failed_gates(summary: Summary) -> Document:
    items = [(gate.name, f"{gate_words(gate)}.") for gate in failed_gates(summary)]
    return [doc.Heading("Failed gates"), doc.Items(items)] if items else []


def _findings(summary: Summary) -> Document:
    """List the findings, each next step once. The page has a card for each code and arm."""
    several_rungs = len(rungs_of(summary)) > 1
    items, advised = [], set()
    alike: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for finding in sorted(summary.findings, key=lambda finding: finding.code):
        has_load = several_rungs and finding.concurrency
        place = finding.model + (f", {level_of(finding).words}" if has_load else "")
        advice = "" if finding.next_step in advised else f" {finding.next_step}"
        advised.add(finding.next_step)
        items.append((f"{finding.code}, {place}", finding.message + advice))
        own = alike.setdefault((finding.code, finding.arm, finding.next_step), [])
        own.append((place, _requoted(finding.message)))
    cards: Document = []
    for (code, arm, next_step), own in alike.items():
        title, is_open = f"on the arm “{arm}”", len(cards) < _MOST_OPEN_FINDINGS
        first, rest = own[:_MOST_OPEN_PLACES], own[_MOST_OPEN_PLACES:]
        card: Document = [doc.Items([*first, ("Next step", _requoted(next_step))])]
        if rest:
            card.append(doc.Details(f"The same at {len(rest):,} more", [doc.Items(rest)]))
        cards.append(doc.Details(title, card, doc.Mark("warning", code), is_open))
    return (
        [doc.Heading("Findings"), doc.OnPage(cards, otherwise=[doc.Items(items)])] if items else []
    )


def _requoted(words: str) -> str:
    """Give names the quotation marks of print."""
    return re.sub(r"`([^`\s][^`]*[^`\s])`", r"“\1”", words)


def _notes(summary: Summary) -> Document:
    """Say what was left out, and what qualifies the figures."""
    notes = [*remarks(summary)]
    if usd := sum(point.cost_usd or 0 for point in summary.points):
        known = "" if all(p.cost_usd is not None for p in summary.points) else " that have a cost"
        notes.append(f"The measured requests of all arms{known} came to {dollars(usd)}.")
    for what, spend in (("Warm-up", summary.warmup), ("Broken rounds", summary.discarded)):
        if spend.requests:
            failed = f" ({spend.failed:,} failed)" if spend.failed else ""
            sent = f"{spend.requests:,} requests{failed}"
            tokens = add_up((spend.input_tokens, spend.output_tokens), 0)
            used = "tokens unknown" if tokens is None else f"{tokens:,} tokens"
            cost = "cost unknown" if spend.cost_usd is None else dollars(spend.cost_usd)
            notes.append(f"{what}, left out of all figures: {sent}, {used}, {cost}.")
    passed = sum(gate.passed for gate in summary.gates)
    notes.append(f"{passed} of {len(summary.gates)} gates passed.")
    if not summary.publishable:
        notes.append(f"Not publishable: {'; '.join(summary.not_publishable_because)}.")
    notes.append(f"Run {summary.run_id}, recipe {summary.recipe_digest[:12]}.")
    return [doc.Heading("Notes"), doc.Items([("", note) for note in notes])]


def _receipt(summary: Summary) -> Document:
    """Say where the figures come from, since a page travels without its folder."""
    if (facts := summary.receipt) is None:
        return []
    repeats = f", a repeat of {facts.reproduces}" if facts.reproduces else ""
    tokenizer, git, machine = facts.tokenizer, facts.git, facts.machine
    cores = f"{machine.cores} cores" if machine.cores else None
    memory, system = f"{machine.memory_gib:g} GiB", f"{machine.system} on {machine.architecture}"
    services = (f"{name} {v or '(version unknown)'}" for name, v in facts.services.items())
    rounds = str(facts.rounds)
    if facts.precision_ms:
        rounds = f"until ±{facts.precision_ms:g} ms, at most {rounds}"
    items = {
        "Run": summary.run_id + repeats,
        "Started": f"{facts.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Command": shlex.join(facts.command),
        "Method": f"engine {summary.engine}, rounds {rounds}, seed {facts.seed}",
        "Recipe digest": summary.recipe_digest,
        "Git revision": git and git.revision + ", with uncommitted changes" * git.dirty,
        summary.workload.capitalize(): f"{facts.dataset_size:,} from {facts.dataset}",
        "Their SHA-256": facts.dataset_sha256,
        "Tokenizer": tokenizer and f"{tokenizer.source}, SHA-256 {tokenizer.sha256[:12]}",
        "Prices from": ", ".join(facts.price_sources),
        "Software": ", ".join([f"abreast {facts.abreast}", f"Python {facts.python}", *facts.tools]),
        "Services": ", ".join(services),
        "Machine": ", ".join(filter(None, [machine.processor, cores, memory, system])),
    }
    words = (
        "The run's folder holds the whole receipt and every request. On it, abreast verify "
        "recomputes each figure here."
    )
    known = doc.Items([(label, text) for label, text in items.items() if text])
    return [doc.OnPage([doc.Heading("Receipt"), known, doc.Paragraph(words, "quiet")])]
