"""The tap's passages, between real sockets."""

import asyncio
import contextlib
import gzip
import json
import queue
import socket
import threading

import pytest
from support.forward_proxy import HOST, SENT_LOGIN, certified, forward_proxy
from support.scripted import DONE, EVENTS, GOOD, STREAM_HEAD, chunk, delta, plain, scripted, stream

from abreast.proxy import passing
from abreast.proxy.decoding import decoded
from abreast.proxy.passing import Passage
from abreast.recipe.proxies import proxy_for
from abreast.wire.connecting import destination_of

BODY = json.dumps({"messages": [{"role": "user", "content": "what now"}]}).encode()


def post(body=BODY, headers=b""):
    head = b"POST /v1/chat/completions?a=1 HTTP/1.1\r\nHost: tap\r\n%scontent-length: %d\r\n\r\n"
    return head % (headers, len(body)) + body


@contextlib.contextmanager
def tapped(url, ca_file=None, proxy="none"):
    """Yield a connection to a tap, and a function that waits for its next call."""
    to = destination_of(url, ca_file, proxy_for(url, proxy, (), {}, {}))
    loop, ended, passages = asyncio.new_event_loop(), queue.SimpleQueue(), set()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        caller = socket.create_connection(listener.getsockname(), timeout=20)
        (accepted := listener.accept()[0]).setblocking(False)
    leaving = asyncio.Event()

    async def serve():
        passage = Passage(accepted, to, ended.put, passages)
        await leaving.wait()
        passage.close("open")

    (thread := threading.Thread(target=loop.run_until_complete, args=(serve(),))).start()
    try:
        with caller:
            yield caller, lambda: decoded(ended.get(timeout=20))
    finally:
        loop.call_soon_threadsafe(leaving.set)
        thread.join()
        loop.close()


def read(sock, size=None):
    """Read so many bytes, or all until the close."""
    data = b""
    while (size is None or len(data) < size) and (more := sock.recv(min(size or 1, 1 << 16))):
        data += more
    return data


