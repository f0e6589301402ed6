"""What a gateway check's files say about each outcome."""

from xml.etree import ElementTree

from abreast.analysis.summary import Difference
from abreast.conformance.check_report import write_report
from abreast.conformance.results import ApiRoute, CheckReport, CheckResult, GatewayResult


def check(name, outcome="pass", api="chat", **more):
    return CheckResult(name=name, api=api, outcome=outcome, reason="why", **more)


def write(folder, *checks):
    routes = [ApiRoute(api="chat", url="u", model="m", upstream_api="chat")]
    about = {"name": "g", "version": None, "verdict": "fail", "seconds": 1}
    gateways = [GatewayResult(routes=routes, checks=list(checks), **about)]
    about = {"abreast_version": "0", "started": "today", "verdict": "fail"}
    write_report(folder, CheckReport(only=[], unneeded_waivers=[], gateways=gateways, **about))


def test_junit_tells_failed_from_waived_untested_and_obstructed(tmp_path):
    write(
        tmp_path,
        check("reply.a"),
        check("reply.b", "fail", curl="curl u"),
        check("reply.c", "fail", waived=True),
        check("reply.d", "not tested"),
        check("reply.e", "not tested", obstructed=True),
    )
    (suite,) = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == [*"5112"]
    assert [(result.tag, result.get("message"), result.text) for (result,) in suite] == [
        ("system-out", None, "why"),
        ("failure", "why", "curl u"),
        ("skipped", "waived: why", None),
        ("skipped", "why", None),
        ("error", "why", None),
    ]


def test_added_latency_has_a_row_for_each_size_and_a_dash_where_it_is_unknown(tmp_path):
    two, five = Difference(delta=2), Difference(delta=5, low=4, high=6)
    write(
        tmp_path,
        check("latency.1kb", added_ms=two, streamed_added_ms=five),
        check("latency.1mb", "not tested"),
        check("latency.1kb", "not tested", "messages"),
        check("latency.1mb", "pass", "messages", added_ms=five),
    )
    assert (
        "| 1 KB | +2.00 | - |\n"
        "| 1 MB | - | +5.0 \\[4.0, 6.0\\] |\n"
        "| 1 KB, streamed | +5.0 \\[4.0, 6.0\\] | - |\n"
    ) in (tmp_path / "report.md").read_text()
    assert "chat: 2 at 1 KB; messages: 5 at 1 MB." in (tmp_path / "report.html").read_text()
