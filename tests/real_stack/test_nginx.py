"""A short form of examples/real-stack/nginx.toml."""

import json
import re

import pytest
from support.command import small_trace
from support.real_stack import (
    EXAMPLES,
    example,
    files_holding,
    require_stack,
    run_example,
    services_left,
)

pytestmark = pytest.mark.real_stack


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    require_stack()
    recipe = example("nginx.toml")
    folder = tmp_path_factory.mktemp("nginx")
    # Reading prompts is most of the server's time, and buffering shows in the replies.
    (folder / "short.json").write_text(json.dumps(small_trace(turns=3, out=40)))
    recipe["workload"]["traces"] = "short.json"
    recipe["load"]["rounds"] = 1
    return run_example(recipe, folder)


def test_the_run_passes_and_loses_no_request(run):
    assert [record["error"] for record in run.records(ok=False)] == []
    assert (run.status, run.summary["verdict"]) == (0, "pass"), run.stdout


def test_gzip_with_buffering_is_caught_holding_the_whole_reply(run):
    assert run.codes("nginx-gzip") == {"buffering"}
    assert "whole body" in run.finding("buffering", "nginx-gzip")["message"]
    assert run.point("nginx-gzip")["tpot_ms"]["p50"] is None


@pytest.mark.parametrize("arm", ["direct", "nginx-streaming"])
def test_a_route_that_streams_has_a_tpot_and_no_finding(run, arm):
    assert run.codes(arm) == set(), run.summary["findings"]
    assert run.point(arm)["tpot_ms"]["p50"] > 0


def test_no_absolute_path_is_written(run):
    for path in (EXAMPLES, run.folder.parent):
        assert files_holding(run, path) == [], path


def test_no_service_outlives_the_run(run):
    assert services_left(run) == []


def switchyard_before_llama():
    arms = {arm["name"]: arm for arm in example("recipe.toml")["arms"]}
    service = arms["switchyard"]["service"]
    routes = re.sub(r"\{llama-\w+\.port\}", "{llama.port}", service["files"]["routes.toml"])
    return service | {"name": "switchyard", "files": {"routes.toml": routes}}


def test_http_1_0_in_front_of_switchyard_is_caught_releasing_blocks(tmp_path):
    """Switchyard then sends no chunks, and nginx waits for each 4 KB buffer to fill."""
    require_stack()
    recipe = example("nginx.toml")
    llama, nginx = recipe["services"]
    upstream = "proxy_pass http://127.0.0.1:{switchyard.port}/; proxy_http_version 1.0;"
    blocks = f"location /blocks/ {{ {upstream} }}"
    files = nginx["files"]
    files["nginx.conf"] = files["nginx.conf"].replace("location ", f"{blocks}\nlocation ", 1)
    recipe["services"] = [llama, switchyard_before_llama(), nginx]
    direct = recipe["arms"][0]
    url = "http://127.0.0.1:{nginx.port}/blocks/v1"
    recipe["arms"] = [direct, direct | {"name": "nginx-blocks", "url": url}]
    (tmp_path / "long.json").write_text(json.dumps(small_trace(turns=2, out=64, blocks=1)))
    recipe["workload"] = {"traces": "long.json"}
    recipe["load"]["rounds"] = 1

    run = run_example(recipe, tmp_path)

    assert run.codes("direct") == set()
    assert run.codes("nginx-blocks") == {"buffering"}
    assert "in blocks" in run.finding("buffering", "nginx-blocks")["message"]
