"""The model server and its gateways, over real sockets."""

import json
import time
import uuid

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.simulated import running_simulator

from abreast.simulator.gateways import BLOCK_BYTES, GATEWAYS
from abreast.simulator.model import CONTEXT_WINDOW_TOKENS

CHAT = "/v1/chat/completions"
GATEWAY_DELAY_MS = 20

every_route = pytest.mark.parametrize("route", ["", *(f"/{name}" for name in GATEWAYS)])


@pytest.fixture(scope="module")
def client():
    with (
        running_simulator(slots=1, gateway_delay_ms=GATEWAY_DELAY_MS) as base_url,
        httpx.Client(base_url=base_url, trust_env=False, timeout=20) as client,
    ):
        yield client


def chat(content="hello there", **fields):
    messages = [{"role": "user", "content": content}]
    return {"model": "sim-small", "messages": messages, "max_tokens": 3} | fields


def new_text():
    return f"{uuid.uuid4()} " + "word " * 199


def events(body):
    *chunks, done = (event.removeprefix("data: ") for event in body.strip().split("\n\n"))
    assert done == "[DONE]"
    return [json.loads(chunk) for chunk in chunks]


def cached_tokens(reply):
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def metrics(client):
    return {
        sample.name.removeprefix("simulator_"): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.labels == {"model": "sim-small"}
    }


def wait_for_load(client, *, running, queued):
    deadline = time.monotonic() + 10
    load = {"requests_running": running, "requests_queued": queued}
    while not load.items() <= (now := metrics(client)).items():
        assert time.monotonic() < deadline, now
        time.sleep(0.005)


def test_it_is_healthy(client):
    assert client.get("/health").json() == {"status": "ok"}


@every_route
def test_models_are_listed(client, route):
    listed = client.get(f"{route}/v1/models").json()["data"]
    assert [model["id"] for model in listed] == [
        "sim-small",
        "sim-large",
        "sim-agent",
        "sim-gpt-5",
        "sim-gpt-5.5",
        "sim-gpt-5.6",
        "sim-claude",
    ]


