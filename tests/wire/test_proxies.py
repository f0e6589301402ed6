"""The client, and the pages beside it, through a forward proxy."""

import asyncio
import json
import sys

import pytest
import uvloop
from support.forward_proxy import HOST, LOGIN, PASSWORD, certified, forward_proxy
from support.scripted import scripted

from abreast.recipe.proxies import proxy_for
from abreast.services.listeners import free_port
from abreast.wire import http
from abreast.wire.reading import has_ended, read_reply

LARGE = json.dumps({"text": "word " * 200_000}).encode()


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    return certified(tmp_path_factory.mktemp("tls"))


def post(url, proxy_url, ca_file=None, bodies=(b"{}",)):
    async def converse():
        proxy = proxy_for(url, proxy_url, (), {}, {})
        client = http.Client(url, {}, ca_file=ca_file, proxy=proxy, has_ended=has_ended)
        responses = [http.Response() for _ in bodies]
        for body, response in zip(bodies, responses, strict=True):
            await client.post(body, {}, 20, response)
            await asyncio.sleep(0.02)  # the kernel takes a moment to begin stamping
        client.close()
        return responses

    return uvloop.run(converse())


def failure(*arguments):
    [response] = post(*arguments)
    words = ": ".join(read_reply(response).failure)
    assert PASSWORD not in words and LOGIN not in words
    return words


@pytest.mark.parametrize("to_proxy", ["http", "https"])
@pytest.mark.parametrize("to_server", ["http", "https"])
def test_requests_pass_whole_on_one_stamped_connection(secure, to_proxy, to_server):
    context, ca_file = secure
    with (
        scripted(tls=context if to_server == "https" else None) as served,
        forward_proxy(context if to_proxy == "https" else None) as proxy,
    ):
        url = served.url("/v1?a=b").replace("127.0.0.1", HOST)
        responses = post(url, proxy.url(), ca_file, [b"{}", LARGE])
    assert [read_reply(response).failure for response in responses] == [None, None]
    assert [response.reused for response in responses] == [False, True]
    assert responses[1].kernel_stamped == (sys.platform == "linux")
    assert served.requests[1].body == json.loads(LARGE)
    assert served.requests[1].headers["host"] == f"{HOST}:{served.port}"
    if to_server == "https":
        assert proxy.asked == [("CONNECT", f"{HOST}:{served.port}")]
        assert served.requests[0].target == "/v1?a=b"
        assert "proxy-authorization" not in served.requests[0].headers
    else:
        assert proxy.asked == [("POST", url)]


def test_opening_a_tunnel_is_connection_time(secure):
    with scripted(tls=secure[0]) as served, forward_proxy(delay_s=0.1) as proxy:
        first, second = post(served.url(), proxy.url(), secure[1], [b"{}"] * 2)
    assert (first.connect_s >= 0.1, second.connect_s) == (True, None)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(("login", "words"), [("", "wants a"), ("ada:wrong", "refused the")])
def test_a_407_is_the_proxys_failure_and_not_the_servers(scheme, login, words):
    with forward_proxy() as proxy:
        assert failure(f"{scheme}://{HOST}", proxy.url(login)) == (
            f"proxy: the proxy 127.0.0.1:{proxy.port} of `proxy` {words} user and password in its "
            "URL (HTTP 407)"
        )


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (b"HTTP/1.1 403 Filtered\r\n\r\n<html>", "proxy", f"to {HOST}:443 (HTTP 403 Filtered)"),
        (b"HTTP/1.0 503 No route\n\n", "connect", "(the proxy answered HTTP 503 No route)"),
        (b"\x05\xff", "proxy", "gave no HTTP answer when asked for a tunnel"),
        (b"", "proxy", "gave no HTTP answer when asked for a tunnel"),
    ],
)
def test_a_tunnel_that_is_not_given_says_why(secure, answer, kind, words):
    with forward_proxy(answer=answer) as proxy:
        said = failure(f"https://{HOST}", proxy.url(), secure[1])
    assert said.startswith(f"{kind}: ") and said.endswith(words)


def test_a_dead_proxy_is_not_taken_for_a_dead_server():
    said = failure(f"http://{HOST}", f"http://{LOGIN}@127.0.0.1:{free_port()}")
    assert said.startswith("proxy: the proxy 127.0.0.1:") and "Connection refused" in said


def test_certificates_are_checked_at_both_ends_and_ssl_cert_file_is_heeded(secure, monkeypatch):
    context, ca_file = secure
    with scripted(tls=context) as served, forward_proxy() as plain, forward_proxy(context) as tls:
        assert failure(served.url(), plain.url()).startswith("tls: cannot reach 127.0.0.1:")
        assert "cannot be reached (its certificate is not trusted" in failure(
            served.url(), tls.url()
        )
        other_name = served.url().replace("127.0.0.1", "other.invalid")
        assert "not valid for 'other.invalid'" in failure(other_name, plain.url(), ca_file)
        assert not served.requests and not tls.asked
        monkeypatch.setenv("SSL_CERT_FILE", ca_file)
        assert post(served.url(), tls.url())[0].status == 200
