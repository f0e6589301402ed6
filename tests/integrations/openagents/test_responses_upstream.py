"""Catalog entries that the proxy reaches through the Responses API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.catalog_runs import catalog_recipe, entry
from support.lifecycle import run_here
from support.scripted import event
from support.standin import TOKEN, running_standin

import abreast

USAGE = {"input_tokens": 300, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 0}}
EVENTS = (
    event({"type": "response.created", "response": {"model": "sim-small"}}),
    event({"type": "response.output_text.delta", "delta": "hi"}),
    event({"type": "response.completed", "response": {"model": "sim-small", "usage": USAGE}}),
)


class Vendor(BaseHTTPRequestHandler):
    """Unlike the simulator, it ends before the cap, which the proxy would take for a failure."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, body))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + b"".join(EVENTS))


@pytest.fixture(scope="module")
def stack():
    with (
        pytest.MonkeyPatch.context() as patch,
        ThreadingHTTPServer(("127.0.0.1", 0), Vendor) as vendor,
        running_standin(
            url := f"http://127.0.0.1:{vendor.server_port}", "--delay-ms", "1"
        ) as service,
    ):
        patch.setenv("OPENAGENTS_TOKEN", TOKEN)
        service.set(catalog=[entry("small", provider="openai", max_output=32)])
        vendor.url, vendor.requests = url, []
        threading.Thread(target=vendor.serve_forever, args=(0.005,)).start()
        yield service, vendor
        vendor.shutdown()


def test_the_direct_arm_asks_the_vendor_as_the_proxy_does(tmp_path, stack):
    service, vendor = stack
    run = run_here(catalog_recipe(tmp_path, service, vendor.url, load={"rounds": 1}))
    assert (run.summary["verdict"], run.comparison("proxy")["pairs"]) == ("pass", 3)
    assert {path for path, _ in vendor.requests} == {"/v1/responses"}
    direct = [body for _, body in vendor.requests if "store" in body][-1]
    proxied = [body for _, body in vendor.requests if "store" not in body][-1]
    for name in ("model", "max_output_tokens", "parallel_tool_calls", "stream"):
        assert direct[name] == proxied[name]
    assert [item["role"] for item in direct["input"]] == [item["role"] for item in proxied["input"]]


@pytest.mark.parametrize(
    ("direct", "proxy", "words"),
    [
        ({"api": "messages"}, {}, "reaches it through `responses`, but arm `direct` speaks"),
        ({"stream": False}, {}, "the proxy always streams"),
        ({}, {"api": "responses"}, "the proxy speaks chat only"),
    ],
)
def test_arms_that_would_ask_otherwise_are_refused(tmp_path, stack, direct, proxy, words):
    service, vendor = stack
    arms = [{"name": "direct", "url": vendor.url} | direct, {"name": "proxy"} | proxy]
    with pytest.raises(abreast.InputError, match=words):
        abreast.plan(catalog_recipe(tmp_path, service, "", arms=arms))
