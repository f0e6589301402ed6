"""A short form of examples/own-tasks/recipe.toml: one task for each grader, on one arm."""

import json
import shutil
import tomllib

import pytest
import tomlkit
from support.lifecycle import run_here
from support.real_stack import EXAMPLES, require_stack, services_left

pytestmark = pytest.mark.real_stack


def test_mixed_tasks_are_graded_behind_switchyard(tmp_path):
    require_stack()
    folder = shutil.copytree(EXAMPLES.parent / "own-tasks", tmp_path / "own-tasks")
    (tmp_path / "real-stack").symlink_to(EXAMPLES)
    rows = (folder / "tasks.jsonl").read_text().splitlines()
    firsts = {json.loads(row)["grader"]: row for row in reversed(rows)}
    assert firsts.keys() == {"contains", "tool_call", "judge", "command"}
    (folder / "tasks.jsonl").write_text("\n".join(firsts.values()))
    recipe = tomllib.loads((folder / "recipe.toml").read_text())
    recipe["arms"], recipe["load"]["rounds"] = [recipe["arms"][0] | {"adapt": []}], 1
    (folder / "recipe.toml").write_text(tomlkit.dumps(recipe))

    run = run_here(folder / "recipe.toml")
    by_subject = {
        subject: run.records(session=task)[0]
        for subject, [task] in run.receipt["dataset"]["tasks"].items()
    }
    assert [by_subject[name]["reward"] for name in ("policy", "orders", "reports")] == [1, 1, 1]
    assert by_subject["orders"]["reply_calls"][0]["name"] == "track_order"
    judged = by_subject["replies"]
    assert 0 <= judged["reward"] <= 1
    assert judged["judge_calls"] == 1
    assert judged["judge_input_tokens"] > judged["input_tokens"]
    assert float(judged["judge_cost_usd"]) > 0
    assert services_left(run) == []
