"""How a run's report opens: the answer and the verdict, then the findings."""

import re

from abreast.analysis.summary import Finding, Summary
from abreast.report.answer import answers, verdict_line
from abreast.report.chart import Charts
from abreast.report.charts.grouping import MOST_MODELS, models_of, rungs_of
from abreast.report.document import Details, Document, Heading, Items, Mark, OnPage, Paragraph
from abreast.report.harness_report import submission_line
from abreast.report.headline import capitalised, caveats, headline

_LONGEST_OPEN_LIST = 8
_MOST_OPEN_FINDINGS, _MOST_OPEN_PLACES = 6, 2


def opening(summary: Summary, leading: Charts) -> Document:
    """Return the title and the answer. The page leads with one sentence and a chart or two."""
    said = list(answers(summary))
    verdict: Document = [
        Paragraph(verdict_line(summary), "good" if summary.verdict == "pass" else "bad")
    ]
    if submission := submission_line(summary):
        verdict.append(Paragraph(submission))
    text: Document = [Items(said), *verdict]
    page: Document = [Paragraph(headline(summary), "strong")]
    page += [*(Paragraph(Mark("warning", caveat)) for caveat in caveats(summary)), *verdict]
    if codes := sorted({finding.code for finding in summary.findings}):
        page.append(Paragraph(Mark("warning", f"Findings: {', '.join(codes)}")))
    if summary.description:
        text.insert(0, Paragraph(summary.description))
        page.append(Paragraph(summary.description, "quiet"))
    page += [leading, *_in_full(summary, said, has_room=len(leading.charts) < 2)]
    if (models := len(models_of(summary))) > MOST_MODELS:
        words = f"The first {MOST_MODELS} of {models} models have charts. The tables hold them all."
        page.append(Paragraph(words, "quiet"))
    return [Heading(summary.name, level=1), OnPage(page, otherwise=text)]


def _in_full(summary: Summary, said: list[tuple[str, str]], *, has_room: bool) -> Document:
    if len(said) == 1 and summary.workload == "traces" and summary.verdict != "invalid":
        return []  # the headline and its caveats have said it all
    several_models = len(models_of(summary)) > 1
    items = Items([(model * several_models, capitalised(words, summary)) for model, words in said])
    if has_room and len(said) <= _LONGEST_OPEN_LIST:
        return [items]
    return [Details("Each answer in words", [items])]


def findings_section(summary: Summary) -> Document:
    """List the findings, each next step once. The page has a card for each code and arm."""
    findings = sorted(summary.findings, key=lambda finding: finding.code)
    if not findings:
        return []
    several_rungs = len(rungs_of(summary)) > 1

    def place(finding: Finding) -> str:
        lanes = finding.concurrency if several_rungs else None
        return finding.model + (f", concurrency {lanes}" if lanes else "")

    items, advised = [], set()
    alike: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for finding in findings:
        advice = "" if finding.next_step in advised else f" {finding.next_step}"
        advised.add(finding.next_step)
        items.append((f"{finding.code}, {place(finding)}", finding.message + advice))
        own = alike.setdefault((finding.code, finding.arm, finding.next_step), [])
        own.append((place(finding), _requoted(finding.message)))
    cards: Document = [
        Details(
            f"on the arm “{arm}”",
            _card(own, next_step),
            Mark("warning", code),
            open=index < _MOST_OPEN_FINDINGS,
        )
        for index, ((code, arm, next_step), own) in enumerate(alike.items())
    ]
    return [Heading("Findings"), OnPage(cards, otherwise=[Items(items)])]


def _card(places: list[tuple[str, str]], next_step: str) -> Document:
    first, rest = places[:_MOST_OPEN_PLACES], places[_MOST_OPEN_PLACES:]
    card: Document = [Items([*first, ("Next step", _requoted(next_step))])]
    return [*card, Details(f"The same at {len(rest):,} more", [Items(rest)])] if rest else card


def _requoted(words: str) -> str:
    """Give names the quotation marks of print."""
    return re.sub(r"`([^`\s][^`]*[^`\s])`", r"“\1”", words)
