"""`abreast init --from`."""

import json
import tomllib

import pytest
from support.command import small_trace

import abreast
from abreast import InputError
from abreast.integrations.agentx.conversion import recipe_from_harness_config

CONFIG = """\
random_seed: 7
benchmark:
  models: [small]
  endpoint:
    urls: ["http://127.0.0.1:9"]
    path: /gateway/chat
    api_key: ${MY_KEY}
    streaming: true
    use_legacy_max_tokens: true
    headers: {X-Team: blue}
    extra: {ignore_eos: true, chat_template_kwargs: {thinking: false}}
  datasets:
    - {name: d, type: file, format: weka_trace, path: trace.json, trace_idle_gap_cap_seconds: 0}
  phases:
    - {name: profiling, type: concurrency, concurrency: 2, sessions: 2}
"""


def converted(tmp_path, *edits, text=CONFIG):
    """Return the recipe, what it left behind by key, and its text. Edits are old, new, old, ..."""
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "benchmark.yaml").write_text(text)
    recipe, left = recipe_from_harness_config(tmp_path / "benchmark.yaml", tmp_path)
    assert all(f"# - {words}\n" in recipe for words in left)
    return tomllib.loads(recipe), dict(words.split(": ", 1) for words in left), recipe


def test_a_converted_config_runs_and_sends_what_the_harness_would(yardstick, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "not-a-real-key")
    (tmp_path / "trace.json").write_text(json.dumps(small_trace()))
    (tmp_path / "benchmark.yaml").write_text(CONFIG.replace("http://127.0.0.1:9", yardstick.base))
    (tmp_path / "elsewhere").mkdir()
    said = []
    path = tmp_path / "elsewhere/recipe.toml"
    abreast.init(path, from_config=tmp_path / "benchmark.yaml", say=said.append)
    [point] = abreast.run(path, out=tmp_path / "run").summary.points
    assert (said, point.model, point.concurrency, point.requests, point.failed) == (
        [],
        "small",
        2,
        6,
        0,
    )
    body = yardstick.log()[-1]["body"]
    body = json.loads(body) if isinstance(body, str) else body
    assert (body["max_tokens"], body["chat_template_kwargs"]) == (8, {"thinking": False})


def test_every_key_is_carried_over_or_named(tmp_path):
    recipe, left, _ = converted(
        tmp_path,
        *("random_seed: 7", "randomSeed: 7\nmultiRun: {numRuns: 3}"),
        *("[small]", "[small, large]"),
        *("path: trace.json", "path: trace.json, entries: 5, maxContextLength: 9000"),
        *("  phases:\n", "  phases:\n    - {name: warmup, requests: 5}\n"),
        *("sessions: 2", "duration: 2m, gracePeriod: 5, prefill_concurrency: 1"),
        *("ignore_eos: true", "ignore_eos: true, max_tokens: 5, stop: null"),
    )
    assert set(left) == {
        "multiRun (numRuns)",
        "benchmark.models",
        "benchmark.datasets[0].entries",
        "benchmark.phases[0] (requests)",
        "benchmark.phases[1].prefill_concurrency",
        "benchmark.endpoint.extra.max_tokens",
        "benchmark.endpoint.extra.stop",
    }
    assert (recipe["seed"], recipe["engine"], recipe["models"]) == (
        7,
        "native",
        [{"name": "small"}],
    )
    assert recipe["workload"] == {"traces": "trace.json", "max_context": 9000, "idle_cap_s": 0}
    timed = {"duration_s": 120, "start_ratio": [0, 0], "grace_s": 5}
    assert recipe["load"] == {"concurrency": [2], "rounds": 1} | timed
    [arm] = recipe["arms"]
    assert (arm["url"], arm["api_key_env"]) == ("http://127.0.0.1:9/gateway/chat", "MY_KEY")
    assert (arm["headers"], arm["owned"]) == ({"X-Team": "blue"}, False)


def test_any_body_and_any_key_stay_data_in_the_recipe(tmp_path):
    body = {
        "tools": [{"function": {"name": "f", "parameters": {}}}, {"a.b": [[{"": 1.5}], "x"]}],
        "stop": ["\x1b[0m", '"""\n[budget]', "\\e", "é"],
        "owned": True,
    }
    usual = "{ignore_eos: true, chat_template_kwargs: {thinking: false}}"
    odd_key = '"odd\\n[provider]": 1\n'
    (tmp_path / "c.yaml").write_text(odd_key + CONFIG.replace(usual, json.dumps(body)))
    text, _ = recipe_from_harness_config(tmp_path / "c.yaml", tmp_path)
    [arm] = tomllib.loads(text)["arms"]
    assert (arm["extra_body"], arm["owned"]) == (body, False)
    assert "# - odd?[provider]: a recipe has no such setting\n" in text


