"""Replays with default settings, on each kind of cache and under each rule for history."""

import json
import re

import pytest
from support.command import write_recipe
from support.lifecycle import run_here
from support.made_traces import call, marker, trace
from support.scripted import GOOD, refusal, scripted
from support.simulated import running_simulator

from abreast.engine import probe_requests
from abreast.errors import InputError

PRICE = {"input": 4, "cached_input": 0.4, "cache_write": 5, "output": 20}
# The test of priming has the last two models on chat.
ROUTES = [
    ("sim-small", "responses", "merge_roles"),
    ("sim-gpt-5", "chat", "tools"),
    ("sim-gpt-5.5", "responses", "merge_roles"),
    ("sim-gpt-5.6", "responses", "tools"),
    ("sim-claude", "messages", "merge_roles"),
]


def prompt(t, blocks, *more, partial=30):
    return call(t, [*range(blocks), *more], lasts=0, out=1, filler=partial)


# It grows by little and by much, is edited just behind its end, and has a subagent.
AGENT = trace(
    *(prompt(t, blocks) for t, blocks in enumerate((800, 804, 808))),
    prompt(3, 807, 900),
    prompt(4, 807, 900, partial=50),
    marker(5, "a", prompt(0, 320, 950), prompt(1, 320, 950, 951), system_tokens=320 * 64),
    prompt(7, 807, 900, 901),
    system_tokens=320 * 64,
)
SHORT = trace(*(prompt(t, 20 + 2 * t) for t in range(3)), system_tokens=640)


@pytest.fixture(autouse=True)
def _no_pause_after_probes(monkeypatch):
    monkeypatch.setattr(probe_requests, "PAUSE_AFTER_PROBE_S", 0)


@pytest.fixture(scope="module")
def simulator():
    with running_simulator() as base:
        yield base


def replay(folder, arms, model, written=SHORT, load=(), **workload):
    settings = {
        "models": [{"name": model, "price": PRICE}],
        "load": {"rounds": 1} | dict(load),
        "workload": {"idle_cap_s": 0} | workload,
    }
    return run_here(write_recipe(folder, arms, traces=[written], **settings))


def points_lost(run, arm):
    records = run.records(arm=arm, phase="measure")
    assert {record["ok"] for record in records} == {True}
    names = ("cacheable_tokens", "planned_input_tokens", "cached_tokens", "input_tokens")
    allowed, planned, read, inputs = (sum(record[name] for record in records) for name in names)
    assert allowed > 0.75 * planned
    return 100 * (allowed / planned - read / inputs)


@pytest.mark.parametrize(("model", "api", "shape"), ROUTES)
def test_a_replay_reads_what_the_trace_allows(simulator, tmp_path, model, api, shape):
    run = replay(tmp_path, {"a": {"url": simulator, "api": api}}, model, AGENT, **{shape: True})
    assert abs(points_lost(run, "a")) < 3


@pytest.mark.parametrize("model", ["sim-gpt-5.6", "sim-claude"])
def test_one_priming_call_also_serves_a_prompt_that_drops_its_end(simulator, tmp_path, model):
    arms = {"marked": simulator, "dropped": f"{simulator}/marker-dropping/v1"}
    run = replay(tmp_path, arms, model, AGENT, load={"start_ratio": [0.4, 0.4]}, tools=True)
    assert [r["turn"] for r in run.records(arm="marked", stream="t", phase="warmup")] == [2]
    assert points_lost(run, "marked") < 3 < 15 < points_lost(run, "dropped")
    assert run.point("marked")["cost_usd"] < run.point("dropped")["cost_usd"]


def test_the_report_says_when_only_some_arms_mark(simulator, tmp_path):
    arms = {"marked": simulator, "bare": {"url": simulator, "profile": "none"}}
    run = replay(tmp_path, arms, "sim-claude")
    assert {record["cached_tokens"] for record in run.records(arm="bare")} == {0}
    assert any("on other arms and not on `bare`" in note for note in run.summary["notes"])


@pytest.mark.parametrize("model", ["gpt-5-mini", "grok-4.7"])
def test_a_cache_key_lasts_for_one_session_of_one_arm_in_one_round(tmp_path, model):
    with scripted() as served:
        arms = dict.fromkeys("ab", served.url())
        run = replay(tmp_path, arms, model, load={"rounds": 2, "sessions": 2})
    keys = {
        r.headers["x-request-id"]: r.body.get("prompt_cache_key") or r.headers["x-grok-conv-id"]
        for r in served.requests
    }
    plays = {
        (r["arm"], r["round"], r["session"], keys[r["request_id"]])
        for r in run.records(phase="measure")
    }
    assert len(plays) == len({key for *_, key in plays}) == 8


