"""The driver, with a stand-in for Gym. test_gym_real.py runs the real one."""

import json
import sys
from pathlib import Path

import psutil
import pytest
import tomlkit
from support.command import Run, read_lines
from support.gym_folders import (
    INPUTS,
    ROLLOUTS,
    input_row,
    question,
    rollout_row,
    text_under,
    write_lines,
)
from support.scripted import scripted

import abreast
from abreast.integrations.nemo_gym import driver
from abreast.services.tool_environment import ToolEnvironment

STANDIN = Path(__file__).parents[2] / "support/gym_standin.py"
PROMPT = f"Box it. {question(0)} A) Ida\nB) Ole"
ASKED = [input_row(0, repeat, PROMPT) for repeat in (0, 1)]
ANSWERED = [rollout_row(0, repeat, 1.0, "big", 1e9 + repeat) for repeat in (0, 1)]


def write_recipe(folder, arm=None, workload=None, task=None, **settings):
    task = task or {"choices": ["Ida", "Ole"], "answer": "A"}
    write_lines(folder / "tasks.jsonl", [{"question": question(0)} | task])
    work = {"tasks": "tasks.jsonl", "prompt": "Box it. {question} {options}", "repeats": 2}
    recipe = {
        "engine": "nemo-gym",
        "workload": work | {"prompt_cache": "on"} | (workload or {}),
        "arms": [{"name": "a", "url": "http://127.0.0.1:9/v1", "owned": True} | (arm or {})],
        "models": [{"name": "route"}],
        "prices": {name: {"input": 1, "output": 1} for name in ("route", "big")},
    }
    (folder / "recipe.toml").write_text(tomlkit.dumps(recipe | settings))
    return folder / "recipe.toml"


@pytest.fixture
def play(tmp_path, monkeypatch):
    (gym := tmp_path / "bin/gym").parent.mkdir()
    gym.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{STANDIN}" "{tmp_path}/plan.json" "$@"')
    gym.chmod(0o755)
    tool = ToolEnvironment(
        requirement="stand-in", folder=str(tmp_path), python_version="3", packages={}
    )
    monkeypatch.setattr(driver, "install", lambda *_, **__: tool)
    monkeypatch.setattr(driver, "POLL_S", 0.02)

    def run(plan, arm=None, **settings):
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        with scripted() as server:
            recipe = write_recipe(tmp_path, {"url": server.url()} | (arm or {}), **settings)
            return Run(abreast.run(recipe, out=tmp_path / "run").folder)

    return run


def test_gym_gets_our_work_and_the_settings_that_keep_ray_local(play, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    says = f"[model_retry status=503 error_msg=secret\nfailed on {json.dumps(question(0))}\nbye"
    plan = {"files": {INPUTS: ASKED, ROLLOUTS: ANSWERED}, "says": says}
    run = play(plan, workload={"temperature": 0.5, "max_output_tokens": 7})
    [start] = read_lines(tmp_path / "starts.jsonl")
    variables, command = start["variables"], " ".join(start["arguments"])
    assert start["home"] == {"ray_bootstrap_config.yaml": "{}\n"}
    assert {name: value for name, value in variables.items() if name.startswith("RAY_")} == {
        "RAY_TMPDIR": str(Path(variables["HOME"]).parent),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    switches = ("HF_HUB_OFFLINE", "WANDB_MODE", "MLFLOW_DISABLE_TELEMETRY")
    assert [variables[name] for name in switches] == ["1", "disabled", "true"]
    for words in ("--num-repeats 2", "--temperature 0.5", "--max-output-tokens 7"):
        assert words in command
    assert start["config"]["policy_model_name"] == "route"
    task = json.loads(start["tasks"])
    assert (task["prompt"], task["options"]) == (PROMPT, [{"A": "Ida"}, {"B": "Ole"}])

    assert (run.summary["verdict"], run.point("a")["mean_reward"]) == ("pass", 1)
    assert {record["session"] for record in run.records(phase="measure")} == {task["uuid"]}
    [finished] = [line for line in read_lines(run.folder / "journal.jsonl") if "arms" in line]
    assert finished["arms"][0]["retries"] == 1
    assert (run.folder / "logs/route.c1.round0/a/gym.log").read_text().endswith("bye\n")
    private = ("ferry", "lighthouse", "=secret", variables["RAY_TMPDIR"], str(tmp_path))
    assert [text for text in private if text in text_under(run.folder)] == []
    assert not Path(start["config"]["output_jsonl_fpath"]).parent.exists()


def test_a_crash_keeps_what_was_finished_and_a_reward_unlike_ours_is_named(play):
    lenient = rollout_row(0, 0, 1.0, "big", 1e9, reply="A")
    run = play({"files": {INPUTS: ASKED, ROLLOUTS: [lenient]}, "says": "no memory", "status": 9})
    assert (run.summary["verdict"], run.point("a")["coverage"]["completed"]) == ("invalid", 1)
    notes = " ".join(run.summary["notes"])
    assert "exited with status 9: no memory" in notes
    assert "would grade 1 of the replies" in notes


def test_a_gym_that_stalls_is_ended_after_the_arms_timeout(play, tmp_path):
    run = play({"files": {INPUTS: ASKED}, "sleep_s": 600}, arm={"timeout_s": 0.5})
    assert run.summary["verdict"] == "invalid"
    assert "got no reply on arm `a` for 0.5 s" in " ".join(run.summary["notes"])
    assert not psutil.pid_exists(read_lines(tmp_path / "starts.jsonl")[0]["pid"])


def test_rewards_for_other_questions_than_ours_are_refused(play, tmp_path):
    files = {INPUTS: [input_row(0, 0), input_row(0, 1)], ROLLOUTS: ANSWERED}
    with pytest.raises(abreast.EvidenceError, match="other questions"):
        play({"files": files})
    run = Run(tmp_path / "run")
    assert (run.summary["verdict"], run.records(phase="measure")) == ("invalid", [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"arm": {"owned": False}}, "not marked as owned"),
        ({"arm": {"owned": False}, "budget": {"usd": 1}}, r"cannot hold a \[budget\]"),
        ({"arm": {"api_key_env": "KEY"}}, "without `api_key_env`"),
        ({"arm": {"extra_body": {"seed": 1}}}, "without `extra_body`"),
        ({"arm": {"url": "http://127.0.0.1:9/chat"}}, "Switchyard's base URL"),
        ({"workload": {"prompt_cache": "off"}}, "cannot turn the prompt cache off"),
        ({"task": {"answer": "Ida"}, "workload": {"prompt": "{question}"}}, "multiple choice only"),
        ({"task": {"A": "x", "B": "y", "answer": "A", "system": "Be brief."}}, "one message"),
        ({"gym": {"version": "0.4.0"}}, "too old"),
    ],
)
def test_what_gym_cannot_honour_is_refused_by_plan(tmp_path, settings, words):
    with pytest.raises(abreast.InputError, match=words):
        abreast.plan(write_recipe(tmp_path, **settings))


def test_without_a_fitting_python_the_message_says_which_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    recipe = write_recipe(tmp_path, gym={"python": "nowhere/python"})
    with pytest.raises(abreast.InputError, match=r"gym\.python.*needs Python 3\.13\.14 or later"):
        abreast.run(recipe, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
