"""The client's times against the server's own, while the event loop is held up."""

import asyncio
import socket
import ssl
import sys
import threading
import time
import types

import pytest
import trustme
import uvloop
from support.scripted import DONE, GOOD, STREAM_HEAD, chunk, delta, refusal, scripted, stream

from abreast.engine.outcome import Planned, record_of
from abreast.records import RoundKey
from abreast.wire import connecting, http, link, poller
from abreast.wire.ask import Body
from abreast.wire.reading import has_ended, read_reply

PLANNED = Planned(RoundKey("m", 1, 0), "measure", "s", "s", 0, 0, 0.0, 0.0, None, 2)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps TCP packets")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    authority, path = trustme.CA(), tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context, str(path)


@pytest.fixture(params=["plain", "tls"])
def talk(request, secure):
    """Send one request on an open connection, and call `hold` while its reply comes."""
    context, ca_file = secure if request.param == "tls" else (None, None)

    async def converse(url, hold, body):
        client = http.Client(url, {}, ca_file=ca_file, has_ended=has_ended)
        await client.open_connections(1)
        await asyncio.sleep(0.02)  # the kernel takes a moment to begin stamping
        posting = asyncio.create_task(client.post(body, {}, 20, response := http.Response()))
        await asyncio.sleep(0)
        hold()
        await posting
        client.close()
        return response

    def talk(answer, hold=lambda: None, body=b"{}"):
        with scripted(answer, context) as served:
            return uvloop.run(converse(served.url(), hold, body)), served

    return talk


class Pacer:
    """A server that sends each of two tokens when it is told to, and notes the times around it."""

    def __init__(self):
        self.go, self.done = threading.Semaphore(0), threading.Semaphore(0)
        self.windows = []

    def __call__(self, request):
        first, second = delta(content="a"), delta("stop", content="b") + DONE
        for data in (stream(first, end=False), chunk(second) + chunk(b"")):
            self.go.acquire(timeout=20)
            before = time.monotonic()
            request.send(data)
            time.sleep(0.02)
            self.windows.append((before - 0.0001, time.monotonic() - 0.01))
            self.done.release()

    def send_one(self):
        self.go.release()
        self.done.acquire(timeout=20)

    def send_both(self):
        self.send_one()
        self.send_one()

    def send_both_keeping_up(self):
        for _ in range(2):
            self.send_one()
            poller.keep_up()


def record(response):
    return record_of(PLANNED, "arm", response, read_reply(response))


@on_linux
def test_tokens_that_are_read_late_keep_their_true_times(talk):
    response, _ = talk(pacer := Pacer(), pacer.send_both_keeping_up)
    for arrived, (before, after) in zip(
        read_reply(response).token_times, pacer.windows, strict=True
    ):
        assert before < arrived < after
    assert (response.ended, record(response).clock_lag_ms) == (arrived, 0)


@on_linux
def test_a_first_token_that_is_read_with_the_next_is_known_to_be_late(talk):
    response, _ = talk(pacer := Pacer(), pacer.send_both)
    error_ms = 1000 * (read_reply(response).token_times[0] - pacer.windows[0][1])
    assert record(response).ttft_ms >= record(response).clock_lag_ms >= error_ms > 5


@on_linux
@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_crowd_that_is_read_on_the_beat_keeps_its_true_times(talk, monkeypatch, platform):
    monkeypatch.setattr(poller, "CROWD", 1)
    monkeypatch.setattr(poller, "sys", types.SimpleNamespace(platform=platform))
    (pacer := Pacer()).go.release(2)
    response, _ = talk(pacer)
    last = read_reply(response).token_times[-1]
    assert (record(response).ok, response.kernel_stamped, response.ended) == (True, True, last)
    assert all(pacer.done.acquire(timeout=20) for _ in range(2))
    assert pacer.windows[1][0] < last < pacer.windows[1][1]


def test_without_kernel_stamps_a_late_read_is_known_to_be_late(talk, monkeypatch):
    monkeypatch.setattr(connecting, "ask_for_timestamps", lambda _: None)
    response, _ = talk(pacer := Pacer(), pacer.send_both_keeping_up)
    assert read_reply(response).token_times[0] > pacer.windows[0][1]
    assert record(response).clock_lag_ms > 15


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_setting_the_wall_clock_cannot_move_a_time_out_of_its_request(talk, monkeypatch, step_s):
    monkeypatch.setattr(poller, "time", lambda: time.time() + step_s)
    response, _ = talk(pacer := Pacer(), pacer.send_both_keeping_up)
    first, last = read_reply(response).token_times
    assert response.started <= first < last < time.monotonic()


def test_a_body_in_pieces_of_any_size_arrives_whole(talk):
    sizes = [0, 1, link.SLICE_BYTES, 3 * link.SLICE_BYTES + 1, 2**23, *[999] * 600]
    texts = [bytes([97 + number % 26]) * size for number, size in enumerate(sizes)]
    pieces = [b'{"a":"', *map(memoryview, texts), b'"}']
    response, served = talk(lambda _: GOOD, body=Body(pieces, sum(map(len, pieces))))
    assert (record(response).ok, served.requests[0].body) == (True, {"a": b"".join(texts).decode()})


def test_a_reply_that_ends_by_closing_is_read_to_its_end(talk):
    def answer(request):
        request.send(STREAM_HEAD + b"\r\n" + delta("stop", content="x" * 300_000))
        if isinstance(request.socket, ssl.SSLSocket):
            request.socket.unwrap()
        request.hang_up()

    response, _ = talk(answer)
    assert (response.failure, read_reply(response).text) == (None, ["x" * 300_000])


def test_a_refusal_that_comes_before_the_whole_request_has_left_is_heard():
    def refuse(listener):
        with listener.accept()[0] as peer:
            peer.recv(100)
            peer.sendall(refusal(413, "too large"))

    async def post(port):
        client = http.Client(f"http://127.0.0.1:{port}", {}, ca_file=None, has_ended=has_ended)
        await client.post(b"x" * 2**25, {}, 20, response := http.Response())
        return response

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, args=(listener,), daemon=True).start()
        response = uvloop.run(post(listener.getsockname()[1]))
    assert read_reply(response).failure == ("http_413", "too large")
