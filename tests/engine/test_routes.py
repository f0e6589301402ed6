"""What a run sends down a route, and what its probes learn about it."""

import socket
import ssl
import time

import pytest
import trustme
from support.command import Run, run_recipe, small_trace, write_recipe
from support.scripted import GOOD, plain, refusal, scripted

import abreast

pytestmark = pytest.mark.slow


def run(folder, arms, load=(), **settings):
    recipe = write_recipe(folder, arms, load={"rounds": 1} | dict(load), **settings)
    return Run(abreast.run(recipe, out=folder / "run").folder)


def refused(folder, arm):
    with pytest.raises(abreast.InputError) as caught:
        run(folder, {"a": arm})
    return str(caught.value)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def tls_for(authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


def test_path_query_headers_and_body_are_sent_as_the_recipe_says(tmp_path, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-test-123456")
    monkeypatch.setenv("THE_TEAM", "team-abcdef")
    with scripted() as usual, scripted() as special, scripted() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url(""))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        arm = {
            "url": special.url("/api/é/a%2Fb?api-version=2&x=a%20b"),
            "model": "vendor/m",
            "api_key_env": "THE_KEY",
            "headers_env": {"X-Team": "THE_TEAM"},
            "output_limit_field": "max_tokens",
            "extra_body": {"ignore_eos": True},
            "gzip": False,
        }
        done = run(tmp_path, {"usual": usual.url(""), "special": arm})
    assert proxy.connections == 0

    one, other = usual.requests[-1], special.requests[-1]
    assert one.target == "/v1/chat/completions"
    assert other.target == "/api/%C3%A9/a%2Fb?api-version=2&x=a%20b"
    assert (one.headers["accept-encoding"], one.headers.get("authorization")) == ("gzip", None)
    assert other.headers.items() >= {
        ("host", f"127.0.0.1:{special.port}"),
        ("authorization", "Bearer sk-test-123456"),
        ("x-team", "team-abcdef"),
        ("accept-encoding", "identity"),
        ("x-request-id", done.records(arm="special")[-1]["request_id"]),
    }
    del one.body["messages"], other.body["messages"]
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    assert one.body == streamed | {"model": "m", "max_completion_tokens": 8}
    assert other.body == streamed | {"model": "vendor/m", "max_tokens": 8, "ignore_eos": True}
    assert [r["connection_reused"] for r in done.records(arm="usual")] == [False] + [True] * 4


def test_https_works_with_a_private_authority(tmp_path, authority):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with scripted(tls=tls_for(authority, "127.0.0.1")) as served:
        done = run(tmp_path, {"a": {"url": served.url(), "ca_file": "ca.pem"}})
    records = done.records(phase="measure")
    assert [(record["ok"], record["connection_reused"]) for record in records] == [(True, True)] * 3


@pytest.mark.parametrize(
    ("name", "trust"), [("127.0.0.1", {}), ("other.invalid", {"ca_file": "ca.pem"})]
)
def test_an_untrusted_or_misnamed_certificate_is_refused(tmp_path, authority, name, trust):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with scripted(tls=tls_for(authority, name)) as served:
        message = refused(tmp_path, {"url": served.url()} | trust)
    assert "certificate is not trusted" in message and "`ca_file`" in message
    assert served.requests == []


def test_the_wrong_scheme_is_refused_either_way(tmp_path, authority):
    with scripted() as served:
        assert "Check the scheme" in refused(tmp_path / "a", served.url().replace("http", "https"))
    with scripted(tls=tls_for(authority, "127.0.0.1")) as served:
        assert "Check the scheme" in refused(tmp_path / "b", served.url().replace("https", "http"))


def test_a_port_that_nothing_listens_on_is_refused(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        assert f"cannot reach {address}" in refused(tmp_path, f"http://{address}")


@pytest.mark.parametrize(
    ("reply", "words", "fix"),
    [
        (refusal(404, "The model `m` does not exist"), "`m` does not exist", "model's name"),
        (refusal(400, "Unsupported model: m"), "Unsupported model: m", "model's name"),
        (refusal(400, "Unrecognized argument: ignore_eos"), "ignore_eos", "`extra_body`"),
        (plain(308, b"", b"location: /new\r\n"), "redirected to /new", "final address"),
        (plain(200, b"<img src='data:,'>Welcome"), "Welcome", "`url`"),
    ],
    ids=range(5),
)
def test_a_mistake_stops_the_run_at_the_first_probe(tmp_path, reply, words, fix):
    with scripted(lambda _: reply) as served:
        message = refused(tmp_path, served.url())
    assert words in message and fix in message
    assert len(served.requests) == 1


def test_a_wrong_key_exits_2_with_the_servers_words_before_any_arm_is_measured(tmp_path):
    with scripted() as good, scripted(lambda _: refusal(401, "Incorrect API key")) as bad:
        done = run_recipe(write_recipe(tmp_path, {"good": good.url(), "bad": bad.url()}))
    assert done.status == 2
    assert "arm `bad`" in done.stderr and "Incorrect API key" in done.stderr
    assert (len(good.requests), len(bad.requests)) == (2, 1)


@pytest.mark.parametrize(("late_s", "failed_probes"), [(0, 0), (0.6, 0), (0.1, 1)])
def test_no_measured_request_is_lost_to_a_server_that_hangs_up(tmp_path, late_s, failed_probes):
    def like_llama_server(request):
        if request.number < failed_probes:
            return refusal(503, "Loading")
        request.send(GOOD)
        time.sleep(late_s)
        request.hang_up()
        raise ConnectionAbortedError

    load = {"concurrency": [24], "sessions": None, "duration_s": 0.5, "rounds": 2}
    with scripted(like_llama_server) as served:
        done = run(tmp_path, {"a": served.url()}, load, traces=[small_trace(pause_s=0.02)])
    measured = done.records(phase="measure")
    assert len(measured) >= 24
    assert {record["error"] for record in measured} == {None}
    arrived = [request.headers["x-request-id"] for request in served.requests]
    assert len(arrived) == len(set(arrived))
    assert set(arrived) <= {record["request_id"] for record in done.records()}


def test_one_hang_up_among_the_probes_leaves_keep_alive_on(tmp_path):
    def answer(request):
        request.send(GOOD)
        if request.number == 0:
            request.hang_up()

    with scripted(answer) as served:
        done = run(tmp_path, {"a": served.url()})
    assert [record["connection_reused"] for record in done.records(phase="measure")] == [True] * 3


def test_an_overflow_ends_its_stream_and_the_rest_is_counted(tmp_path):
    def answer(request):
        too_long = len(request.body["messages"]) > 1
        return refusal(400, "prompt is too long") if too_long else GOOD

    with scripted(answer) as served:
        done = run(tmp_path, {"a": served.url()}, traces=[small_trace(turns=5)])
    assert [record["ok"] for record in done.records(phase="measure")] == [True, False]
    assert done.point("a")["abandoned_turns"] == 3
