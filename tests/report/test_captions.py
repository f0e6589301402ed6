"""A chart that is cut out of its page still says what would make it mislead."""

from support.made_up import arm, made_up_run

from abreast.report.sections.overhead import route_charts, rung_charts, size_charts


def test_only_first_token_charts_warn_of_an_unstreamed_arm(tmp_path):
    summary = made_up_run(tmp_path, arms=[arm("direct"), arm("proxy", stream=False)])
    for charts in (route_charts(summary, "ttft_ms"), size_charts(summary)):
        assert "is not the hop's cost" in next(charts).caption
    assert "hop's cost" not in next(rung_charts(summary)).caption
