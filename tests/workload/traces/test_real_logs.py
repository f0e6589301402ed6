import json
import os
import shutil
import subprocess

import pytest
from support.command import read_lines, run_recipe, write_recipe
from support.needs import ONLY_LOOPBACK, unavailable
from support.simulated import running_simulator

import abreast


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["claude-code", "codex", "litellm", "mooncake", "otel", "pi"])
def test_a_sample_imports_to_its_true_totals(shared, tmp_path, name):
    sample = shared / "data/agent-logs" / name
    truth = json.loads((sample / "truth.json").read_text())
    result = abreast.import_traces(sample, out=tmp_path)
    assert {key: getattr(result, key) for key in truth} == truth
    assert not {"damaged", "unknown"} & {each.kind for each in result.skipped}
    stats = abreast.trace_stats(tmp_path)
    replayed = stats.total_model_requests, stats.total_input_tokens, stats.total_output_tokens
    assert replayed == (truth["calls"], truth["input_tokens"], truth["output_tokens"])
    assert stats.hidden_chains == 0


@pytest.mark.real_data
def test_imported_sessions_replay_whole(shared, tmp_path):
    samples = shared / "data/agent-logs"
    logs = [samples / "claude-code/projects/-home-user-siblings", samples / "otel"]
    result = abreast.import_traces(logs, out=tmp_path / "ours")
    workload = {"traces": result.folder, "scale": 64, "idle_cap_s": 0}
    load = {"rounds": 1, "sessions": result.traces}
    with running_simulator() as url:
        arms, models = {"a": f"{url}/v1"}, [{"name": "sim-agent"}]
        run = run_recipe(write_recipe(tmp_path, arms, workload=workload, load=load, models=models))
    measured = [
        each for each in read_lines(run.folder / "records.jsonl") if each["phase"] == "measure"
    ]
    assert (run.status, len(measured)) == (0, result.calls)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "verb", "made_up", "excess"),
    [
        # It adds a provisional record that a side question copied under another request id.
        ("claude-code", "claude", "*-written", (18_522, 2)),
        # It adds a session that is in both folders, and lacks a compaction request.
        ("codex", "codex", "rollout-2026-09-*", (60_972 - 19_865, 1_936 - 192)),
    ],
)
def test_ccusage_agrees_on_the_real_logs(shared, tmp_path, name, verb, made_up, excess):
    if not shutil.which("ccusage"):
        unavailable("put ccusage 20.0.24 on PATH")
    sample, real = shared / "data/agent-logs" / name, tmp_path / "real"
    shutil.copytree(sample, real, ignore=shutil.ignore_patterns(made_up))
    for logs, expected in (real, (0, 0)), (sample, excess):
        homes = {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(logs), "CODEX_HOME": str(logs)}
        command = [*ONLY_LOOPBACK, "ccusage", verb, "session", "--json", "--offline"]
        theirs = json.loads(subprocess.check_output(command, env=os.environ | homes))["totals"]
        ours = abreast.import_traces(logs, out=tmp_path / f"{logs.name}-traces")
        tokens = theirs["inputTokens"] + theirs["cacheReadTokens"] + theirs["cacheCreationTokens"]
        assert (tokens - ours.input_tokens, theirs["outputTokens"] - ours.output_tokens) == expected
