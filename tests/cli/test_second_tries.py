"""After an interruption or a mistake, the obvious next command works."""

import json
import shlex
import signal
import subprocess
import time

import pytest
from support.command import ABREAST, run_recipe, small_trace, write_recipe
from support.command import abreast as command
from support.servers import running_simulator

import abreast


@pytest.fixture(scope="module")
def simulator():
    with running_simulator("--json") as line:
        yield json.loads(line)["url"]


def test_an_interrupted_comparison_says_how_to_go_on_from_anywhere(simulator, tmp_path):
    (tmp_path / "traces.jsonl").write_text(json.dumps(small_trace(pause_s=0.3)))
    records = tmp_path / "run/records.jsonl"
    arguments = ["compare", simulator, simulator, "--model", "sim-small", "--rounds", "2"]
    arguments += ["--traces", "traces.jsonl", "--out", records.parent]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*ABREAST, *arguments], cwd=tmp_path, **pipes)
    while process.poll() is None and not (records.exists() and records.stat().st_size):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    hint = process.communicate(timeout=60)[1].partition("To go on: abreast ")[2]
    assert process.returncode == 130
    (elsewhere := tmp_path / "elsewhere").mkdir()
    done = command(*shlex.split(hint), "--json", cwd=elsewhere)
    assert json.loads(done.stdout)["verdict"] == "pass", done.stderr
    assert f"Report: {records.parent}/report.html" in done.stderr
    assert abreast.verify(records.parent).intact


def test_a_try_that_measured_nothing_makes_way_and_is_kept(simulator, tmp_path):
    def run(model):
        return run_recipe(write_recipe(tmp_path, {"a": simulator}, models=[{"name": model}]))

    assert (run("typo").status, run("another-typo").status) == (2, 2)
    mended = run("sim-small")
    assert mended.status == 0
    assert f"It is now {tmp_path}/run-failed-2." in mended.stderr
    assert 'name = "typo"' in (tmp_path / "run-failed-1/recipe.toml").read_text()
    assert abreast.verify(tmp_path / "run-failed-1").intact


def test_a_failed_try_that_holds_a_users_file_stays_where_it_is(simulator, tmp_path):
    recipe = write_recipe(tmp_path, {"a": simulator}, models=[{"name": "typo"}])
    (run_recipe(recipe).folder / "notes.txt").write_text("mine")
    assert "nothing is ever overwritten" in run_recipe(recipe).stderr
    assert not (tmp_path / "run-failed-1").exists()
