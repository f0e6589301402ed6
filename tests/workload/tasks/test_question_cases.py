"""The cases from public bug reports, each run in place against a server that knows the answers."""

import json
import re
from collections import Counter

import pytest
from support.command import Run, write_recipe
from support.scripted import DONE, delta, scripted, stream, usage

import abreast

pytestmark = pytest.mark.real_data

FILES = (
    *("incorrect-answer-columns.csv", "passage.csv", "null-answer.jsonl", "nested-choices.jsonl"),
    *("decimal-commas.csv", "one-reply-cut.csv"),
)


@pytest.fixture
def cases(shared):
    return shared / "cases/questions"


def run(folder, tasks, reply_to, arms=("right",)):
    """Run a file. `reply_to` gives an arm's reply to a prompt, and its finish reason."""

    def answer(request):
        prompt = request.body["messages"][-1]["content"]
        is_probe = "Count from" in prompt
        text, finish = ("One.", "stop") if is_probe else reply_to(request.body["model"], prompt)
        counts = usage(prompt_tokens=9, completion_tokens=3)
        return stream(delta(content=text), delta(finish), counts, DONE)

    with scripted(answer) as served:
        recipe = write_recipe(
            folder,
            {arm: {"url": served.url(), "model": arm} for arm in arms},
            workload={"traces": None, "tasks": str(tasks)},
            load={"sessions": None, "rounds": 1},
        )
        return Run(abreast.run(recipe, out=folder / "run").folder)


def test_no_case_is_passed_over(cases):
    assert set(json.loads((cases / "expected.json").read_text())) == {*FILES, "unquoted-comma.csv"}


@pytest.mark.parametrize("name", FILES)
def test_right_answers_earn_one_and_wrong_ones_nothing(cases, tmp_path, name):
    case = json.loads((cases / "expected.json").read_text())[name]
    questions, letters = case["questions"], set()

    def reply_to(arm, prompt):
        (question,) = (each for each in questions if each["prompt_has"][0] in prompt)
        if not all(text in prompt for text in question["prompt_has"]):
            return "Half of the question is missing.", "stop"
        if question.get("cut"):
            return "Let me think", "length"
        right, wrong = question.get("right_answer"), question.get("wrong_answer", "-1")
        if right is None:
            options = {text: letter for letter, text in re.findall(r"(?m)^(\w)\) (.*)$", prompt)}
            letters.add(right := options.pop(question["right_option"]))
            wrong = min(options.values())
        return f"\\boxed{{{right if arm == 'right' else wrong}}}", "stop"

    done = run(tmp_path, cases / name, reply_to, ("right", "wrong"))
    for arm, reward in (("right", 1), ("wrong", 0)):
        rewards = [record.get("reward") for record in done.records(phase="measure", arm=arm)]
        expected = [None if question.get("cut") else reward for question in questions]
        assert Counter(rewards) == Counter(expected)
    assert len(letters) > 1 or not case.get("shuffled")


def test_an_unquoted_comma_is_refused_with_its_line(cases, tmp_path):
    with pytest.raises(abreast.InputError, match=r"unquoted-comma\.csv:3"):
        run(tmp_path, cases / "unquoted-comma.csv", None)


def test_each_reply_gets_its_reward(cases, tmp_path):
    entries = json.loads((cases / "grading.json").read_text())
    (folder := tmp_path / "tasks").mkdir()
    for entry in entries:
        row = {key: entry[key] for key in ("options", "answer") if key in entry}
        row["question"] = f"[{entry['name']}] {entry.get('question', 'What is it?')}"
        (folder / f"{entry['name']}.jsonl").write_text(json.dumps(row))

    def reply_to(_, prompt):
        return next(each["reply"] for each in entries if f"[{each['name']}]" in prompt), "stop"

    done = run(tmp_path, folder, reply_to)
    places = json.loads((done.folder / "receipt.json").read_text())["dataset"]["places"]
    rewards = {places[r["session"]]: r.get("reward") or 0 for r in done.records(phase="measure")}
    assert rewards == {f"{entry['name']}.jsonl:1": entry["reward"] for entry in entries}
