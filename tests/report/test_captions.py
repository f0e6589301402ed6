"""A chart that is cut out of its page still says what would make it mislead."""

from support.made_up import arm, made_up_run

from abreast.report.charts.overhead import headline_chart, rung_charts, size_charts
from abreast.report.charts.spending import cost_charts


def test_only_first_token_charts_warn_of_an_unstreamed_arm(tmp_path):
    summary = made_up_run(tmp_path, arms=[arm("direct"), arm("proxy", stream=False)])
    for charts in (headline_chart(summary), size_charts(summary)):
        assert "is not the hop's cost" in charts.charts[0].caption
    assert "hop's cost" not in rung_charts(summary).charts[0].caption


def test_the_cost_chart_says_when_the_arms_did_other_work(tmp_path):
    def one_turn_short(record):
        return [] if (record.arm, record.turn) == ("proxy", 3) else None

    models = [{"name": "m", "price": {"input": 1, "output": 2}}]
    alike = made_up_run(tmp_path / "alike", models=models)
    unlike = made_up_run(tmp_path / "unlike", one_turn_short, models=models)
    assert "different turns" not in cost_charts(alike).charts[0].caption
    assert "different turns" in cost_charts(unlike).charts[0].caption
