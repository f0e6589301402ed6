"""Faults that show on only one of a gateway's paths, or only to some clients."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.faulty_gateway import Fault

from abreast.conformance import probe
from abreast.conformance.check_report import check_report
from abreast.report.markdown import to_markdown

CASES = {
    "always says done": {"chat.fault.stream_cut": "given the ending of a finished answer"},
    "streams before it knows": {
        "chat.fault.error_status": "when a stream was asked for, the upstream's HTTP 500",
        "chat.fault.retry_after": "HTTP 429 reached the client as HTTP 200",
    },
    "retries a 429": {"chat.fault.hidden_retries": "got a 429 was sent 3 times"},
    "no event names": {
        "messages.reply.grammar": "no `event:` line",
        "messages.fault.stream_error": "no `event: error` line",
    },
}


def failures(report):
    checks = report.gateways[0].checks
    return {check.full_name: check.reason for check in checks if check.outcome == "fail"}


@pytest.fixture(scope="module")
def reports(gateway):
    def check(switch):
        api = next(iter(CASES[switch])).partition(".")[0]
        return gateway.check(
            Fault(switch), only=["fault.*", "reply.text.*", "reply.grammar"], apis=[api]
        )

    with ThreadPoolExecutor(len(CASES)) as pool:
        return dict(zip(CASES, pool.map(check, CASES), strict=True))


@pytest.mark.parametrize("switch", CASES)
def test_the_fault_fails_just_its_checks(reports, switch):
    failed = failures(reports[switch])
    assert failed.keys() == CASES[switch].keys()
    assert all(words in failed[name] for name, words in CASES[switch].items()), failed


def test_a_client_that_is_left_waiting_on_a_cut_stream_is_no_pass(gateway, monkeypatch):
    monkeypatch.setattr(probe, "TIMEOUT_S", 2.0)
    monkeypatch.setattr(probe, "_SHORTEST_TIMEOUT_S", 1.0)
    report = gateway.check(Fault("hangs on cut streams"), only=["fault.stream_cut"], apis=["chat"])
    assert "still waiting" in failures(report)["chat.fault.stream_cut"]


def test_an_api_that_was_asked_for_by_name_must_be_served(gateway):
    def verdict(*apis):
        return gateway.check(Fault("chat only"), only=["request.top_p"], apis=apis).verdict

    assert (verdict(), verdict("chat")) == ("pass", "pass")
    assert verdict("chat", "responses", "messages") == "incomplete"


def test_a_delay_that_only_streams_suffer_is_shown_and_judged(gateway):
    options = {"only": ["latency.1kb"], "apis": ["chat"], "max_added_ms": 100}
    report = gateway.check(Fault("slow streams"), **options)
    (check,) = report.gateways[0].checks
    assert (check.outcome, '"stream":true' in check.curl) == ("fail", True)
    assert check.streamed_added_ms.delta > 200 > check.added_ms.delta
    assert "| 1 KB, streamed | +" in to_markdown(check_report(report))
