"""After an interruption or a mistake, the obvious next command works."""

import json
import shlex
import signal
import subprocess
import time

import pytest
from support.command import ABREAST, Run, run_recipe, small_trace, write_recipe
from support.command import abreast as command
from support.servers import running_simulator

import abreast

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def simulator():
    with running_simulator("--json") as line:
        yield json.loads(line)["url"]


def hint_after_interrupting(*arguments, out, cwd):
    records = out / "records.jsonl"
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*ABREAST, *arguments, "--out", out], cwd=cwd, **pipes)
    while process.poll() is None and not (records.exists() and records.stat().st_size):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    hint = process.communicate(timeout=60)[1].partition("To go on: abreast ")[2]
    assert process.returncode == 130
    return shlex.split(hint)


def test_the_hint_after_an_interruption_is_a_command_that_finishes_the_run(simulator, tmp_path):
    settings = {"class": "fast", "models": [{"name": "sim-small"}], "workload": {"idle_cap_s": 0.3}}
    traces = [small_trace(pause_s=0.3)]
    recipe = write_recipe(tmp_path / "a b", {"direct": simulator}, traces=traces, **settings)
    out = recipe.with_name("run")
    hint = hint_after_interrupting("run", recipe, "--class", "smoke", out=out, cwd=tmp_path)
    assert json.loads(command(*hint, "--json").stdout)["verdict"] == "pass"
    assert len(Run(out).records(phase="measure")) == 6


def test_an_interrupted_comparison_goes_on_from_anywhere(simulator, tmp_path):
    (tmp_path / "traces.jsonl").write_text(json.dumps(small_trace(pause_s=0.3)))
    flags, out = (
        ["--model", "sim-small", "--rounds", "2", "--traces", "traces.jsonl"],
        tmp_path / "run",
    )
    hint = hint_after_interrupting("compare", simulator, simulator, *flags, out=out, cwd=tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    assert "its own folder" in command(*hint, "--out", elsewhere).stderr
    done = command(*hint, "--json", cwd=elsewhere)
    assert json.loads(done.stdout)["verdict"] == "pass", done.stderr
    assert f"Report: {out}/report.html" in done.stderr
    assert abreast.verify(out).intact


def test_a_try_that_measured_nothing_makes_way_and_is_kept(simulator, tmp_path):
    def run(model):
        return run_recipe(write_recipe(tmp_path, {"a": simulator}, models=[{"name": model}]))

    assert (run("sim-typo").status, run("sim-other").status) == (2, 2)
    mended = run("sim-small")
    assert mended.status == 0
    assert f"It is now {tmp_path}/run-failed-2." in mended.stderr
    assert 'name = "sim-typo"' in (tmp_path / "run-failed-1/recipe.toml").read_text()
    assert abreast.verify(tmp_path / "run-failed-1").intact


def test_a_failed_try_that_holds_a_users_file_stays_where_it_is(simulator, tmp_path):
    recipe = write_recipe(tmp_path, {"a": simulator}, models=[{"name": "sim-typo"}])
    (run_recipe(recipe).folder / "notes.txt").write_text("mine")
    assert "nothing is ever overwritten" in run_recipe(recipe).stderr
    assert not (tmp_path / "run-failed-1").exists()


def test_a_failed_try_that_is_in_use_stays_where_it_is(simulator, tmp_path):
    recipe = write_recipe(tmp_path, {"a": simulator}, models=[{"name": "sim-typo"}])
    folder = run_recipe(recipe).folder
    (tmp_path / "link").symlink_to(folder)
    for done in (
        command("reproduce", folder, "--out", folder),
        command("run", recipe, "--out", folder, cwd=folder / "logs"),
        command("run", recipe, "--out", tmp_path / "link"),
    ):
        assert "nothing is ever overwritten" in done.stderr
    assert not list(tmp_path.glob("*-failed-*"))


def test_a_key_is_not_guessed_between_recipes_that_differ_only_in_it(simulator, tmp_path):
    keys = ("sk-0123456789abcdef-first", "sk-0123456789abcdef-other")
    arms = {"a": {"url": simulator, "headers": {"authorization": f"Bearer {keys[0]}"}}}
    recipe = write_recipe(tmp_path, arms, models=[{"name": "sim-small"}])
    folder = run_recipe(recipe).folder
    recipe.with_name("other.toml").write_text(recipe.read_text().replace(*keys))
    refused = command("reproduce", folder, cwd=tmp_path)
    assert (refused.returncode, "ABREAST_SECRET_" in refused.stderr) == (2, True)
