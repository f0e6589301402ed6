"""The join through real LiteLLM, which translates Messages to chat, at 32 in flight."""

import contextlib
import os
import secrets
import subprocess
import time
import urllib.request

import pytest
from support.behind_tap import judge_join, signing_upstream, write_tasks
from support.command import run_recipe, small_trace, with_subagents, write_recipe
from support.real_stack import STACK, example, require_stack

from abreast.services.listeners import free_port

pytestmark = pytest.mark.long

CONFIG = """
model_list:
  - model_name: m
    litellm_params:
      {model: openai/m, api_base: "URL", api_key: none, use_chat_completions_api: true}
router_settings: {num_retries: 0, disable_cooldowns: true}
"""
KEY = {"LITELLM_MASTER_KEY": f"sk-{secrets.token_hex(32)}"}
OF_THE_TAP = {"gateway_retries", "added_calls", "self_answered", "prompt_grown", "hop_unknown"}


@pytest.fixture(scope="module")
def litellm(tmp_path_factory):
    """Yield its URL, and the port at which it looks for the tap. It is slow to start."""
    require_stack()
    [service] = [a["service"] for a in example("recipe.toml")["arms"] if a["name"] == "litellm"]
    port, tap_port, config = free_port(), free_port(), tmp_path_factory.mktemp("litellm") / "c.yaml"
    config.write_text(CONFIG.replace("URL", f"http://127.0.0.1:{tap_port}/v1"))
    command = [
        STACK / "bin/litellm",
        "--config",
        config,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    env = os.environ | service["env"] | KEY
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health/readiness").close()
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1", tap_port
        finally:
            process.terminate()


@pytest.mark.parametrize("workload", ["plain", "tools", "tasks", "few tasks"])
def test_every_reply_is_joined_to_the_call_that_signed_it(tmp_path, litellm, workload):
    url, port = litellm
    load = {"rounds": 2, "concurrency": [32], "sessions": 32}
    settings = {
        "traces": [small_trace("a", turns=4, out=4), with_subagents(2, out=4)],
        "workload": {"tools": workload == "tools"},
    }
    if "tasks" in workload:  # of few, each is in flight four times at once
        count, repeats = (16, 16) if workload == "few tasks" else (64, 4)
        settings = {"workload": write_tasks(tmp_path, count) | {"repeats": repeats}}
        load["sessions"] = None
    gateway = {"url": url, "api": "messages", "api_key_env": "LITELLM_MASTER_KEY"}
    arms = {"direct": "http://127.0.0.1:{tap.port}/v1", "litellm": gateway}
    with signing_upstream(2000) as upstream:
        tap = {"url": upstream.url("/v1"), "port": port}
        recipe = write_recipe(tmp_path, arms, tap=tap, load=load, **settings)
        run = run_recipe(recipe, env=KEY, timeout=600)
    assert run.status == 0, run.stdout + run.stderr
    point, (right, wrong) = run.point("litellm"), judge_join(run.folder, "litellm")
    assert (point["failed"], wrong) == (0, 0)
    assert right >= point["requests"] * (0.95 if "tasks" in workload else 1)
    assert max(record["in_flight"] for record in run.records(arm="litellm")) >= 32
    assert not OF_THE_TAP & run.codes("litellm")