@contextlib.contextmanager
def by_hand():
    """Yield a caller, the upstream's side of its connection, that one's host, and the calls."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = b"127.0.0.1:%d" % listener.getsockname()[1]
        with tapped(f"http://{host.decode()}") as (caller, call), listener.accept()[0] as upstream:
            upstream.settimeout(20)
            yield caller, upstream, host, call


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        (post(headers=b"X-Odd: a\r\nX-Odd: b\r\nAuthorization: Bearer k\r\n"), GOOD),
        (post(headers=b"expect: 100-continue\r\n"), b"HTTP/1.1 100 Continue\r\n\r\n" + GOOD),
        (b"GET /v1/models HTTP/1.1\r\nHost: tap\r\n\r\n", plain(200, {"data": []})),
        (b"HEAD / HTTP/1.1\r\nHost: tap\r\n\r\n", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n"),
        (b"DELETE /f HTTP/1.1\r\nHost: tap\r\n\r\n", b"HTTP/1.1 204 Gone\r\n\r\n"),
        (
            b"PUT /f HTTP/1.1\r\nHost: tap\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"2\r\nab\r\n1\r\nc\r\n0\r\nSum: 3\r\n\r\n",
            plain(201, b""),
        ),
    ],
)
def test_all_but_the_host_passes_unchanged_on_one_connection(request_, reply):
    with by_hand() as (caller, upstream, host, call):
        expected = request_.replace(b"Host: tap", b"Host: " + host)
        for _ in range(2):
            caller.sendall(request_)
            assert read(upstream, len(expected)) == expected
            upstream.sendall(reply)
            assert read(caller, len(reply)) == reply
            seen = call()
            assert (seen.ending, seen.status // 100) == ("complete", 2)
            assert seen.api == ("chat" if request_.startswith(b"POST") else None)


def test_bytes_go_on_before_the_rest_has_come_and_tokens_are_timed_as_they_leave():
    with by_hand() as (caller, upstream, host, call):
        caller.sendall(post()[:-5])
        read(upstream, len(post()) - 5 + len(host) - len("tap"))
        caller.sendall(post()[-5:])
        read(upstream, 5)
        opening = stream(delta(role="assistant"), end=False)
        for piece in (opening, chunk(delta(content="a")), *map(chunk, EVENTS), chunk(b"")):
            upstream.sendall(piece)
            assert read(caller, len(piece)) == piece
        seen = call()
    assert seen.first_byte_at < seen.last_byte_at < seen.first_token_at < seen.last_token_at
    assert seen.last_token_at < seen.ended_at
    assert (seen.ok, seen.streamed, seen.input_tokens, seen.output_tokens) == (True, True, 9, 1)
    assert (seen.request_bytes, seen.prompt_chars) == (len(BODY), len("what now"))
    assert seen.tap_ms > 0


def test_an_upstream_that_reads_slowly_does_not_hold_the_caller_up():
    request = post(b" " * (30 << 20) + BODY)
    with by_hand() as (caller, upstream, host, _):
        caller.sendall(request)  # far more than the sockets hold
        expected = request.replace(b"Host: tap", b"Host: " + host)
        with upstream.makefile("rb") as file:
            assert file.read(len(expected)) == expected


def test_a_call_that_is_too_large_to_keep_still_passes(monkeypatch):
    monkeypatch.setattr(passing, "MOST_KEPT_BYTES", 1000)
    with by_hand() as (caller, upstream, _, call):
        caller.sendall(post())
        read(upstream, 1)
        upstream.sendall(reply := stream(*EVENTS[:1] * 100, *EVENTS))
        assert read(caller, len(reply)) == reply
        seen = call()
    assert (seen.ending, seen.ok, seen.first_token_at) == ("complete", False, None)


def test_an_offer_of_http_2_is_dropped_and_a_websocket_gets_426():
    with by_hand() as (caller, upstream, host, call):
        offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
        caller.sendall(post(headers=offer))
        expected = post().replace(b"Host: tap", b"Host: " + host)
        assert read(upstream, len(expected)) == expected
        upstream.sendall(GOOD)
        assert read(caller, len(GOOD)) == GOOD and call().ok
        caller.sendall(b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        assert read(caller).startswith(b"HTTP/1.1 426")
        assert read(upstream) == b""


def test_compressed_bodies_are_read_and_a_whole_reply_is_told_from_a_stream():
    whole = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}
    packed = b"content-encoding: gzip\r\n"
    with by_hand() as (caller, upstream, _, call):
        caller.sendall(post(gzip.compress(BODY), packed))
        read(upstream, 1)
        upstream.sendall(plain(200, gzip.compress(json.dumps(whole).encode()), packed))
        seen = call()
    assert (seen.ok, seen.streamed, seen.prompt_chars) == (True, False, len("what now"))
    assert seen.first_token_at == seen.last_token_at > seen.last_byte_at


@pytest.mark.parametrize(("events", "ending"), [(EVENTS[:1], "hung_up"), (EVENTS, "complete")])
def test_a_caller_that_leaves_closes_the_upstreams_stream(events, ending):
    with by_hand() as (caller, upstream, _, call):
        caller.sendall(post())
        read(upstream, 1)
        upstream.sendall(reply := stream(*events, end=False))
        read(caller, len(reply))
        caller.close()
        assert read(upstream).endswith(BODY)  # and then the close
        seen = call()
    assert (seen.ending, seen.ok) == (ending, DONE in events)


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (stream(EVENTS[0], end=False), "broken"),
        (b"", "broken"),
        (b"not HTTP\r\n", "broken"),
        (STREAM_HEAD + b"\r\n" + b"".join(EVENTS), "complete"),
    ],
)
def test_an_upstreams_close_reaches_the_caller(reply, ending):
    with by_hand() as (caller, upstream, _, call):
        caller.sendall(post())
        read(upstream, 1)
        upstream.sendall(reply)
        upstream.shutdown(socket.SHUT_WR)
        assert read(caller) == reply
        seen = call()
    assert (seen.ending, seen.ok) == (ending, ending == "complete")


@pytest.mark.parametrize("secure", [False, True])
def test_a_company_proxy_is_gone_through(tmp_path, secure):
    context, ca_file = certified(tmp_path)
    with scripted(tls=context if secure else None) as served, forward_proxy() as proxy:
        url = served.url().replace("127.0.0.1", HOST)
        with tapped(url, ca_file, proxy.url()) as (caller, call):
            caller.sendall(post())
            assert read(caller, len(GOOD)) == GOOD
            assert call().ok
    [request] = served.requests
    assert request.headers["Host"] == f"{HOST}:{served.port}"
    assert proxy.asked[0][0] == ("CONNECT" if secure else "POST")
    assert not secure or SENT_LOGIN not in str(request.headers)


def test_an_untrusted_upstream_gets_nothing_and_the_caller_is_told_why(tmp_path):
    with scripted(tls=certified(tmp_path)[0]) as served, tapped(served.url()) as (caller, call):
        caller.sendall(post())
        answer = read(caller)
        assert call().ending == "unreachable"
    assert answer.startswith(b"HTTP/1.1 502") and b"certificate is not trusted" in answer
    assert served.requests == []
