import http.client
import json
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import pytest
from support import command

import abreast
from abreast.analysis.calibration import Step, calibration_of, next_lanes, step_of
from abreast.api import calibration
from abreast.host import describe_machine
from abreast.records import Record
from abreast.report.previews import calibration_report


def test_it_runs_the_engine_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "REPLY_TOKENS", (4, 5))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    found = abreast.calibrate(lanes=[3, 1])
    assert [(s.lanes, s.requests, s.failed) for s in found.steps] == [(1, 2, 0), (3, 6, 0)]
    assert found.ttft_error_p50_ms == found.steps[0].ttft_error_p50_ms > 0
    assert 0 < found.steps[1].tokens_per_s <= 3 * 9 / 0.27
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_the_endpoints_truth_lies_between_its_pace_and_what_a_client_sees():
    with calibration._calibration_endpoint() as url:
        link = http.client.HTTPConnection(urlsplit(url).netloc)
        for tokens in (3, 2):
            began = time.monotonic()
            link.request("POST", "/", json.dumps({"text": "a " * 99_999, "max_tokens": tokens}))
            *events, done = link.getresponse().read().decode().split("\n\n")[:-1]
            took_ms = 1000 * (time.monotonic() - began)
            chunks = [json.loads(event.removeprefix("data: ")) for event in events]
            truth = chunks[-1]["usage"]["truth"]
            assert sum("content" in c["choices"][0]["delta"] for c in chunks) == tokens
            assert 100 <= truth["ttft_ms"] < truth["e2e_ms"] <= took_ms
            assert truth["e2e_ms"] - truth["late_ms"] == pytest.approx(90 + 10 * tokens)
            assert done == "data: [DONE]"
    with pytest.raises(ConnectionRefusedError):
        link.connect()


def judged(errors_ms, *, late_ms=0, findings=(), failed=0):
    """Two lanes, each busy for half of the run."""
    truth = {"ttft_ms": 100, "e2e_ms": 1100, "late_ms": late_ms}
    where = {"model": "m", "arm": "a", "concurrency": 2, "round": 0, "session": "s", "stream": "s"}
    records = [
        Record(
            **where,
            phase="measure",
            turn=turn,
            ok=turn >= failed,
            sent_s=len(errors_ms) - 1,
            total_ms=1000,
            ttft_ms=100 + error,
            e2e_ms=1120 + error,
            output_tokens=100,
            raw_usage={"truth": truth},
        )
        for turn, error in enumerate(errors_ms)
    ]
    summary = SimpleNamespace(
        points=[SimpleNamespace(cpu_share=0.1)],
        findings=[SimpleNamespace(code=code) for code in findings],
    )
    return step_of(2, summary, records)


def test_errors_are_taken_for_each_request_and_do_not_cancel():
    step = judged([-0.5, 0.5, -0.5, 0.5])
    assert (step.ttft_error_p50_ms, step.tpot_error_p99_percent) == (0.5, 2)
    assert (step.tokens_per_s, step.cpu_share, step.accurate) == (200, 0.2, True)


@pytest.mark.parametrize(
    ("errors_ms", "trouble", "limit"),
    [
        ([0, 0, 4], {}, None),
        ([0, 0, 6], {}, "abreast"),
        ([-1.1, -1.1], {}, "abreast"),
        ([0, 0], {"failed": 1}, "abreast"),
        ([0, 0], {"failed": 2}, "abreast"),
        ([0, 0], {"findings": ["client_saturated"]}, "abreast"),
        ([0, 0], {"late_ms": 200}, "endpoint"),
        ([0, 0], {"late_ms": 200, "findings": ["client_saturated"]}, "abreast"),
    ],
)
def test_a_step_names_who_was_the_limit(errors_ms, trouble, limit):
    assert judged(errors_ms, **trouble).limit == limit


def at(lanes, **changes) -> Step:
    return msgspec.structs.replace(judged([0, 0]), lanes=lanes, tokens_per_s=90 * lanes, **changes)


@pytest.mark.parametrize("ceiling", [0, 1, 5, 100, 700, 5000, 10**6])
def test_the_search_ends_just_below_the_true_ceiling(ceiling):
    steps = []
    while lanes := next_lanes(steps):
        steps.append(at(lanes, accurate=lanes <= ceiling))
    found = calibration_of(steps, describe_machine())
    assert min(ceiling, 8192) / 1.15 <= (found.ceiling_lanes or 0) <= ceiling
    assert found.limited_by == (None if ceiling > 8192 else "abreast")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([at(64), at(256, accurate=False), at(512)], "up to 64 lanes, or 5,760 tokens a second"),
        ([at(64), at(256, endpoint_behind=True)], "The endpoint was the limit, not abreast"),
        ([at(64)], "No higher load was tried"),
        ([at(64, accurate=False)], "No ceiling was found"),
    ],
)
def test_the_report_says_where_the_ceiling_is_and_why(steps, words):
    assert words in calibration_report(calibration_of(steps, describe_machine()))[2].text


def test_a_load_out_of_range_is_refused():
    with pytest.raises(abreast.InputError, match="from 1 to 8,192"):
        abreast.calibrate(lanes=[0])


def test_the_command_prints_json_and_its_status_tells_whether_there_is_a_ceiling():
    done = command.abreast("calibrate", "--lanes", 1, "--json")
    found = json.loads(done.stdout)
    assert [(step["lanes"], step["requests"]) for step in found["steps"]] == [(1, 3)]
    assert done.returncode == (0 if found["steps"][0]["accurate"] else 1)
