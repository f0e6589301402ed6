"""What a recipe becomes for the harness, checked without installing it."""

import json
from pathlib import Path

import pytest
from support.command import small_trace, write_recipe
from support.lifecycle import PRICED, run_here
from support.scripted import scripted

import abreast
from abreast.analysis.figures import harness_of
from abreast.integrations.agentx import config, driver, inputs
from abreast.integrations.agentx.config import is_relayed
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of
from abreast.recipe.target import resolve_target
from abreast.records import ArmRound, HarnessReport, Record, RoundKey
from abreast.services.tool_environment import ToolEnvironment
from abreast.workload.traces.corpus import open_corpus
from abreast.workload.traces.replay import Replay

URL = "http://127.0.0.1:9/v1/chat/completions"
OFFICIAL = "hf://datasets/semianalysisai/cc-traces-weka-062126@main"
KEY = RoundKey("m", 1, 0)


def loaded(folder, arm=URL, **settings):
    settings["load"] = {"rounds": None} | settings.get("load", {})
    return load_recipe(write_recipe(folder, {"direct": arm}, engine="agentx", **settings))


def translated(source, *, relayed=False, has_system=False, variables=None):
    [route], variables = routes_of(source.recipe), variables or {}
    endpoint = config.direct_endpoint(
        route, resolve_target(source, route, variables, {}), variables
    )
    if relayed:
        endpoint = config.relayed_endpoint(route, URL, "token")
    facts = {"official": inputs.official_corpus(source), "has_system": has_system}
    return config.harness_config(source.recipe, KEY, route, "m", endpoint, **facts)[0], endpoint


def canonical(folder, arm=URL, preset="canonical", workload=(), load=()):
    workload, load = {"traces": OFFICIAL, **dict(workload)}, {"sessions": None, **dict(load)}
    return loaded(folder, arm, agentx={"preset": preset}, workload=workload, load=load)


@pytest.mark.parametrize(
    ("preset", "seconds", "warmup"), [("canonical", 3600, 10), ("fast", 1200, 1)]
)
def test_a_preset_is_inferencex_s_settings(tmp_path, preset, seconds, warmup):
    document, _ = translated(canonical(tmp_path, preset=preset))
    benchmark = document["benchmark"]
    [phase], [dataset] = benchmark["phases"], benchmark["datasets"]
    assert (document["random_seed"], benchmark["unsafe_override"]) == (42, False)
    assert (phase["duration"], phase["warmup_requests_per_lane"]) == (seconds, warmup)
    assert (phase["trajectory_start_min_ratio"], phase["trajectory_start_max_ratio"]) == (
        0.25,
        0.75,
    )
    assert (phase["failed_request_threshold"], phase["grace_period"]) == (0.1, 30)
    assert dataset["dataset"] == "semianalysis_cc_traces_weka_062126"
    assert dataset["trace_idle_gap_cap_seconds"] == 300
    assert dataset["cache_bust"] == {"target": "first_turn_prefix"}
    assert benchmark["endpoint"]["timeout"] == 6 * 3600


def test_the_recipe_s_own_settings_overrule_its_preset(tmp_path):
    recipe = canonical(tmp_path, workload={"idle_cap_s": 1}, load={"sessions": 2}).recipe
    assert (recipe.load.sessions, recipe.load.duration_s, recipe.load.rounds) == (2, None, 1)
    assert (recipe.workload.idle_cap_s, recipe.load.warmup_requests) == (1, 10)