def test_the_commented_second_arm_can_be_switched_on(tmp_path):
    _, _, text = converted(tmp_path)
    recipe, _, second_arm = text.partition(" add:\n")
    arms = tomllib.loads(f"{recipe}\n{second_arm.replace('# ', '')}")["arms"]
    assert [arm["name"] for arm in arms] == ["direct", "proxy"]
    assert "owned = false # set it to true" in text


def test_a_scenario_brings_the_official_harness_and_its_defaults(tmp_path):
    recipe, _, _ = converted(
        tmp_path,
        *("  models:", "  scenario: inferencex-agentx-mvp\n  models:"),
        *("type: file, format: weka_trace", "type: public"),
        *("path: trace.json", "dataset: semianalysis_cc_traces_weka_with_subagents_256k"),
        *(", sessions: 2", ""),
        *("ignore_eos: true, ", ""),
    )
    assert (recipe["engine"], recipe["arms"][0]["extra_body"]["ignore_eos"]) == ("agentx", True)
    assert recipe["workload"]["traces"] == "hf://datasets/semianalysisai/cc-traces-weka-062126-256k"
    assert (recipe["load"]["duration_s"], recipe["load"]["start_ratio"]) == (1800, [0, 1])


def test_only_real_departures_from_a_scenario_s_config_are_named(tmp_path):
    scenario = ("  models:", "  scenario: inferencex-agentx-mvp\n  models:")
    in_order = ("path: trace.json", "path: trace.json, sampling: sequential")
    _, left, _ = converted(tmp_path, *scenario, *in_order, *(", sessions: 2", ""))
    assert set(left) == {"benchmark.phases[0].grace_period"}


def test_the_short_forms_and_a_sweep_within_the_limit_for_hosted_arms(tmp_path):
    text = """
    sweep: {type: grid, parameters: {concurrency: [1, 4, 16, 64]}}
    model: ${MODEL:small}
    tokenizer: {name: org/model, revision: abc}
    endpoint: {url: "localhost:9/v1"}
    dataset: {type: synthetic, entries: 5}
    phases: {type: concurrency, requests: "{{ n }}"}
    """
    recipe, left, _ = converted(tmp_path, text=text)
    assert recipe["load"] == {"concurrency": [1, 4, 8], "rounds": 1, "sessions": 8}
    assert recipe["workload"] == {"traces": "builtin:smoke", "tokenizer": "org/model@abc"}
    assert recipe["arms"][0]["url"] == "http://localhost:9/v1/chat/completions"
    assert "concurrency = [1, 4, 16, 64]" in left.pop("phases.concurrency")
    assert set(left) == {"model", "dataset (type, entries)", "phases.requests"}


@pytest.mark.parametrize(
    ("old", "new", "setting", "value"),
    [
        ("${MY_KEY}", "hunter2", "api_key_env", "ENDPOINT_API_KEY"),
        ("${MY_KEY}", "${MY_KEY:hunter2}", "api_key_env", "MY_KEY"),
        ("X-Team: blue", "X-Token: hunter2", "headers_env", {"X-Token": "HEADER_X_TOKEN"}),
        ("X-Team: blue", "X-Token: '${T:hunter2}'", "headers_env", {"X-Token": "T"}),
        ("X-Team: blue", "X-Auth: 'Bearer ${T:hunter2}'", "headers", {"X-Auth": "Bearer ${T}"}),
        (
            ":9",
            ":9?key=hunter2",
            "url",
            "http://127.0.0.1:9/gateway/chat?key=${ENDPOINT_URL_SECRET_1}",
        ),
        (
            "ignore_eos: true, chat_template_kwargs: {thinking: false}",
            "api_key: hunter2",
            "extra_body",
            {"api_key": "${ENDPOINT_API_KEY_SECRET_1}"},
        ),
    ],
)
def test_no_key_is_copied(tmp_path, monkeypatch, old, new, setting, value):
    monkeypatch.setenv("MY_KEY", "hunter2")
    recipe, left, text = converted(tmp_path, old, new)
    assert (recipe["arms"][0][setting], len(left)) == (value, 1)
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("${MY_KEY}", "hunter2: [", r"benchmark.yaml:7: this is not YAML"),
        ("concurrency: 2", "concurrency: many", r"benchmark.phases\[0\].concurrency: this value"),
        ("  endpoint:", "  elsewhere:", "this is not a harness config"),
        (CONFIG, "- a list", "this is not a mapping"),
        ("http://", "ftp://", "no valid recipe follows from this.*not an HTTP"),
    ],
)
def test_a_bad_config_gets_one_message_that_repeats_no_key(tmp_path, old, new, words):
    with pytest.raises(InputError, match=words) as raised:
        converted(tmp_path, old, new)
    assert "hunter2" not in str(raised.value)
