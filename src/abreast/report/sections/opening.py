"""How a run's report opens, in every format: the answers, what qualifies them, and the verdict."""

from collections.abc import Iterator

from abreast.analysis.summary import Summary
from abreast.report import document as doc
from abreast.report.answer import Answer
from abreast.report.document import Document
from abreast.report.sections.grouping import models_of
from abreast.report.sections.month import month_lines
from abreast.report.sections.sample import sample_line
from abreast.report.sections.tools import submission_line
from abreast.report.verdict import checked_line, harms_found, verdict_line


def opening(summary: Summary, answers: list[Answer], description: str | None) -> Document:
    """Return the title, these answers with their caveats, the verdict and what was measured."""
    several_models = len(models_of(summary)) > 1
    tone: doc.Tone = "bad"
    if summary.verdict == "pass":
        tone = "wary" if harms_found(summary) else "good"
    small_print = checked_line(summary), submission_line(summary), sample_line(summary), description
    return [
        doc.Heading(summary.name, level=1),
        *(doc.Paragraph(words, "strong") for words in _no_result(summary)),
        doc.Items([(answer.model * several_models, answer.text) for answer in answers]),
        *(doc.Paragraph(doc.Mark("warning", words), "quiet") for words in _caveats(answers)),
        *(doc.Paragraph(words, "quiet") for words in month_lines(summary) if not summary.league),
        doc.Paragraph(verdict_line(summary), tone),
        *(doc.Paragraph(words, "quiet") for words in small_print if words),
    ]


def _no_result(summary: Summary) -> Iterator[str]:
    if not any(point.requests > point.failed for point in summary.points):
        yield "No request succeeded, so this run measures nothing."
    elif summary.verdict == "invalid":
        yield "This run is invalid, so its figures are no result."


def _caveats(answers: list[Answer]) -> Iterator[str]:
    """Yield each caveat once, with its arms unless it holds for all."""
    everyone = {answer.arm for answer in answers}
    for words in dict.fromkeys(words for answer in answers for words in answer.caveats):
        arms = dict.fromkeys(answer.arm for answer in answers if words in answer.caveats)
        yield words if arms.keys() == everyone else f"{', '.join(arms)}: {words}"