@pytest.mark.parametrize(
    ("changes", "facts", "needed"),
    [
        ({"load": {"duration_s": 900}}, {}, False),
        ({"workload": {"run_idle_cap_s": 10}}, {}, False),
        ({"workload": {"traces": "cc-traces-weka-with-subagents-060826-256k"}}, {}, False),
        ({"arm": {"url": URL, "extra_body": {"ignore_eos": True}}}, {"relayed": True}, False),
        ({"load": {"duration_s": 899}}, {}, True),
        ({"load": {"rounds": 8}}, {}, True),
        ({"workload": {"run_idle_cap_s": 1}}, {}, True),
        ({"workload": {"scale": 8}}, {}, True),
        ({"workload": {"traces": "traces.jsonl"}}, {}, True),
        ({"workload": {"traces": "agentx-mini"}}, {}, True),
        ({"workload": {"traces": f"{OFFICIAL}/part.jsonl"}}, {}, True),
        ({"workload": {"traces": "hf://datasets/someone/cc-traces-weka-062126"}}, {}, True),
        ({"arm": {"url": URL, "extra_body": {"ignore_eos": False}}}, {}, True),
        ({}, {"relayed": True}, True),
        ({}, {"has_system": True}, True),
    ],
)
def test_the_scenario_is_overridden_only_when_broken(tmp_path, changes, facts, needed):
    document, _ = translated(canonical(tmp_path, **changes), **facts)
    assert document["benchmark"]["unsafe_override"] is needed


def test_a_folder_named_like_an_official_corpus_is_not_one(tmp_path):
    (tmp_path / "cc-traces-weka-062126").mkdir()
    source = canonical(tmp_path, workload={"traces": "cc-traces-weka-062126"})
    assert inputs.official_corpus(source) is None


def test_an_official_corpus_with_moved_subagents_is_not_one(tmp_path):
    assert inputs.official_corpus(canonical(tmp_path, workload={"subagent_time": "absolute"}))
    assert not inputs.official_corpus(canonical(tmp_path, workload={"subagent_time": "relative"}))


def test_keys_reach_the_harness_by_environment_only(tmp_path):
    arm = {
        "url": "http://127.0.0.1:9/${A}/chat?key=${A}",
        "api_key_env": "A",
        "headers": {"X-Team": "${A}"},
        "extra_body": {"auth": ["${A}"]},
    }
    document, endpoint = translated(loaded(tmp_path, arm), variables={"A": "planted"})
    assert "planted" not in json.dumps(document)
    assert set(endpoint.variables.values()) == {
        *("http://127.0.0.1:9?key=planted", "/planted/chat", "Bearer planted", "planted")
    }


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"workload": {"merge_roles": True}}, "merge_roles.*native engine"),
        ({"workload": {"keep_replies": True}}, "keep_replies.*native engine"),
        ({"arm": {"url": URL, "headers": {"Accept": "*/*"}}}, "Accept.*relay = true"),
        (
            {"arm": {"url": URL, "extra_body": {"chat_template": "{{ x }}"}}},
            "template.*relay = true",
        ),
    ],
)
def test_a_setting_that_the_harness_cannot_honour_is_refused(tmp_path, settings, words):
    with pytest.raises(abreast.InputError, match=words):
        abreast.plan(loaded(tmp_path, **settings).name)


@pytest.mark.parametrize(
    ("settings", "relayed"),
    [
        ({}, False),
        ({"agentx": {"relay": True}, "arm": {"url": URL, "headers": {"Accept": "*/*"}}}, True),
        ({"budget": {"tokens": 10}}, True),
        ({"arm": {"url": URL, "consent": {"max_in_flight": 2, "note": "ours"}}}, True),
    ],
)
def test_a_limit_or_a_budget_calls_for_the_relay(tmp_path, settings, relayed):
    assert is_relayed(loaded(tmp_path, **settings).recipe) is relayed


def test_each_round_gets_the_next_traces_that_fit_scaled(tmp_path):
    written = [small_trace(name, blocks=400 if name == "b" else 4) for name in "abcd"]
    written[3]["system_tokens"] = 64
    models, load = [{"name": "m", "max_context": 100}], {"rounds": 2, "sessions": 2}
    source = loaded(tmp_path, traces=written, models=models, workload={"scale": 8}, load=load)
    found = []
    with open_corpus(tmp_path / "traces.jsonl", scale=8) as corpus:
        replay = Replay(corpus, tmp_path / "traces.jsonl", "", source.recipe, None)
        for round_ in range(2):
            folder = tmp_path / str(round_)
            has_system = inputs.write_traces(
                folder, replay, source.recipe, KEY._replace(round=round_)
            )
            files = [json.loads(path.read_text()) for path in sorted(folder.iterdir())]
            found.append(([(file["id"], file["block_size"]) for file in files], has_system))
        (tmp_path / "traces.jsonl").write_text(json.dumps(written[0]))
        with pytest.raises(abreast.InputError, match="changed during the run"):
            inputs.write_traces(tmp_path / "late", replay, source.recipe, KEY)
    assert found == [([("a", 8), ("c", 8)], False), ([("d", 8), ("a", 8)], True)]


