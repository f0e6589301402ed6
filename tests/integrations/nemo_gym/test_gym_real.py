"""The real NeMo Gym. It starts Ray, so abreast runs in a network that has only loopback."""

import contextlib
import json
import subprocess
import tomllib

import psutil
import pytest
import tomlkit
from support import gym_upstream
from support.command import ABREAST, Run, read_lines
from support.gym_folders import text_under, write_lines
from support.lifecycle import wait_until
from support.needs import ONLY_LOOPBACK
from support.real_stack import EXAMPLES, require_stack

import abreast
from abreast.integrations.registry import gateway_of, integrations_for
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import services_of
from abreast.workload.tasks.graders import grade
from abreast.workload.tasks.loading import open_tasks

pytestmark = pytest.mark.long

EXAMPLE = EXAMPLES.parent / "nemo-gym"
PYTHON = EXAMPLE / ".stack/bin/python"
# The right answer is A each time.
REPLIES = {
    "\\boxed{A}": 1,
    "\\boxed{B}": 0,
    "Not \\boxed{B} but \\boxed{A}.": 1,
    "\\boxed{A}, or rather \\boxed{B}": 0,
    "\\boxed{\\text{A}}": 1,
    "\\boxed{\\text{\\text{ A }}}": 1,
    "\\boxed{\\textbf{A}}": 0,
    "\\boxed{ (A) }": 1,
    "\\boxed{A) red}": 1,
    "\\boxed{A. thaliana}": 1,
    "\\boxed{A - red}": 1,
    "\\boxed{A or B}": 0,
    "\\boxed{a}": 0,
    "\\boxed{red}": 0,
    "\\boxed{E}": 0,
    "\\boxed{A} and \\boxed{A": 0,
    "\\boxed {A}": 0,
    "Answer: A": 0,
    "": 0,
}


def started(folder, recipe):
    """Install the tools while there is a network, and then start the run without one."""
    if not PYTHON.exists():
        pytest.skip("install Python as the top of examples/nemo-gym/recipe.toml says")
    try:
        subprocess.run([*ONLY_LOOPBACK, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("Gym is only run in a network namespace, and none can be made here")
    path = folder / "recipe.toml"
    path.write_text(tomlkit.dumps(recipe | {"gym": {"python": str(PYTHON)}}))
    source = load_recipe(path)
    integrations_for(source).engine.install(source, print)
    for _, service, keys in services_of(source.recipe):
        if gateway := gateway_of(source, service, keys):
            gateway.install(print)
    return subprocess.Popen([*ONLY_LOOPBACK, *ABREAST, "run", path, "--out", folder / "run"])


def finished(folder, recipe):
    with started(folder, recipe) as process:
        return Run(folder / "run", process.wait())


def unlike_grades(run, location):
    recipe = load_recipe(run.folder.parent / "recipe.toml").recipe
    tasks = {task.id: task for task in open_tasks(location, recipe.workload, recipe.seed).tasks}
    return [
        record
        for record in run.records(phase="measure", ok=True)
        if grade(tasks[record["session"]], record["reply_text"])
        != (record["answer"], record["reward"])
    ]


def scripted_recipe(folder, script):
    questions = (f"Which colour has {word} in the ${{attic}} {{loft}} today?" for word in script)
    rows = [{"question": text, "choices": ["red", "blue"], "answer": "A"} for text in questions]
    write_lines(folder / "tasks.jsonl", rows)
    (folder / "script.json").write_text(json.dumps(script))
    client = {"format": "openai_chat", "base_url": "http://127.0.0.1:{up.port}/v1"}
    routes = {
        "schema_version": 1,
        "llm_clients": {"up": client | {"max_retries": 0}},
        "targets": {"only": {"id": "scripted", "llm_client": "up"}},
        "routes": {"only": {"id": "team/a:1", "type": "passthrough", "target": "only"}},
    }
    (folder / "routes.toml").write_text(tomlkit.dumps(routes))
    server = ["{python}", gym_upstream.__file__, "{port}", "script.json"]
    service = {"switchyard": {"routes": "routes.toml", "version": "0.3.0"}}
    return {
        "engine": "nemo-gym",
        "workload": {"tasks": "tasks.jsonl", "keep_replies": True},
        "services": [{"name": "up", "command": server}],
        "arms": [{"name": "a", "url": "127.0.0.1:{port}", "owned": True, "service": service}],
        "models": [{"name": "team/a:1"}],
    }


def test_the_example_runs_and_our_grader_agrees_on_every_real_reply(shared, tmp_path):
    require_stack()
    (folder := tmp_path / "nemo-gym").mkdir()
    (tmp_path / "real-stack").symlink_to(EXAMPLES)
    (folder / "routes.toml").symlink_to(EXAMPLE / "routes.toml")
    (folder / "mmlu").symlink_to(shared / "stack/mmlu")
    recipe = tomllib.loads((EXAMPLE / "recipe.toml").read_text())
    recipe["workload"] |= {"tasks": "mmlu", "keep_replies": True}
    run = finished(folder, recipe)
    assert (run.status, len(run.records(phase="measure", ok=True))) == (0, 48)
    assert unlike_grades(run, folder / "mmlu") == []
    assert {record["reward"] for record in run.records(phase="measure")} == {0, 1}
    assert any(len(record["reply_text"]) > 20 for record in run.records(arm="weak-free", ok=True))
    assert run.point("policy-model")["routing"]["classifier_calls"] == 12
    assert [point["cached_tokens"] for point in run.summary["points"]] == [0, 0, 0, 0]
    assert run.comparison("policy-model")["mix"]["cheap"] == "weak-only"
    assert abreast.verify(run.folder).intact


def test_awkward_replies_failures_and_retries_come_through(tmp_path):
    script = {f"case{number}": [reply] for number, reply in enumerate(REPLIES)}
    script |= {"flaky": [503, "\\boxed{A}"], "refused": [400], "broken": [500]}
    recipe = scripted_recipe(tmp_path, script)
    recipe["workload"] |= {"repeats": 2, "temperature": 0.5, "max_output_tokens": 33}
    run = finished(tmp_path, recipe | {"load": {"concurrency": [2]}})
    assert (run.status, run.summary["reasons"]) == (3, ["incomplete"])
    answered = run.records(phase="measure", ok=True)
    assert {record["reply_text"]: record["reward"] for record in answered} == REPLIES
    assert unlike_grades(run, tmp_path / "tasks.jsonl") == []
    assert run.point("a")["errors"] == {"http_400": 2, "http_500": 2}
    [ended] = [line for line in read_lines(run.folder / "journal.jsonl") if "arms" in line]
    assert ended["arms"][0]["retries"] == 1 + 2 * 2
    asked = (run.folder / "logs/up.log").read_text().splitlines()
    assert asked == ["asked with 0.5 33 False"] * (2 * len(script) + 5)
    kept = text_under(run.folder)
    assert [text for text in ("attic", "/tmp/", str(PYTHON.parent)) if text in kept] == []


def test_neither_gym_nor_ray_outlives_a_killed_abreast(tmp_path):
    with started(tmp_path, scripted_recipe(tmp_path, {"plain": ["\\boxed{A}"]})) as process:
        try:
            ours = psutil.Process(process.pid)
            wait_until(lambda: "raylet" in living(ours.children(recursive=True)), timeout_s=300)
            family = ours.children(recursive=True)
        finally:
            process.kill()
    wait_until(lambda: not living(family))


def living(processes):
    names = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                names.append(process.name())
    return names
