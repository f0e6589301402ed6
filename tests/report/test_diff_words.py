"""What the report of a diff lists, and how it writes figures."""

from abreast.analysis.diff import Diff, FigureDiff
from abreast.report.diff_report import diff_report
from abreast.report.markdown import to_markdown


def report_of(metrics, first, second):
    figures = [
        FigureDiff(model="m", arm="proxy", concurrency=1, metric=metric, first=first, second=second)
        for metric in metrics
    ]
    diff = Diff(
        first="a",
        second="b",
        same_recipe=True,
        stamp=None,
        agreement="cannot tell",
        regressed=False,
        figures=figures,
    )
    return to_markdown(diff_report(diff))


def test_a_small_cost_is_not_rounded_to_nothing():
    assert "| 2.15e-05 | 0.000143 |" in report_of(["usd_per_correct"], 0.0000215, 0.000143)