def refusing(field):
    def answer(request):
        is_there = f'"{field}"' in json.dumps(request.body)
        return refusal(400, f"{field} is not supported on this model") if is_there else GOOD

    return answer


@pytest.mark.parametrize("field", ["prompt_cache_breakpoint", "prompt_cache_key"])
def test_what_one_arm_refuses_and_can_be_spared_is_sent_to_none(tmp_path, field):
    with scripted() as open_one, scripted(refusing(field)) as strict:
        run = replay(tmp_path, {"open": open_one.url(), "strict": strict.url()}, "gpt-5.6")
    assert [record["ok"] for record in run.records(phase="measure")] == [True] * 6
    sent = [field in json.dumps(request.body) for request in open_one.requests]
    assert (sent[0], sent[-3:]) == (True, [False] * 3)


def calls_in(request):
    return [message for message in request.body["messages"] if message.get("tool_calls")]


def like_deepseek(request):
    if all(message.get("reasoning_content") for message in calls_in(request)):
        return GOOD
    return refusal(400, "The `reasoning_content` in the thinking mode must be passed back.")


def like_moonshot(request):
    words = "thinking is enabled but reasoning_content is missing in assistant tool call message"
    return GOOD if like_deepseek(request) is GOOD else refusal(400, words)


def like_gemini(request):
    signed = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    if all(each["tool_calls"][0].get("extra_content") == signed for each in calls_in(request)):
        return GOOD
    return refusal(400, "Function call is missing a thought_signature in functionCall parts.")


def like_mistral(request):
    messages = request.body["messages"]
    if "tool user" in " ".join(message["role"] for message in messages):
        return refusal(400, "Unexpected role 'user' after role 'tool'")
    ids = (message.get("tool_call_id", "a" * 9) for message in messages)
    if not all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in ids):
        return refusal(400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
    known = {"role", "content", "tool_calls", "tool_call_id"}
    return GOOD if all(each.keys() <= known for each in messages) else refusal(422, "not permitted")


@pytest.mark.parametrize(
    ("server", "model", "arm"),
    [
        (like_deepseek, "m", {"profile": "deepseek"}),
        (like_moonshot, "m", {"profile": "moonshot"}),
        (like_gemini, "gemini-3.8-flash", {}),
        (like_mistral, "m", {"profile": "mistral"}),
    ],
)
def test_tool_history_meets_a_provider_s_rules(tmp_path, server, model, arm):
    written = SHORT | {"requests": [*SHORT["requests"], prompt(3, 24, partial=50)]}
    with scripted(server) as served:
        run = replay(tmp_path, {"a": arm | {"url": served.url()}}, model, written, tools=True)
    assert {record["error"] for record in run.records()} == {None}
    assert len(calls_in(served.requests[-1])) == 3


def like_openai(request):
    return refusal(400, "Function tools with reasoning_effort are not supported for gpt-5.6")


@pytest.mark.parametrize(
    ("server", "model", "fix"),
    [
        (like_deepseek, "m", 'reasoning_field = "reasoning_content"'),
        (like_moonshot, "m", 'reasoning_field = "reasoning_content"'),
        (like_gemini, "m", 'reasoning_field = "thought_signature"'),
        (refusing("extra_content"), "gemini-3-pro", 'reasoning_field = "off"'),
        (like_openai, "gpt-5.6", 'api = "responses"'),
        (refusing("cache_control"), "claude-opus-5", 'cache_markers = "off"'),
    ],
)
def test_history_that_a_server_refuses_stops_the_run_at_its_probe(tmp_path, server, model, fix):
    with scripted(server) as served, pytest.raises(InputError, match=fix):
        replay(tmp_path, {"a": served.url()}, model, tools=True)
    assert len(served.requests) == 1


def test_thinking_that_claude_would_turn_off_unseen_is_refused(tmp_path):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    arm = {"url": "http://127.0.0.1:9/v1", "api": "messages", "extra_body": thinking}
    with pytest.raises(InputError, match="has not signed"):
        replay(tmp_path, {"a": arm}, "claude-haiku-4-5", tools=True)
