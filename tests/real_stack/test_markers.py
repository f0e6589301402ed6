"""Cache markers through real LiteLLM, in front of the simulator's hosted kinds of cache."""

import json

import pytest
from support.command import write_recipe
from support.lifecycle import run_here
from support.made_traces import call, trace
from support.real_stack import STACK, require_stack
from support.simulated import running_simulator

pytestmark = pytest.mark.real_stack

NO_DOWNLOADS = (
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
)
# The call after the priming one drops its last block, so only a marker further back serves it.
PROMPTS = [range(200), range(204), range(208), [*range(207), 900], [*range(207), 900, 901, 902]]
EDITED = trace(*(call(t, ids, lasts=0) for t, ids in enumerate(PROMPTS)), system_tokens=1280)


@pytest.mark.parametrize("tools", [False, True], ids=["plain", "tools"])
def test_litellm_passes_on_the_markers_that_are_sent_by_default(tmp_path, tools):
    require_stack()
    with running_simulator() as base:
        upstreams = {"sim-claude": ("anthropic", base), "sim-gpt-5.6": ("openai", f"{base}/v1")}
        listed = [
            {
                "model_name": name,
                "litellm_params": {"model": f"{api}/{name}", "api_base": url, "api_key": "none"},
            }
            for name, (api, url) in upstreams.items()
        ]
        service = {
            "name": "litellm",
            "command": f"{STACK}/bin/litellm --config {{scratch}}/c.yaml --host 127.0.0.1 "
            "--port {port}",
            "random_env": ["LITELLM_MASTER_KEY"],
            "ready_url": "http://127.0.0.1:{port}/health/readiness",
            "ready_timeout_s": 400,
            "files": {"c.yaml": json.dumps({"model_list": listed})},
            "env": {f"LITELLM_LOCAL_{name}": "True" for name in NO_DOWNLOADS},
        }
        arm = {"url": "http://127.0.0.1:{litellm.port}/v1", "api_key_env": "LITELLM_MASTER_KEY"}
        recipe = write_recipe(
            tmp_path,
            {"chat": arm, "responses": arm | {"api": "responses"}},
            traces=[EDITED],
            services=[service],
            models=[{"name": name} for name in upstreams],
            load={"rounds": 1, "start_ratio": [0.7, 0.7]},
            workload={"idle_cap_s": 0, "tools": tools},
        )
        records = run_here(recipe).records(phase="measure")
    assert [record["error"] for record in records] == [None] * 8
    poor = [r for r in records if r["cached_tokens"] < 0.95 * r["input_tokens"]]
    assert [(r["model"], r["arm"], r["turn"]) for r in poor] == []
