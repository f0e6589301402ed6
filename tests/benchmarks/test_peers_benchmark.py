import dataclasses
import importlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.command import read_lines

FOLDER = Path(__file__).parents[2] / "benchmarks/peers"
MODULES = ("cases", "tools", "watch", "figures", "targets")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(scope="module")
def peers():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in MODULES})
    for name in MODULES:
        del sys.modules[name]


def served(began, tokens=101, size=100):
    first = began + 0.1
    times = {"began": began, "read": began, "first": first, "last": first + (tokens - 1) / 100}
    return times | {"arrived": began - 0.002, "tokens": tokens, "bytes": size}


def test_figures_count_the_window_and_join_each_request(peers):
    usage = peers.watch.Usage(
        started=0,
        cpu=[(0, 0), (10, 5), (11.1, 5.0202), (20, 10.1)],
        endpoint_cpu=[(0, 0), (20, 18)],
        machine_cpu=[(0, 0), (20, 0)],
        memory=[(5, 900e6), (10.5, 100e6)],
    )
    probe, one, other = served(8, tokens=16), served(10), served(10)
    pairs = [(peers.tools.Claim(1, 103, 10.2), one), (peers.tools.Claim(2, 97, 10.2), other)]
    case = peers.cases.cases_of(20)["256"]
    found = vars(peers.figures.figures_of(case, usage, [probe, one, other], pairs))
    wanted = {
        "cpu_us_per_token": 100,
        "whole_cpu_us_per_token": 50_000,
        "ttft_error_p50_ms": 3,
        "arrival_error_p99_ms": 4.96,
        "tpot_error_p99_percent": 2,
        "peak_mb": 900,
        "running_mb": 100,
        "first_request_s": 8,
        "first_measured_s": 10,
        "unjoined": 0,
    }
    assert {name: found[name] for name in wanted} == pytest.approx(wanted)
    assert found["endpoint_saturated"]


def test_a_named_build_is_measured_and_joined_to_the_endpoints_log(peers, tmp_path):
    tool = peers.tools.OtherBuild(Path(sys.executable).with_name("abreast"))
    case = dataclasses.replace(peers.cases.cases_of(2)["short"], lanes=2, ttft_ms=5, tpot_ms=1)
    found = peers.figures.measure(tool, case, case.traces(tmp_path), tmp_path)
    rows = read_lines(tmp_path / "endpoint.jsonl")
    assert (found.requests, found.unjoined) == (len(rows) - 2, 0)  # all but the probes
    assert len({row["prompt_tokens"] for row in rows}) == len(rows)
    assert {row["tokens"] for row in rows[2:]} == {10}
    assert any(row["arrived"] < row["began"] for row in rows)


def test_a_childs_cpu_and_memory_count(peers, tmp_path):
    child = "import time\nheld = b'x' * 60_000_000\nwhile time.process_time() < 0.2: pass\ntime.sleep(1)"  # noqa: E501
    command = ["sh", "-c", '"$0" -c "$1"; exit 7', sys.executable, child]
    usage = peers.watch.watch(command, tmp_path, {}, endpoint=0, limit_s=60)
    assert usage.status == 7
    assert usage.cpu[-1][1] >= 0.18
    assert usage.high_water >= 60e6


def test_targets_use_the_best_peer_and_a_missing_run_is_never_met(peers):
    runs = {"abreast": 20, "other": 10, "agentx": 90, "aiperf": 50}
    results = {
        "256": {tool: {"cpu_us_per_token": us} for tool, us in runs.items()},
        "corpus": {"abreast": {"peak_mb": 1}, "agentx": {"failure": "it broke"}},
    }
    judged = [(v.measured, v.met) for v in peers.targets.verdicts(results)]
    assert judged == [(0.4, False), *[(None, None)] * 10]
    assert "agentx, corpus: no result: it broke" in peers.targets.markdown(
        results, {tool: tool for tool in runs}, ""
    )


@pytest.mark.long
def test_every_tool_can_be_joined_to_the_endpoints_log(tmp_path):
    out = tmp_path / "peers.json"
    subprocess.run([sys.executable, FOLDER, "--cases=16", "--seconds=2", "--json", out], check=True)
    runs = json.loads(out.read_text())["runs"]["16"]
    assert [run["unjoined"] for run in runs.values()] == [0, 0, 0]
    assert all(run["requests"] >= 16 for run in runs.values())
