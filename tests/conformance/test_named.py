"""Gateways that a file describes, and those that watch their upstream's health."""

import pytest
from support.command import write_recipe

import abreast
from abreast.conformance import named
from abreast.errors import InputError
from abreast.integrations.registry import gateway_of
from abreast.recipe.credentials import secrets_in
from abreast.recipe.load import load_recipe
from abreast.recipe.routes import routes_of

# It serves only a model that its upstream lists, and gives up after four errors in a row.
ROUTER = '''
title = "Router"
version = "1.2"
switched_on = "A circuit breaker."
urls.chat = "http://127.0.0.1:{port}/{upstream_endpoint}"
urls.messages = "http://127.0.0.1:{port}/{upstream_endpoint}"
arm.headers.x-upstream = "{upstream_origin}"

[service]
command = ["{python}", "-S", "router.py"]
files."router.py" = """
import http.client, http.server, json

def ask(address, *request):
    upstream = http.client.HTTPConnection(address.removeprefix("http://"))
    upstream.request(*request)
    return upstream.getresponse()

class Handler(http.server.BaseHTTPRequestHandler):
    errors = 0

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        assert json.loads(body)["model"] in [model["id"] for model in listed["data"]]
        assert "not-a-real" not in str(self.headers) + "{upstream_key}"
        if Handler.errors >= 4:
            return self.send_error(400)
        for attempt in range(2):
            reply = ask(self.headers["x-upstream"], "POST", self.path, body)
            Handler.errors += reply.status != 200
            if reply.status == 200:
                Handler.errors *= Handler.errors >= 4
                break
        self.send_response(reply.status)
        self.send_header("x-retry-count", attempt)
        self.end_headers()
        self.wfile.write(reply.read())

listed = json.load(ask("{upstream_origin}", "GET", "/v1/models"))
http.server.ThreadingHTTPServer(("127.0.0.1", {port}), Handler).serve_forever()
"""
'''


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "router.toml").write_text(ROUTER)
    return path


def outcomes(gateway):
    return {check.full_name: check.outcome for check in gateway.checks}


def test_a_file_is_checked_on_each_api_that_it_takes(file):
    (gateway,) = abreast.check(file, only=["request.top_p"]).gateways
    assert (gateway.name, gateway.version) == ("router", "Router 1.2")
    assert outcomes(gateway) == {"chat.request.top_p": "pass", "messages.request.top_p": "pass"}
    assert "UPSTREAM_PORT" in gateway.checks[0].curl


def test_scripted_errors_open_no_circuit_breaker(file):
    names = ["chat.fault.error_status", "chat.fault.hidden_retries"]
    (gateway,) = abreast.check(file, apis=["chat"], only=names).gateways
    assert outcomes(gateway) == dict.fromkeys(names, "pass")


def test_an_arm_is_checked_on_its_own_api_and_without_the_baselines_key(file, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "not-a-real-key-4f9a1c7e")
    monkeypatch.setattr(named, "_UNTIMED", ["request.top_p"])
    baseline = {"url": "http://127.0.0.1:9/v1", "api": "messages", "api_key_env": "PROVIDER_KEY"}
    arms = {"direct": baseline | {"model": "org/m"}, "via": {"gateway": file.name}}
    source = load_recipe(write_recipe(file.parent, arms))
    gateway = named.check_route(source, routes_of(source.recipe)[1], gateway_of, print)
    assert outcomes(gateway) == {"messages.request.top_p": "pass"}


def test_what_a_name_cannot_take_is_refused_before_any_start(file):
    with pytest.raises(InputError, match="--model: this goes with a URL"):
        abreast.check("nginx", model="m")
    with pytest.raises(InputError, match=r"no gateway `ngnix`\. Did you mean `nginx`"):
        abreast.check("ngnix")
    file.write_text(f"exposed = true\n{ROUTER}")
    with pytest.raises(InputError, match=r"listens beyond loopback.*--allow-exposed"):
        abreast.check(file)
    with pytest.raises(InputError, match="--allow-exposed: this goes with a gateway's name"):
        abreast.check("http://127.0.0.1:9", model="m", allow_exposed=True)


def test_one_that_is_declared_exposed_is_checked_when_that_is_allowed(file):
    file.write_text(f"exposed = true\n{ROUTER}")
    report = abreast.check(file, only=["request.top_p"], apis=["chat"], allow_exposed=True)
    assert report.verdict == "pass"


@pytest.mark.parametrize(
    ("value", "is_key"),
    [
        ("http://127.0.0.1:{upstream.port}/v1", False),
        ("{upstream_url}", False),
        ("localhost:{model-server.port}/openai/v1/", False),
        ("http://127.0.0.1:{upstream.port}/v1?key=4f9a1c7e4f9a1c7e", True),
        ("http://127.0.0.1:{upstream.port}/4f9a1c7e4f9a1c7e", True),
        ("https://hooks.example.org/services/T4f9a1c7e", True),
    ],
)
def test_a_services_address_in_a_header_is_no_key(value, is_key):
    assert bool(secrets_in(value, ("gateways", 0, "headers", "x-portkey-custom-host"))) == is_key
