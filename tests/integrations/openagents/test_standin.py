"""The stand-in judges the OpenAgents client, so its traps have to be real."""

import contextlib
import hashlib
import json
import time

import httpx
import pytest
from support.servers import running_simulator
from support.standin import running_standin

PROXY = "/api/inference/proxy"
PROMPT = [{"role": "user", "content": "word " * 97}]  # 100 tokens to the simulator
ROW = {"suite": "s", "agent": "a", "model": "m", "tasks_total": 4, "tasks_passed": 3}


class User:
    def __init__(self, standin, prefix):
        self.standin, self.http, self.prefix = standin, standin.control, prefix

    def api(self, method, path, token=None, **body):
        headers = {"Authorization": f"Bearer {token or self.standin.token}"}
        return self.http.request(method, self.prefix + path, json=body or None, headers=headers)

    def open(self, **fields):
        opened = self.api("POST", "/threads", objective="test", **fields).json()
        self.thread = f"/threads/{opened['thread']['id']}"
        self.bearer = {"Authorization": f"Bearer {opened.get('grant', {}).get('token')}"}
        return opened

    def chat(self, **body):
        return self.http.post(PROXY, json={"messages": PROMPT, **body}, headers=self.bearer)

    def grant(self):
        return self.api("GET", self.thread).json()["grant"]

    def metered_grant(self):
        deadline = time.monotonic() + 20
        while not (grant := self.grant())["call_count"] and time.monotonic() < deadline:
            time.sleep(0.02)
        return grant

    def last(self, log):
        return self.standin.state()[log][-1]


def frames(response):
    *events, done = response.text.strip().split("\n\n")
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events]


def refusal(response):
    body = response.json()
    return response.status_code, body.get("code") or body["error"]["code"]


@pytest.fixture(scope="module")
def users():
    earlier = ["--revision", "earlier", "--prefix", "/api/v3", "--buffered-cap", "5"]
    with running_simulator() as upstream, contextlib.ExitStack() as stack:

        def start(deployment, prefix, *options):
            running = running_standin(upstream, "--deployment", deployment, *options)
            return User(stack.enter_context(running), prefix)

        yield {
            "streamed": start("streamed", "/api/v1"),
            "buffered": start("buffered", "/api/v3", *earlier),
            "relay": start("relay", "/api/v1"),
        }


@pytest.fixture
def user(users):
    yield users["streamed"]
    for each in users.values():
        each.standin.set(faults=[], limits={}, tokens={}, credit_microusd=20_000_000)


