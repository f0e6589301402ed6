"""A league of a user's own gateways, most of which fail, each in its own way."""

import json
import shutil
import signal
import subprocess

import psutil
import pytest
from support.command import ABREAST, read_lines, small_trace
from support.league import gateway_file
from support.lifecycle import wait_until

import abreast

pytestmark = pytest.mark.slow

# Four of its processes share 50 MiB, and each request costs 8 ms of CPU.
_CHILD = "import os, time; kept = b'x' * (50 << 20); os.fork(); os.fork(); time.sleep(600)"
_BUSY = "end = time.thread_time() + 0.008; any(time.thread_time() > end for _ in counter)"
_STREAM = 'data: {"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
_REPLY = f"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{_STREAM}".encode()
_CANNED = f"return self.wfile.write({_REPLY!r})"


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("league")
    (traces := folder / "traces.jsonl").write_text(json.dumps(small_trace(turns=8, out=3)))
    child = [["sh", "-c", f'{{python}} -S -c "{_CHILD}" > /dev/null &']]
    gateways = [
        gateway_file(folder, "heavy", _BUSY, prepare=child),
        gateway_file(folder, "dying", "number > 24 and os._exit(7)"),
        gateway_file(folder, "refusing", "return self.send_error(500)"),
        gateway_file(folder, "canned", _CANNED),
        gateway_file(folder, "broken", prepare=[["sh", "-c", "echo no config; exit 4"]]),
        gateway_file(folder, "absent", install={"pypi": ["six"], "python": "/no/such/python"}),
    ]
    return abreast.league(gateways, traces=traces, quick=True, checks=False, out=folder / "run")


def dropouts(summary):
    return {each.arm: each.dropout for each in summary.league.standings if each.dropout}


def test_each_failure_is_one_gateways_result_and_the_run_passes(played):
    out = dropouts(played.summary)
    assert {arm: (each.stage, each.concurrency) for arm, each in out.items()} == {
        "dying": ("load", 8),
        "refusing": ("load", 1),
        "broken": ("start", 1),
        "absent": ("install", 1),
    }
    assert "status 7" in out["dying"].reason
    assert "http_500" in out["refusing"].reason
    assert "no config" in out["broken"].reason
    assert "python" in out["absent"].reason
    assert played.summary.verdict == "pass"
    assert abreast.verify(played.folder).standing == "confirmed"


def test_the_gateway_that_lasts_has_all_its_pairs_from_one_start(played):
    heavy, *_ = played.summary.league.standings
    assert (heavy.arm, heavy.rank, heavy.failed) == ("heavy", 1, 0)
    assert [(each.pairs, each.is_hop) for each in heavy.delays] == [(16, True), (16, True)]
    logs = [path.read_text() for path in played.folder.glob("logs/*heavy*.log")]
    assert logs == ["started\n"]


def test_a_gateway_that_never_asks_the_upstream_is_quick_and_has_no_rank(played):
    [canned] = [each for each in played.summary.league.standings if each.arm == "canned"]
    assert (canned.rank, canned.failed, "other_work" in canned.faults) == (None, 0, True)


def test_cpu_time_and_memory_are_those_of_all_of_a_gateways_processes(played):
    heavy, *_ = played.summary.league.standings
    assert 7 <= heavy.cpu_ms_per_request < 30
    assert 55 < heavy.peak_memory_mib < 130
    assert {p.peak_memory_mib for p in played.summary.points if p.arm == "direct"} == {None}


def test_resuming_a_finished_league_tries_no_gateway_again(played):
    journal = (played.folder / "journal.jsonl").read_bytes()
    assert abreast.run(played.folder, resume=True).summary == played.summary
    assert (played.folder / "journal.jsonl").read_bytes() == journal


@pytest.mark.real_stack  # it starts every server a second time
def test_a_league_that_was_killed_goes_on_without_those_that_had_dropped_out(played, tmp_path):
    folder = shutil.copytree(played.folder, tmp_path / "run")
    events = read_lines(folder / "journal.jsonl")
    last = max(n for n, event in enumerate(events) if event["event"] == "round_finished")
    (folder / "journal.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events[:last]))
    (folder / "SHA256SUMS").unlink()

    summary = abreast.run(folder, resume=True, trust=True).summary

    assert summary.verdict == "pass"
    assert dropouts(summary) == dropouts(played.summary)
    assert [delay.pairs for delay in summary.league.standings[0].delays] == [16, 16]
    assert [path.read_text() for path in folder.glob("logs/*dying*.log")] == ["started\n"]


@pytest.mark.real_stack  # a run of its own
def test_ctrl_c_ends_the_checks_at_once_and_keeps_the_table(tmp_path):
    (traces := tmp_path / "traces.jsonl").write_text(json.dumps(small_trace(turns=8, out=3)))
    step = f"cd {tmp_path}; mkdir first || (touch second; sleep 600)"  # the checks' start hangs
    gateway = gateway_file(tmp_path, "slow", prepare=[["sh", "-c", step]])
    command = [*ABREAST, "league", gateway, "--quick", "--traces", traces, "--out", "run"]
    with psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as league:
        try:
            wait_until((tmp_path / "second").exists)
            started = league.children(recursive=True)
            league.send_signal(signal.SIGINT)
            printed, _ = league.communicate(timeout=30)
        finally:
            league.returncode is None and league.kill()
    assert "slow adds " in printed
    assert not psutil.wait_procs(started, timeout=30)[1]
    assert abreast.verify(tmp_path / "run").standing == "confirmed"
