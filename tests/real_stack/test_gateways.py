"""A short form of examples/real-stack/recipe.toml."""

import json
import secrets
import subprocess
import tempfile

import pytest
from support.command import abreast, read_lines
from support.real_stack import (
    EXAMPLES,
    STACK,
    example,
    files_holding,
    require_stack,
    run_example,
    services_left,
)

from abreast import distill

pytestmark = pytest.mark.real_stack

KEY = f"sk-{secrets.token_hex(16)}"
GATEWAYS = ("litellm", "switchyard")
ARMS = ("direct", *GATEWAYS)
MODELS = ("smollm2-135m", "smollm2-360m")
METERED = {
    "direct": {"fresh_input_tokens", "output_tokens"},
    "litellm": {"requests", "input_tokens", "cached_tokens", "output_tokens", "cost_usd"},
    "switchyard": {"requests", "input_tokens", "cached_tokens", "output_tokens"},
}

each_arm = pytest.mark.parametrize("arm", ARMS)
each_model = pytest.mark.parametrize("model", MODELS)


def write_openings(folder, scale):
    """Keep the first three requests of the real traces whose prompts stay shortest."""
    distill(STACK / "traces", out=folder, scale=1, max_context=240 * scale)
    traces = read_lines(path := folder / "traces.jsonl")
    path.write_text("\n".join(json.dumps(t | {"requests": t["requests"][:3]}) for t in traces))


def start_once(recipe, name):
    """Make an arm's own service a shared one. Its own would be started anew for each model."""
    [arm] = (arm for arm in recipe["arms"] if arm["name"] == name)
    recipe["services"].append(arm.pop("service") | {"name": name})
    for table, key in [(arm, "url"), (arm["ledger"], "prometheus")]:
        table[key] = table[key].replace("{port}", f"{{{name}.port}}")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    require_stack("traces")
    recipe = example("recipe.toml")
    folder = tmp_path_factory.mktemp("gateways")
    write_openings(folder / "short", recipe["workload"]["scale"])
    recipe["workload"]["traces"] = "short/traces.jsonl"
    recipe["load"] |= {"rounds": 2, "sessions": 1}
    # A busy machine could fail a gate on time.
    recipe["gates"] = [gate for gate in recipe["gates"] if "_ms" not in gate["metric"]]
    start_once(recipe, "litellm")
    return run_example(recipe, folder, env={"LITELLM_MASTER_KEY": KEY})


def test_the_run_passes_and_loses_no_request(run):
    assert [record["error"] for record in run.records(ok=False)] == []
    assert (run.status, run.summary["verdict"]) == (0, "pass"), run.stdout


@each_model
@pytest.mark.parametrize("arm", GATEWAYS)
def test_every_request_is_paired_and_the_overhead_has_an_interval(run, arm, model):
    comparison = run.comparison(arm, model=model)
    sent = run.records(arm="direct", model=model, phase="measure")
    assert comparison["pairs"] == len(sent) >= 6
    assert comparison["unmatched"] == comparison["failed_pairs"] == 0
    assert comparison["ttft_ms"]["low"] <= comparison["ttft_ms"]["high"]


@each_model
@pytest.mark.parametrize("arm", GATEWAYS)
def test_the_model_servers_own_time_gets_through_the_gateway(run, arm, model):
    comparison = run.comparison(arm, model=model)
    assert comparison["hop_ttft_ms"]["pairs"] == comparison["pairs"]
    assert comparison["hop_e2e_ms"]["pairs"] == comparison["pairs"]


def test_setup_builds_the_models_that_the_canonical_recipe_pins():
    require_stack()
    for service in example("canonical.toml")["services"]:
        printed = subprocess.check_output(service["version_command"], cwd=EXAMPLES, text=True)
        assert service["version"] in printed


@each_model
@each_arm
def test_later_turns_read_the_cache_and_first_turns_do_not(run, arm, model):
    records = run.records(arm=arm, model=model, phase="measure")
    assert any(record["turn"] for record in records)
    for record in records:
        share = record["cached_tokens"] / record["input_tokens"]
        assert share > 0.5 if record["turn"] else share < 0.1, record


@each_model
def test_every_arm_gives_the_server_prompts_of_the_same_length(run, model):
    direct, *gateways = (
        [record["input_tokens"] for record in run.records(arm=arm, model=model, phase="measure")]
        for arm in ARMS
    )
    assert gateways == [direct, direct]


@each_model
@each_arm
def test_replies_are_exactly_as_long_as_the_trace_asks(run, arm, model):
    records = run.records(arm=arm, model=model, phase="measure")
    assert records
    assert [r["output_tokens"] for r in records] == [r["planned_output_tokens"] for r in records]


@each_arm
def test_a_sound_route_has_no_finding(run, arm):
    assert run.codes(arm) == set(), run.summary["findings"]


@each_model
@each_arm
def test_the_servers_own_counters_equal_the_sums_of_the_replies(run, arm, model):
    records = run.records(arm=arm, model=model, phase="measure")
    sums = {
        name: sum(record[name] for record in records)
        for name in ("input_tokens", "cached_tokens", "output_tokens")
    }
    sums["requests"] = len(records)
    sums["fresh_input_tokens"] = sums["input_tokens"] - sums["cached_tokens"]
    # LiteLLM adds up its dollars in floating point.
    sums["cost_usd"] = pytest.approx(run.point(arm, model=model)["cost_usd"], rel=1e-9)
    [ledger] = [row for row in run.summary["ledgers"] if (row["arm"], row["model"]) == (arm, model)]
    metered = {name: both["metered"] for name, both in ledger["figures"].items()}
    assert metered == {name: sums[name] for name in METERED[arm]}
    assert ledger["matches"] is True


def test_the_receipt_names_each_services_version(run):
    receipt = json.dumps(run.receipt)
    for version in ("llama.cpp 9222", "litellm 1.108.22", "switchyard 0.3.0"):
        assert version in receipt


def test_each_servers_metrics_and_stats_are_kept(run):
    for sign in ("llamacpp:n_decode_total", "litellm_input_tokens", '"routing_overhead"'):
        assert set(files_holding(run, sign)) - {"recipe.toml", "receipt.json"}


def test_the_key_is_written_nowhere(run):
    assert files_holding(run, KEY) == []
    assert KEY not in run.stdout + run.stderr


def test_no_absolute_path_is_written(run):
    for path in (EXAMPLES, run.folder.parent, f"{tempfile.gettempdir()}/abreast-"):
        assert files_holding(run, path) == [], path


def test_the_evidence_verifies(run):
    done = abreast("verify", run.folder)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_service_outlives_the_run(run):
    assert services_left(run) == []
