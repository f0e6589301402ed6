"""The join in real runs through a real tap, checked against the upstream's own signatures."""

import pytest
from support.behind_tap import SYSTEM_PROMPT, gateway, judge_join, signing_upstream, write_tasks
from support.command import run_recipe, small_trace, write_recipe

from abreast.services.listeners import free_port

OF_THE_TAP = {"gateway_retries", "added_calls", "self_answered", "prompt_grown", "hop_unknown"}


def run_through(folder, spread_ms, gateway_settings, **settings):
    with (
        signing_upstream(spread_ms) as upstream,
        gateway(port := free_port(), **gateway_settings) as proxy,
    ):
        urls = {"direct": "http://127.0.0.1:{tap.port}/v1", "proxy": proxy.url()}
        tap = {"url": upstream.url("/v1"), "port": port}
        run = run_recipe(write_recipe(folder, urls, tap=tap, **settings))
    assert run.status == 0, run.stdout + run.stderr
    return run


def test_a_planted_delay_is_read_through_an_upstreams_noise(tmp_path):
    traces, load = [small_trace(turns=4, out=4)], {"rounds": 2, "sessions": 4, "concurrency": [4]}
    run = run_through(tmp_path, 100, {"delay_ms": 15}, traces=traces, load=load)
    found = run.comparison("proxy")
    assert judge_join(run.folder, "direct") == judge_join(run.folder, "proxy") == (32, 0)
    # Load can only add to the planted wait. benchmarks/tapped_hop.py holds it to 1 ms.
    assert 10 < found["hop_in_ms"]["delta"] < 50
    assert 10 < found["hop_ttft_ms"]["delta"] < 50
    assert not OF_THE_TAP & (run.codes("direct") | run.codes("proxy"))


@pytest.mark.parametrize("workload", ["tasks", pytest.param("traces", marks=pytest.mark.long)])
def test_the_join_holds_at_32_through_injection_and_retries(tmp_path, workload):
    settings = {"traces": [small_trace(turns=2, out=4)]}
    load = {"rounds": 1, "concurrency": [32], "sessions": 32}
    if workload == "tasks":  # so that most are in flight twice at once
        settings = {"workload": write_tasks(tmp_path, 16) | {"repeats": 4}}
        load["sessions"] = None
    run = run_through(tmp_path, 300, {"meddles": True}, load=load, **settings)
    tap = run.point("proxy")["tap"]
    right, wrong = judge_join(run.folder, "proxy")
    assert wrong == 0
    # Under load, two repeats may be too alike to tell. Then the hop must be unknown.
    assert right == (tap["joined"] if tap["unjoined"] <= 3 else 0)
    assert tap["joined"] >= (64 if workload == "traces" else 48)
    assert (tap["retries"] in (21, 22), tap["added_calls"], tap["self_answered"]) == (True, 0, 0)
    added = run.finding("prompt_grown", "proxy")["figures"]["added_chars"]
    assert added == len(SYSTEM_PROMPT)
