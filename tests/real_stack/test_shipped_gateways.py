"""Every shipped gateway, installed from its registry and run with loopback alone."""

import subprocess

import pytest
from support.command import ABREAST, Run, read_lines, small_trace, write_recipe
from support.needs import ONLY_LOOPBACK

from abreast.recipe.gateways import SHIPPED, read_gateway, shipped
from abreast.services.named_gateway import install_gateway

pytestmark = pytest.mark.long

SIMULATOR = {"name": "simulator", "command": [*ABREAST, "simulate", "--port", "{port}"]}


@pytest.mark.parametrize("name", shipped())
def test_it_carries_a_streamed_session_of_full_size_with_tools(tmp_path, name):
    facts = read_gateway(name, SHIPPED, ()).facts
    install_gateway(facts, (), print)
    sent = next(iter(facts.upstreams or facts.urls))
    arms = {"direct": {"url": "http://127.0.0.1:{tap.port}/v1", "api": sent}}
    for api in facts.urls if facts.translates else [sent]:
        arms[api] = {"gateway": name, "api": api, "allow_exposed": facts.exposed}
    recipe = write_recipe(
        tmp_path,
        arms,
        traces=[small_trace(blocks=1600, out=200)],
        models=[{"name": "sim-agent"}],
        services=[SIMULATOR],
        tap={"url": "http://127.0.0.1:{simulator.port}/v1"},
        workload={"tools": True},
        load={"rounds": 1},
    )
    command = [*ONLY_LOOPBACK, *ABREAST, "run", recipe, "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    run = Run(tmp_path / "run")
    assert {call.get("api") for call in read_lines(run.folder / "calls.jsonl")} - {None} == {sent}
    for arm in list(arms)[1:]:
        assert [record["ok"] for record in run.records(arm=arm, phase="measure")] == [True] * 3
        assert facts.version in run.receipt["versions"]["services"][f"sim-agent.{arm}"]
