"""How a run's report opens: the answer and the verdict, then the findings."""

from abreast.analysis.summary import Finding, Summary
from abreast.report.answer import answers, verdict_line
from abreast.report.chart import Charts
from abreast.report.charts.grouping import MOST_MODELS, models_of, rungs_of
from abreast.report.document import Details, Document, Heading, Items, Mark, OnPage, Paragraph
from abreast.report.harness_report import submission_line
from abreast.report.headline import headline

_MOST_ANSWERS = 8  # on the first screen
_MOST_OPEN_FINDINGS = 6


def opening(summary: Summary, key_chart: Charts) -> Document:
    """Return the title and the answer. The page leads with one sentence and one chart."""
    said, lead = list(answers(summary)), headline(summary)
    verdict: Document = [
        Paragraph(verdict_line(summary), "good" if summary.verdict == "pass" else "bad")
    ]
    if submission := submission_line(summary):
        verdict.append(Paragraph(submission))
    text: Document = [Items(said), *verdict]
    page: Document = [Paragraph(lead, "strong"), *verdict]
    if summary.description:
        text.insert(0, Paragraph(summary.description))
        page.append(Paragraph(summary.description, "quiet"))
    page.append(key_chart)
    if [words for _, words in said] != [lead]:
        page.append(Items(said[:_MOST_ANSWERS]))
    if rest := said[_MOST_ANSWERS:]:
        page.append(Details(f"{len(rest):,} more answers", [Items(rest)]))
    if (models := len(models_of(summary))) > MOST_MODELS:
        words = f"The first {MOST_MODELS} of {models} models have charts. The tables hold them all."
        page.append(Paragraph(words, "quiet"))
    return [Heading(summary.name, level=1), OnPage(page, otherwise=text)]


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
        own.append((place(finding), _requoted(finding.message, summary)))
    cards: Document = [
        Details(
            f"on {arm}",
            [Items([*own, ("Next step", next_step)])],
            Mark("warning", code),
            open=index < _MOST_OPEN_FINDINGS and len(own) <= _MOST_ANSWERS,
        )
        for index, ((code, arm, next_step), own) in enumerate(alike.items())
    ]
    return [Heading("Findings"), OnPage(cards, otherwise=[Items(items)])]


def _requoted(message: str, summary: Summary) -> str:
    """Give the names of arms the quotation marks of print."""
    for arm in dict.fromkeys(point.arm for point in summary.points):
        message = message.replace(f"`{arm}`", f"“{arm}”")
    return message
