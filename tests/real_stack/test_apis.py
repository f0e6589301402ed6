"""llama-server on all three APIs, streamed and not, plain and tool-shaped."""

import pytest
from support.command import Run, small_trace, write_recipe
from support.real_stack import example, link_stack, require_stack

import abreast
from abreast.recipe import apis
from abreast.recipe.routes import API_PATHS

pytestmark = pytest.mark.real_stack

# Each API is streamed in one shape and not in the other.
STREAMED = {False: {"chat", "messages"}, True: {"responses"}}
# The model's own template leaves tools and calls out of the prompt. This one is kept short,
# because each token takes a CPU some milliseconds.
TEMPLATE = """\
{% for tool in tools or [] %}{{ tool.function.name }}{{ tool.function.description }}{% endfor %}\
{% for message in messages %}<|im_start|>{{ message.content or "" }}\
{% for call in message.tool_calls or [] %}\
<tool_call>{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}\
</tool_call>{% endfor %}<|im_end|>{% endfor %}\
{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"""


@pytest.mark.parametrize("tools", [False, True], ids=["plain", "tools"])
def test_every_api_counts_the_same_prompts_as_the_server_does(tmp_path, monkeypatch, tools):
    require_stack()
    # This server takes any limit, and decoding is most of the test's time.
    monkeypatch.setattr(apis, "LEAST_RESPONSES_OUTPUT", 1)
    arms = {api: {"api": api, "stream": api in STREAMED[tools]} for api in API_PATHS}
    link_stack(tmp_path)
    service = example("recipe.toml")["services"][0]
    service["command"] += ["--chat-template-file", "{scratch}/chat.jinja"]
    service["command"] += ["--ignore-eos", "--temp", "0"]
    service["files"] = {"chat.jinja": TEMPLATE}
    base = "http://127.0.0.1:{llama-135m.port}"
    shared = {"url": base, "ledger": {"kind": "llama-server", "prometheus": f"{base}/metrics"}}
    recipe = write_recipe(
        tmp_path,
        {name: arm | shared for name, arm in arms.items()},
        traces=[small_trace(turns=2, out=48)],
        services=[service],
        models=[{"name": "smollm2-135m"}],
        workload={"scale": 16, "tools": tools},
        load={"rounds": 1},
    )
    run = Run(abreast.run(recipe, out=tmp_path / "run").folder)

    assert [record["error"] for record in run.records(ok=False)] == []
    assert [check["differing_figures"] for check in run.summary["ledgers"]] == [[]] * len(arms)
    sizes = set()
    for name, arm in arms.items():
        first, second = run.records(arm=name, phase="measure")
        sizes.add((first["input_tokens"], second["input_tokens"]))
        assert (first["output_tokens"], second["output_tokens"]) == (3, 3)
        assert first["cached_tokens"] < 4
        assert second["cached_tokens"] >= first["input_tokens"] - 4
        assert (first["chunks"] > 1) == arm["stream"]
    [(first, second)] = sizes
    # A call's wrapping is more than the eight planned tokens of this turn can make up for.
    assert second - first > 20 if tools else second - first == 8 + 4
