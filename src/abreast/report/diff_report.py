"""The report of a diff between two runs."""

from collections import Counter

from abreast.analysis.diff import Diff, FigureDiff
from abreast.report.document import Document, Heading, Paragraph, Table
from abreast.report.numbers import UNKNOWN

_HEADLINES = {
    "agree": "The runs agree",
    "differ": "The runs differ",
    "cannot tell": "No figure differs, but not all can be shown to agree",
}


def diff_report(diff: Diff, *, title: str = "Diff", only_metric: str | None = None) -> Document:
    """Lay a diff out. With `only_metric`, other figures are listed only where they differ."""
    tally = Counter[str](figure.agreement for figure in diff.figures)
    counts = ", ".join(f"{tally[outcome]} {outcome}" for outcome in _HEADLINES)
    columns = ["arm", "figure", "conc", "first", "second", "change [95%]", "result"]
    table = Table(columns, labels=2)
    for figure in diff.figures:
        if only_metric in (None, figure.metric) or figure.agreement == "differ":
            values = _short(figure.first), _short(figure.second), _change(figure)
            result = "worse" if figure.worse else figure.agreement
            table.add(
                figure.model, figure.arm, figure.metric, str(figure.concurrency), *values, result
            )
    document: Document = [
        Heading(f"{title}: {diff.first} against {diff.second}", level=1),
        Paragraph(
            f"{_HEADLINES[diff.agreement]}: {counts}.",
            "bad" if diff.agreement == "differ" else "strong",
        ),
    ]
    if not diff.same_recipe:
        document.append(Paragraph("The recipes are not the same, which may explain any change."))
    if diff.stamp:
        document.append(Paragraph(f"This is {diff.stamp}."))
    return [*document, *([table] if table.groups else []), Paragraph(diff.rule, "quiet")]


def _short(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):z.3g}"


def _change(figure: FigureDiff) -> str:
    if figure.change is None:
        return UNKNOWN
    return f"{_short(figure.change)} [{_short(figure.low)}, {_short(figure.high)}]"
