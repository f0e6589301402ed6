"""A short form of examples/routing/recipe.toml."""

import json
import re
import socket
import tomllib
from collections import Counter

import pytest
import tomlkit
from support.lifecycle import run_here
from support.real_stack import EXAMPLES, files_holding, require_stack, services_left

import abreast

pytestmark = pytest.mark.real_stack

EXAMPLE = EXAMPLES.parent / "routing"
ARMS = ("strong-only", "policy-model", "weak-only")
SERVERS = {
    "smollm2-135m": "llama-135m",
    "smollm2-135m-judge": "llama-135m",
    "smollm2-360m": "llama-360m",
}
ROLLOUTS = 2  # one question, twice: the second time would be the one that a cache favours


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The example, and its routed arm again with the judge down."""
    require_stack("questions")
    folder = tmp_path_factory.mktemp("examples") / "routing"
    folder.mkdir()
    (folder.parent / "real-stack").symlink_to(EXAMPLES)
    recipe, routes = (
        tomllib.loads((EXAMPLE / f"{name}.toml").read_text()) for name in ("recipe", "routes")
    )
    recipe["workload"] |= {"limit": 1, "repeats": ROLLOUTS, "subjects": ["nutrition"]}
    recipe["load"]["rounds"] = 1
    (folder / "routes.toml").write_text(tomlkit.dumps(routes))
    (folder / "recipe.toml").write_text(tomlkit.dumps(recipe))
    sound = run_here(folder / "recipe.toml")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        routes["llm_clients"]["down"] = routes["llm_clients"]["llama-135m"] | {"base_url": url}
        routes["targets"]["judge"]["llm_client"] = "down"
        recipe["arms"] = recipe["arms"][1:2]
        (folder / "routes.toml").write_text(tomlkit.dumps(routes))
        (folder / "recipe.toml").write_text(tomlkit.dumps(recipe))
        return sound, run_here(folder / "recipe.toml", out="judge-down")


@pytest.fixture
def run(runs):
    return runs[0]


def page(run, name):
    return (run.folder / f"logs/smollm2.c1.round0/{name}.txt").read_text()


def switchyards_models(run, name):
    stats = json.loads(page(run, name))
    return stats["models"] | stats["classifier"]["models"]


def test_every_answer_is_a_boxed_letter_and_the_run_passes(run):
    answers = [record["answer"] for record in run.records(phase="measure")]
    assert len(answers) == len(ARMS) * ROLLOUTS
    assert set(answers) <= set("ABCD")
    assert run.summary["verdict"] == "pass"
    assert abreast.verify(run.folder).problems == []


@pytest.mark.parametrize("arm", ARMS)
def test_calls_and_tokens_by_model_equal_switchyards_own(run, arm):
    before, after = (
        switchyards_models(run, f"{arm}.router-stats.{when}") for when in ("before", "after")
    )
    fields = ("calls", "prompt_tokens", "completion_tokens")
    rises = {
        name: [after[name][f] - before.get(name, {}).get(f, 0) for f in fields] for name in after
    }
    ours = {
        m["model"]: [m["calls"], m["input_tokens"], m["output_tokens"]]
        for m in run.point(arm)["by_model"]
    }
    assert ours == {name: rise for name, rise in rises.items() if rise[0]}
    assert ("smollm2-135m-judge" in ours) == (arm == "policy-model")


def test_llama_server_computed_every_token_that_was_counted_so_none_came_from_its_cache(run):
    """Its prompt counter leaves out cached tokens."""
    ours = Counter()
    for record in run.records():
        ours[SERVERS[record["served_model"]], "prompt_tokens"] += record["input_tokens"]
        ours[SERVERS[record["served_model"]], "tokens_predicted"] += record["output_tokens"]
    judge = switchyards_models(run, "smollm2.policy-model.c1.stats")["smollm2-135m-judge"]
    ours["llama-135m", "prompt_tokens"] += judge["prompt_tokens"]
    ours["llama-135m", "tokens_predicted"] += judge["completion_tokens"]
    assert len(ours) == 4
    for (server, counter), tokens in ours.items():
        assert re.findall(
            rf"(?m)^llamacpp:{counter}_total (\d+)$", page(run, f"{server}.metrics")
        ) == [str(tokens)]
    # The judge's calls are Switchyard's own, so only the routes turn the cache off for them.
    assert {record["cached_tokens"] for record in run.records()} == {judge["cached_tokens"]} == {0}


def test_no_path_is_written_and_no_service_outlives_the_run(run):
    for path in (EXAMPLES, run.folder.parent):
        assert files_holding(run, path) == []
    assert services_left(run) == []


def test_a_judge_that_is_down_gives_failed_rollouts_and_classifier_errors(runs):
    run = runs[1]
    failed = run.records(arm="policy-model", phase="measure")
    assert [(record["status"], record["reward"]) for record in failed] == [(502, None)] * ROLLOUTS
    routing = run.point("policy-model")["routing"]
    assert (routing["classifier_errors"], routing["unusable_verdicts"]) == (ROLLOUTS, 0)
    assert set(routing["fail_opens"]) <= {"call_error"}  # which Switchyard counts only at times
    assert run.point("policy-model")["mean_reward"] is None
    assert run.summary["verdict"] == "invalid"
    assert json.loads(page(run, "smollm2.policy-model.c1.stats"))["total_errors"] == 0