@every_route
def test_a_stream_has_a_role_then_tokens_then_a_finish_then_usage(client, route):
    request = chat(stream=True, stream_options={"include_usage": True})
    reply = client.post(route + CHAT, json=request)
    role, *tokens, finish, usage = events(reply.text)

    assert reply.headers["content-type"] == "text/event-stream"
    assert role["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert [len(token["choices"][0]["delta"]["content"].split()) for token in tokens] == [1, 1, 1]
    assert finish["choices"][0]["finish_reason"] == "length"
    assert (usage["choices"], usage["usage"]["completion_tokens"]) == ([], 3)
    assert {(event["id"], event["model"]) for event in events(reply.text)} == {
        (role["id"], "sim-small")
    }


def test_a_stream_has_no_usage_unless_asked(client):
    reply = client.post(CHAT, json=chat(stream=True))
    assert not any("usage" in event for event in events(reply.text))


@pytest.mark.parametrize(
    ("limits", "tokens", "finish_reason"),
    [
        ({"max_tokens": 1}, 1, "length"),
        ({"max_tokens": None, "max_completion_tokens": 7}, 7, "length"),
        ({"max_tokens": None}, 64, "stop"),
    ],
)
def test_a_whole_reply_is_as_long_as_its_limit(client, limits, tokens, finish_reason):
    reply = client.post(CHAT, json=chat(**limits)).json()
    [choice] = reply["choices"]
    assert len(choice["message"]["content"].split()) == tokens
    assert choice["finish_reason"] == finish_reason
    assert reply["usage"] == {
        "prompt_tokens": 5,
        "completion_tokens": tokens,
        "total_tokens": 5 + tokens,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


def test_each_model_has_its_own_cache(client):
    text = new_text()
    models = ["sim-small", "sim-large", "sim-small"]
    replies = [client.post(CHAT, json=chat(text, model=model)) for model in models]
    assert [cached_tokens(reply) for reply in replies] == [0, 0, 192]


@every_route
@pytest.mark.parametrize("in_parts", [False, True])
def test_only_the_cache_breaking_gateway_loses_the_cache(client, route, in_parts):
    request = chat([{"type": "text", "text": new_text()}] if in_parts else new_text())
    client.post(route + CHAT, json=request)
    repeated = client.post(route + CHAT, json=request)
    seen = (repeated.json()["usage"]["prompt_tokens"], cached_tokens(repeated))
    assert seen == ((204, 0) if route == "/cache-breaking" else (203, 192))


def test_metrics_add_up_the_usage(client):
    before, request = metrics(client), chat(new_text())
    client.post(CHAT, json=request)
    client.post("/streaming" + CHAT, json=request)
    rises = {name: value - before[name] for name, value in metrics(client).items()}
    assert {name: rise for name, rise in rises.items() if not name.startswith("late_")} == {
        "requests_total": 2,
        "timed_replies_total": 2,
        "prompt_tokens_total": 406,
        "cached_tokens_total": 192,
        "completion_tokens_total": 6,
        "requests_running": 0,
        "requests_queued": 0,
    }


@every_route
def test_an_unknown_model_is_refused_with_the_known_ones(client, route):
    reply = client.post(route + CHAT, json=chat(model="sim-huge", stream=True))
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")
    assert "sim-small, sim-large" in reply.json()["error"]["message"]


@pytest.mark.parametrize("route", ["", "/cache-breaking"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"model": "\xff"}',
        json.dumps(chat(messages=[])),
        json.dumps(chat(messages=["hello"])),
        json.dumps(chat(content=7)),
        json.dumps(chat(max_tokens=0)),
    ],
)
def test_a_malformed_body_is_refused(client, route, body):
    reply = client.post(route + CHAT, content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_request")


def test_a_huge_prompt_is_read_and_refused_for_its_tokens(client):
    request = chat("a-word-of-twenty-bytes " * CONTEXT_WINDOW_TOKENS)
    reply = client.post("/streaming" + CHAT, json=request)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")


def test_a_gateway_adds_its_delay(client):
    assert client.get("/streaming/v1/models").elapsed.total_seconds() >= GATEWAY_DELAY_MS / 1000


@pytest.mark.parametrize("route", ["", "/streaming", "/cache-breaking", "/blocks"])
def test_tokens_flow_during_generation_and_leaving_frees_the_slot(client, route):
    with client.stream("POST", route + CHAT, json=chat(stream=True, max_tokens=10**6)) as reply:
        lines = reply.iter_lines()
        assert any("simulated" in line for line in lines)
        wait_for_load(client, running=1, queued=0)
    wait_for_load(client, running=0, queued=0)


def test_a_client_that_leaves_the_queue_gives_up_its_place(client):
    endless = chat(stream=True, max_tokens=10**6)
    with client.stream("POST", CHAT, json=endless):
        with client.stream("POST", CHAT, json=endless):
            wait_for_load(client, running=1, queued=1)
        wait_for_load(client, running=1, queued=0)
    assert client.post(CHAT, json=chat()).is_success


def test_the_buffering_gateway_says_nothing_until_generation_ends(client):
    before = metrics(client)["completion_tokens_total"]
    with client.stream("POST", "/buffering" + CHAT, json=chat(stream=True, max_tokens=100)):
        assert metrics(client)["completion_tokens_total"] == before + 100


def test_leaving_the_buffering_gateway_frees_the_slot(client):
    with pytest.raises(httpx.ReadTimeout):
        client.post("/buffering" + CHAT, json=chat(stream=True, max_tokens=10**6), timeout=0.2)
    wait_for_load(client, running=0, queued=0)


def test_the_blocks_gateway_releases_full_blocks(client):
    with client.stream("POST", "/blocks" + CHAT, json=chat(stream=True, max_tokens=60)) as reply:
        *blocks, rest = (len(piece) for piece in reply.iter_raw())
    assert set(blocks) == {BLOCK_BYTES}
    assert rest <= BLOCK_BYTES
