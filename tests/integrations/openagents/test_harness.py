import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.catalog_runs import catalog_recipe, grants, live_grants
from support.command import Run, read_lines, small_trace
from support.lifecycle import contents, run_here
from support.relaying import run_relayed

EXAMPLE = Path(__file__).parents[3] / "examples/openagents/try"


def test_the_relay_gives_both_arms_the_proxys_terms_and_each_phase_its_grant(
    tmp_path, start_service, yardstick
):
    async def warm_up_then_measure(caller):
        await caller.ask("priming", phase="warmup", max_completion_tokens=1)
        asking = (caller.ask("code", system='\n\t say "hi"\n\n', ignore_eos=True) for _ in range(3))
        return await asyncio.gather(*asking)

    service = start_service("--upstream", yardstick.base)
    recipe = catalog_recipe(tmp_path, service, yardstick.base, load={"rounds": 1})
    run, [_, proxied] = run_relayed(recipe, warm_up_then_measure)
    assert {c["object"] for answer in proxied for c in answer.chunks} == {"chat.completion.chunk"}
    bodies = [
        row["body"] for row in yardstick.log() if row["body"]["messages"][-1]["content"] == "code"
    ]
    assert bodies == [bodies[0]] * 6
    assert (bodies[0]["max_tokens"], bodies[0]["messages"][0]["content"]) == (24, 'say "hi"')
    assert [grant["call_count"] for grant in grants(service)] == [2, 1, 3]  # probes come first
    assert run.summary["ledgers"][0]["matches"]
    assert run.comparison("proxy")["pairs"] == 3
    assert live_grants(service) == []


def fanning_out(name, subagents=12):
    """Return a trace whose third turn starts more subagents at once than the limit allows."""
    trace = small_trace(name, turns=4, pause_s=2) | {"system_tokens": 64}
    for number in range(subagents):
        ids = [100 * (number + 1), 100 * (number + 1) + 1]
        call = trace["requests"][0] | {"t": 7.5, "in": 128, "hash_ids": ids}
        marker = {"type": "subagent", "t": 7.5, "agent_id": f"s{number}", "duration_ms": 1000}
        about = {"subagent_type": "test", "status": "completed", "models": ["m"]}
        trace["requests"].insert(3, marker | about | {"requests": [call]})
    return trace


def harness_recipe(folder, service, upstream, **settings):
    traces, workload = [fanning_out(name) for name in "ab"], {"idle_cap_s": 0.05}
    return catalog_recipe(
        folder, service, upstream, engine="agentx", traces=traces, workload=workload, **settings
    )


@pytest.mark.long
@pytest.mark.parametrize(("version", "deployment"), [("1.0.12", "streamed"), ("1.0.7", "buffered")])
def test_the_harness_compares_proxy_and_direct_within_limit_and_budget(
    tmp_path, start_service, yardstick, version, deployment
):
    upstream = f"{yardstick.base}/ttft=500"
    service = start_service("--upstream", upstream, "--deployment", deployment)
    load = {"rounds": 1, "concurrency": [2], "sessions": 2, "start_ratio": [0.2, 0.2]}
    settings = {"load": load, "budget": {"tokens": 200_000}, "agentx": {"version": version}}
    run = run_here(harness_recipe(tmp_path, service, upstream, **settings))
    served = yardstick.log()
    assert run.summary["verdict"] == "pass", run.summary["notes"]
    assert max(row["open"] for row in served) == 8
    assert len(served) == len(run.records())
    assert sum(row["prompt_tokens"] + row["tokens"] for row in served) <= 200_000
    for arm in ("direct", "proxy"):
        own = read_lines(run.folder / f"logs/small.c2.round0/{arm}/profile_export.jsonl")
        assert [row.get("error") for row in own] == [None] * 32
        assert (run.point(arm)["requests"], run.point(arm)["failed"]) == (30, 0)
        assert run.point(arm)["throttled_s"] > 0
        assert all(record["relay_ms"] > 0 for record in run.records(arm=arm, phase="measure"))
    assert run.comparison("proxy")["pairs"] == 30
    probes = len(run.records(arm="proxy", stream="probe"))  # so small a budget may add one
    assert [grant["call_count"] for grant in grants(service)] == [probes, 2, 30]
    assert run.summary["ledgers"][0]["matches"]
    assert live_grants(service) == []
    everything = b"".join(contents(run.folder).values()).decode() + run.stderr
    assert not any(t in everything for t in [service.token, *(g["token"] for g in grants(service))])


@pytest.mark.long
def test_a_spent_budget_ends_the_harness(tmp_path, start_service, yardstick):
    service = start_service("--upstream", yardstick.base)
    load = {"rounds": 1, "concurrency": [2], "sessions": None, "duration_s": 3600}
    recipe = harness_recipe(tmp_path, service, yardstick.base, load=load, budget={"tokens": 30_000})
    run = run_here(recipe)
    served = yardstick.log()
    assert 20_000 < sum(row["prompt_tokens"] + row["tokens"] for row in served) <= 30_000
    assert len(served) == len(run.records())
    assert not any("unrecorded" in record["notes"] for record in run.records())
    assert "incomplete" in run.summary["reasons"]
    assert "the budget is spent" in run.summary["notes"][0]
    assert live_grants(service) == []


@pytest.mark.long
def test_the_example_runs_the_catalog_through_the_harness(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [EXAMPLE, "--agentx", "streamed", "--out", tmp_path]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    summary = Run(tmp_path).summary
    assert done.returncode == 0, done.stderr
    assert [(c["model"], c["pairs"]) for c in summary["comparisons"]] == [
        ("small", 28),
        ("large", 28),
    ]
    assert [check["matches"] for check in summary["ledgers"]] == [True, True]