def test_parameters_are_dropped_and_messages_rewritten(user):
    call = {"name": "f", "arguments": "{}"}
    user.open()
    messages = [
        {"role": "system", "content": " a"},
        {"role": "developer", "content": "b"},
        {"role": "tool", "tool_call_id": "1", "content": "c"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": call}]},
        {"role": "user", "content": ""},
        {"role": "system", "content": "d "},
    ]
    reply = frames(user.chat(model="small", messages=messages, max_tokens=2, ignore_eos=True))
    sent = [("system", "a\nd"), ("user", "b"), ("assistant", ""), ("tool", '{"content":"c"}')]
    assert user.last("upstream_bodies") == {
        "model": "sim-small",
        "messages": [
            {"role": role, "length": len(text), "sha256": hashlib.sha256(text.encode()).hexdigest()}
            for role, text in sent
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 24,
        "providerOptions": {"gateway": {"order": ["vertex"]}},
    }
    assert [set(frame) for frame in reply[:-1]] == [{"model", "choices"}] * 25
    assert reply[-2]["choices"][0]["finish_reason"] == "stop"


def test_cache_hits_are_charged_in_full_and_the_total_is_rounded_once(user):
    user.open(model="large")
    longer = [{"role": "user", "content": "word " * 98}]
    for _ in range(3):
        usage = frames(user.chat(messages=longer))[-1]["usage"]
    assert usage == {"prompt_tokens": 101, "completion_tokens": 20, "total_tokens": 121}
    assert user.grant()["usage"]["estimated_cost_microusd"] == 452  # 3 × 150.75


def test_an_unpinned_call_goes_elsewhere_and_unprices_the_whole_grant(user):
    user.open(model="small")
    user.chat(model="small")
    assert frames(user.chat())[0]["model"] == "large"
    user.chat(model="sim-small")
    grant = user.grant()
    assert (grant["call_count"], grant["usage"]["served_model"]) == (3, "mixed")
    assert "estimated_cost_microusd" not in grant["usage"]


def test_a_ceiling_overshoots_then_refuses_for_good_and_fails_the_thread(user):
    user.standin.set(limits={"max_total_tokens": 10})
    user.open()
    assert user.chat(model="small").status_code == 200
    assert user.grant()["spent"]["total_tokens"] == 124
    assert refusal(user.chat(model="small")) == (429, "grant_exhausted")
    assert user.api("GET", user.thread).json()["thread"]["error_code"] == "authority_spent"
    late = user.api("POST", f"{user.thread}/report", status="succeeded", report="done")
    assert refusal(late) == (422, "thread_terminal")


def test_the_proxy_refuses_what_the_service_refuses(user):
    user.open()
    assert refusal(user.chat(model="large")) == (422, "model_mismatch")
    assert refusal(user.chat(model="nobody")) == (422, "model_not_served")
    assert refusal(user.chat(messages=[{"role": "system", "content": "a"}])) == (400, "empty_input")
    assert user.http.post(PROXY, headers={"Accept": "text/event-stream"}).status_code == 406
    assert user.http.post(PROXY, content=b" " * 8_000_001).status_code == 413
    assert refusal(user.http.post(PROXY, content=b" " * 8_000_000)) == (401, "missing_grant")
    user.api("POST", f"{user.thread}/report", status="succeeded", report="done")
    assert user.api("POST", f"{user.thread}/grants").json()["thread"]["status"] == "open"
    assert refusal(user.chat(model="small")) == (403, "grant_revoked")


def test_planted_upstream_faults_look_as_the_service_shows_them(user):
    user.open()
    faults = ["swallow_error", "error_frame", "throttled", "substitute"]
    user.standin.set(faults=[{"do": fault, "times": 1} for fault in faults])
    assert frames(user.chat(model="small"))[-1]["choices"][0]["finish_reason"] == "stop"
    assert frames(user.chat(model="small"))[-1]["error"]["code"] == "provider_failed"
    assert user.chat(model="small").json()["error"]["upstream_status"] == 429
    assert user.grant()["usage"] == {}
    assert refusal(user.chat(model="small")) == (502, "model_substituted")
    assert user.grant()["usage"]["served_model"] == "mixed"


def test_a_client_that_leaves_is_still_charged(user):
    user.open()
    body = {"model": "small", "messages": PROMPT}
    with user.http.stream("POST", PROXY, json=body, headers=user.bearer):
        pass
    assert user.metered_grant()["usage"]["output_tokens"] == 24


def test_the_buffered_proxy_hides_who_answered(user, users):
    user = users["buffered"]
    assert user.open(lane="local", model="small")["grant"]["limits"]["max_calls"] == 256
    user.standin.set(faults=[{"do": "substitute"}])
    response = user.chat(model="nobody")
    assert "model" not in response.text
    assert "x-openagents-model" not in response.headers
    assert int(response.headers["content-length"]) == len(response.content)
    grant = user.grant()
    assert (grant["usage"]["output_tokens"], grant["usage"]["served_model"]) == (5, "mixed")
    assert "spent" not in grant
    assert user.api("POST", f"{user.thread}/report", status="succeeded").status_code == 404
    assert user.http.get("/api/v1/models").status_code == 404


def test_the_relay_forwards_parameters_and_meters_late(user, users):
    user = users["relay"]
    user.open()
    reply = frames(user.chat(model="small", max_tokens=3))
    assert (reply[0]["model"], reply[-1]["usage"]["completion_tokens"]) == ("sim-small", 3)
    assert user.metered_grant()["usage"]["estimated_cost_microusd"] == 16
    user.standin.set(metering_lag_ms=60_000)
    greeting = user.chat(model="small", messages=[{"role": "user", "content": "Hi!"}])
    assert greeting.headers["x-openagents-model"] == "large"
    assert user.grant()["call_count"] == 1
    user.standin.set(faults=[{"do": "error_frame"}], metering_lag_ms=50)
    with pytest.raises(httpx.RemoteProtocolError):
        user.chat(model="small")


def test_a_retried_batch_is_stored_twice_and_read_back_fifty_at_a_time(user):
    user.standin.set(credit_microusd=0)
    assert refusal(user.api("POST", "/threads", objective="test")) == (402, "credit_exhausted")
    assert "grant" not in user.open(lane="local", model="anything")
    batch = [{"event_type": "note"}] * 30
    for fault in ("lose_response", "drop", "lose_response"):
        user.standin.set(faults=[{"method": "POST", "path": "/events$", "do": fault}])
        with pytest.raises(httpx.TransportError):
            user.api("POST", f"{user.thread}/events", events=batch)
    first = user.api("GET", f"{user.thread}/events?limit=500").json()["events"]
    rest = user.api("GET", f"{user.thread}/events?after={first[-1]['id']}").json()["events"]
    assert (len(first), len(rest)) == (50, 11)


def test_the_gym_validates_first_and_keeps_the_first_row(user):
    def post(token=None, **changes):
        return user.api("POST", "/gym/runs", token, **{**ROW, "recipe_digest": "d", **changes})

    largest = {"a": "é" * ((262_144 - len('{"a":""}')) // 2)}
    first, again = post(report=largest), post(tasks_passed=0)
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json() == {"replayed": True, "run": first.json()["run"]}
    assert user.last("gym")["body"]["report"] == largest
    assert post(report={"a": largest["a"] + "."}).status_code == 422
    assert list(post(duration_seconds=1.0).json()["errors"]) == ["duration_seconds"]
    assert post(tasks_total=2**31).status_code == 500
    assert "recipe_digest" not in user.api("GET", "/gym/runs?suite=s").json()["runs"][0]
    user.standin.set(
        tokens={"chat": {"scopes": ["chat:account"]}, "forge": {"scopes": ["forge:write"]}}
    )
    assert refusal(post("chat")) == (401, "unauthenticated")
    assert refusal(post("forge")) == (403, "not_operator")
