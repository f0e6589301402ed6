"""The simulator counts how late it runs, and a run says so where that distorts a figure."""

import asyncio
import time

import pytest
from support.command import small_trace, write_recipe
from support.lifecycle import events, run_here
from support.made_up import delay, made_up_summary, on

from abreast.records import Lateness
from abreast.serving.neutral import Message
from abreast.simulator.caches import Prompt
from abreast.simulator.model import Model, Speed


def counts_after(tokens, *, reading_s=0.0, stall_s=0.0):
    """Generate a reply, whose first token is due 1 ms after it arrived."""
    model = Model(Speed(1, 0, 0), slots=1)

    async def scenario():
        prompt, arrived = Prompt([Message("user", "word")]), time.monotonic() - reading_s
        async with model.generate(prompt, tokens, None, arrived) as generation:
            async for _ in generation.steps:
                time.sleep(stall_s)

    asyncio.run(scenario())
    return [model.counts[f"{name}_total"] for name in ("timed_replies", "late_replies")], model


@pytest.mark.parametrize("cause", ["reading_s", "stall_s"])
def test_a_late_first_or_last_token_is_counted(cause):
    counts, model = counts_after(2, **{cause: 0.031})
    assert counts == [1, 1]
    assert model.counts["late_milliseconds_total"] >= 30


def test_priming_is_not_counted():
    assert counts_after(1, reading_s=1)[0] == [0, 0]


def test_a_run_reads_the_counts_of_each_arm_s_round(tmp_path):
    service = {
        "name": "sim",
        "command": ["{python}", "-m", "abreast", "simulate", "--port", "{port}"],
        "ready_url": "http://127.0.0.1:{port}/health",
        "metrics_url": "http://127.0.0.1:{port}/metrics",
    }
    urls = dict.fromkeys("ab", "http://127.0.0.1:{sim.port}/v1")
    settings = {"services": [service], "models": [{"name": "sim-agent"}]}
    run = run_here(write_recipe(tmp_path, urls, traces=[small_trace(turns=3)], **settings))
    reports = [arm for each in events(run.folder, "round_finished") for arm in each["arms"]]
    assert [report["simulator"]["replies"] for report in reports] == [3] * 4


@pytest.mark.parametrize(
    ("late", "each_ms", "overhead_ms", "arms"),
    [
        (4, 8, 10, {"direct", "proxy"}),
        (4, 20, 500, {"direct"}),  # only the baseline's own TTFT of 100 ms is near enough
        (4, 8, 500, set()),
        (1, 300, 10, set()),
    ],
)
def test_lateness_is_a_finding_if_common_and_large_beside_a_figure(
    tmp_path, late, each_ms, overhead_ms, arms
):
    report = {"simulator": Lateness(replies=8, late=late, late_ms=late * each_ms)}
    slower = on("proxy", lambda record: delay(record, overhead_ms))
    findings = made_up_summary(tmp_path, slower, report=report).findings
    found = {each.arm: each.figures for each in findings if each.code == "simulator_late"}
    assert found == {arm: {"late_share": 0.5, "late_mean_ms": each_ms} for arm in arms}