def test_scaling_for_the_harness_keeps_the_roles(tmp_path):
    trace = small_trace(out=128)  # a reply of two blocks, which is all that the next turn adds
    trace["requests"][1]["in"] += 3  # and a question that is under one token once scaled
    source = loaded(tmp_path, traces=[trace], workload={"scale": 8})
    with open_corpus(tmp_path / "traces.jsonl", scale=8) as corpus:
        replay = Replay(corpus, tmp_path / "traces.jsonl", "", source.recipe, None)
        inputs.write_traces(tmp_path / "scaled", replay, source.recipe, KEY)
    with open_corpus(tmp_path / "scaled") as scaled:
        assert scaled.session(0).layout(1) == [("user", 32), ("assistant", 16), ("user", 1)]


def test_records_learn_their_plans_and_what_an_overflow_cost(tmp_path):
    loaded(tmp_path, traces=[small_trace("a#1", turns=5)])
    names = {"arm": "x", "phase": "measure", "session": "a#1#0", "stream": "a#1"} | KEY._asdict()
    records = [
        Record(**names, turn=0, ok=True),
        Record(**names, turn=1, ok=False, notes=("context_overflow",)),
    ]
    with open_corpus(tmp_path / "traces.jsonl") as corpus:
        assert inputs.add_plans(records, corpus) == (3, 0)
        records[1].notes = ()
        assert inputs.add_plans(records[1:], corpus) == (0, 3)
        inputs.add_plans(records, corpus)
    plans = [(r.planned_input_tokens, r.cacheable_tokens, r.session_requests) for r in records]
    assert plans == [(256, 0, 5), (384, 256, 5)]


def test_a_point_is_a_valid_submission_only_if_every_round_is():
    good = HarnessReport(version="1", submission_valid=True, context_overflows=1)
    bad = HarnessReport(version="1", submission_valid=False, invalid_reasons=["run_cancelled"])
    both = harness_of(ArmRound(arm="x", harness=report) for report in (good, bad))
    assert (both.submission_valid, both.invalid_reasons) == (False, ["run_cancelled"])
    assert both.context_overflows is None
    assert harness_of([ArmRound(arm="x", harness=good)] * 2).context_overflows == 2


def test_a_harness_that_fails_gives_one_message_and_leaves_its_output(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    program = tmp_path / "bin/agentx"
    program.write_text(
        "#!/bin/sh\nprintf 'noise\\n╭─ Error ─╮\\n│ no │\\n│ room │\\n╰─╯\\n'; exit 7"
    )
    program.chmod(0o755)
    tool = ToolEnvironment(
        requirement="stand-in", folder=str(tmp_path), python_version="3", packages={}
    )
    monkeypatch.setattr(driver, "install", lambda *_, **__: tool)
    monkeypatch.setattr(driver, "download_tokenizer", lambda _: program)
    with scripted() as server, pytest.raises(abreast.InputError) as caught:
        recipe = write_recipe(tmp_path, {"direct": server.url()}, engine="agentx", models=PRICED)
        run_here(recipe)
    assert "arm `direct`, model `m`: the harness gave up with status 7: no room." in str(
        caught.value
    )
    [console] = (tmp_path / "run").glob("logs/*/direct/console.log")
    assert console.read_text().startswith("noise\n")


def test_the_examples_load():
    examples = Path(__file__).parents[3] / "examples/agentx"
    assert load_recipe(examples / "simulated.toml").recipe.load.rounds == 1
    document, _ = translated(load_recipe(examples / "inferencex.toml"))
    assert document["benchmark"]["unsafe_override"] is False
