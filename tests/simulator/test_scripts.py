"""The simulator calls the tools that a script names, under any model's name."""

import json

import httpx
import pytest
from support.simulated import running_simulator

SCRIPT = 'Do this:\n@call read {"path": "a b"}\n@call list {}'
TOOL = {"name": "read", "input_schema": {}}


@pytest.fixture(scope="module")
def post():
    headers = {"anthropic-version": "1"}
    with running_simulator() as url, httpx.Client(headers=headers, trust_env=False) as client:
        yield lambda path, **body: client.post(f"{url}/v1/{path}", json=body).json()


def chat_turn(post, history):
    reply = post("chat/completions", model="gpt-x", messages=history, tools=[TOOL])
    history.append(message := reply["choices"][0]["message"])
    for call in message.get("tool_calls", ()):
        history.append({"role": "tool", "tool_call_id": call["id"], "content": "ok"})
        return call["function"]["name"], json.loads(call["function"]["arguments"])
    return None


def responses_turn(post, history):
    history.append(item := post("responses", model="o9", input=history, tools=[TOOL])["output"][0])
    if item["type"] == "message":
        return None
    history.append({"type": "function_call_output", "call_id": item["call_id"], "output": "ok"})
    return item["name"], json.loads(item["arguments"])


def messages_turn(post, history):
    reply = post("messages", model="claude-x", messages=history, tools=[TOOL], max_tokens=32000)
    history.append({"role": "assistant", "content": reply["content"]})
    if reply["stop_reason"] == "end_turn":
        return None
    [call] = reply["content"]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "ok"}
    history.append({"role": "user", "content": [result]})
    return call["name"], call["input"]


@pytest.mark.parametrize("turn", [chat_turn, responses_turn, messages_turn])
def test_each_reply_takes_the_next_step_of_the_latest_script(post, turn):
    history = [{"role": "user", "content": SCRIPT}]
    steps = [("read", {"path": "a b"}), ("list", {}), None]
    assert [turn(post, history) for _ in steps] == steps
    history.append({"role": "user", "content": "@call again {}"})
    assert [turn(post, history) for _ in range(2)] == [("again", {}), None]


def test_only_responses_has_custom_tools_and_namespaces(post):
    said = [{"role": "user", "content": "@call code.run print(1)"}]
    [item] = post("responses", model="o9", input=said, tools=[TOOL])["output"]
    called = [item[key] for key in ("type", "namespace", "name", "input")]
    assert called == ["custom_tool_call", "code", "run", "print(1)"]
    refusal = post("chat/completions", model="o9", messages=said, tools=[TOOL])
    assert "not a JSON object" in refusal["error"]["message"]


def test_no_tool_is_called_without_tools_or_past_the_limit(post):
    said = [{"role": "user", "content": SCRIPT}]
    for more, stop in (({}, "end_turn"), ({"tools": [TOOL], "max_tokens": 2}, "max_tokens")):
        reply = post("messages", **{"model": "o9", "messages": said, "max_tokens": 32000} | more)
        assert (reply["content"][0]["type"], reply["stop_reason"]) == ("text", stop)
