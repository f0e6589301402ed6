"""The native engine on graded tasks, against a server that keeps what it is sent."""

import json
from collections import Counter

import pytest
import tomlkit
from support.command import Run
from support.command import abreast as command
from support.scripted import DONE, delta, refusal, scripted, stream, usage

import abreast

QUESTIONS = [
    {"question": f'Is "{n}" \\ {{odd}},\né?', "choices": ["no", "yes"], "answer": "AB"[n % 2]}
    for n in range(6)
]


def answer(request):
    """Model `right` knows the answers; `rude` says B, fails on 0, and boxes nothing on 1."""
    text, model = request.body["messages"][0]["content"], request.body["model"]
    n = next((n for n in range(6) if f'"{n}"' in text), None)
    if model == "rude" and n == 0:
        return refusal(500, "planted")
    letter = "AB"[(n or 0) % 2] if model == "right" else "B"
    words = "B" if (model, n) == ("rude", 1) else f"\\boxed{{{letter}}}"
    events = (
        delta(reasoning_content="\\boxed{A}"),
        delta(content=words[:3]),
        delta(content=words[3:]),
    )
    return stream(*events, delta("stop"), usage(prompt_tokens=9, completion_tokens=3), DONE)


def write(folder, url="http://127.0.0.1:1", *, workload=None, **settings):
    (folder / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in QUESTIONS))
    document = {
        "workload": {"tasks": "q.jsonl"} | (workload or {}),
        "arms": [
            {"name": "right", "url": url, "model": "right", "owned": True},
            {"name": "rude", "url": url, "model": "rude"},
        ],
        "models": [{"name": "m"}],
        "budget": {"tokens": 100_000},
    }
    (folder / "recipe.toml").write_text(tomlkit.dumps(document | settings))
    return folder / "recipe.toml"


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollouts")
    workload = {"repeats": 2, "max_output_tokens": 77, "temperature": 0.5}
    with scripted(answer) as served:
        recipe = write(
            folder, served.url(), workload=workload, load={"rounds": 2, "concurrency": 2}
        )
        done = command("run", recipe, "--out", folder / "run")
        bodies = [each.body for each in served.requests if "Count from" not in str(each.body)]
    return Run(folder / "run", done.returncode, done.stdout, done.stderr), bodies


def test_every_arm_is_asked_the_very_same_questions_in_counterbalanced_rounds(played):
    _, bodies = played
    assert [body["model"] for body in bodies] == ["right"] * 6 + ["rude"] * 12 + ["right"] * 6
    asked = Counter(json.dumps(body["messages"]) for body in bodies)
    assert list(asked.values()) == [4] * 6
    assert all(
        any(row["question"] in json.loads(m)[0]["content"] for m in asked) for row in QUESTIONS
    )
    assert {(body["temperature"], body["max_completion_tokens"]) for body in bodies} == {(0.5, 77)}


def test_only_an_owned_server_is_asked_not_to_reuse_prompts(played):
    owned = [body for body in played[1] if body["model"] == "right"]
    assert {body["cache_prompt"] for body in owned} == {False}
    assert len({body["cache_salt"] for body in owned}) == len(owned)
    assert sum("cache_prompt" in body or "cache_salt" in body for body in played[1]) == len(owned)


def test_a_failure_has_no_reward_and_a_reply_without_an_answer_scores_nothing(played):
    run, _ = played
    rude = Counter((r["reward"], r["answer"]) for r in run.records(arm="rude", phase="measure"))
    assert rude == {(None, None): 2, (0, None): 2, (0, "B"): 4, (1, "B"): 4}
    assert (run.point("right")["mean_reward"], run.point("rude")["mean_reward"]) == (1, 0.4)
    assert "answers_not_found" in run.codes("rude")


def test_failed_rollouts_make_the_run_invalid_with_its_figures_and_no_hint_to_resume(played):
    run, _ = played
    assert (run.status, run.summary["reasons"]) == (3, ["incomplete"])
    assert run.comparison("rude")["reward"]["losses"] == 6
    assert "0/4/6" in (run.folder / "report.md").read_text()
    assert "--resume" not in run.stderr
    assert abreast.verify(run.folder).intact
    assert not [p for p in run.folder.rglob("*") if p.is_file() and b"{odd}" in p.read_bytes()]


def test_the_plan_counts_the_rollouts_and_a_lower_class_asks_fewer(tmp_path):
    workload = {"tasks": "builtin:routing", "repeats": 3}
    recipe = write(tmp_path, workload=workload, **{"class": "fast"})
    assert abreast.plan(recipe).requests == (360, 360)
    assert abreast.plan(recipe, run_class="smoke").requests == (120, 120)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"workload": {"traces": "builtin:smoke"}}, "exactly one of `traces` and `tasks`"),
        ({"workload": {"scale": 8}}, "workload.scale: this setting is for `traces` only"),
        ({"load": {"duration_s": 9}}, "`limit` and `repeats`"),
        ({"workload": {"temperature": "hot"}}, 'or "unset"'),
        ({"engine": "agentx"}, "takes `traces` only"),
        ({"gym": {"version": "0.8"}}, 'Set engine = "nemo-gym"'),
        ({"gates": [{"metric": "reward.dleta", "min": 0}]}, "Did you mean `reward.delta`"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(tmp_path, settings, words):
    with pytest.raises(abreast.InputError) as error:
        abreast.plan(write(tmp_path, **settings))
    assert words in str(error.value)


def test_a_gate_on_a_mix_that_cannot_exist_is_refused_before_the_run(tmp_path):
    gates = [{"metric": "mix.over_mix.delta", "arm": "rude", "min": 0}]
    with pytest.raises(abreast.InputError, match="beside two arms"):
        abreast.plan(write(tmp_path, gates=gates))


def test_the_plan_prices_a_router_as_any_model_that_may_answer(tmp_path):
    url = "http://127.0.0.1:1"
    recipe = write(
        tmp_path,
        arms=[{"name": "router", "url": url, "router_url": url, "owned": True}],
        models=[{"name": "m", "price": {"input": 0, "output": 2}}],
        prices={"small": {"input": 0, "output": 1}, "big": {"input": 0, "output": 10}},
        workload={"max_output_tokens": 100},
    )
    assert list(map(float, abreast.plan(recipe).cost_usd)) == [6 * 1e-6, 6 * 100 * 10 / 1e6]
