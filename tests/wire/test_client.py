"""The client over real sockets, on both event loops."""

import asyncio
import itertools
import resource
import threading
import time

import pytest
import uvloop
from support.scripted import DONE, EVENTS, GOOD, chunk, delta, refusal, scripted, stream

from abreast.wire import http
from abreast.wire.reading import has_ended, read_reply


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def talk(request):
    """Serve `answer`, run `conversation(client)`, and return its result and what was served."""

    async def converse(url, conversation):
        client = http.Client(url, {}, ca_file=None, has_ended=has_ended)
        try:
            return await conversation(client)
        finally:
            client.close()

    def talk(answer, conversation):
        with scripted(answer) as served, asyncio.Runner(loop_factory=request.param) as runner:
            return runner.run(converse(served.url(), conversation)), served

    return talk


async def post(client, body=b"{}", timeout_s=20):
    await client.post(body, {}, timeout_s, response := http.Response())
    return response


def in_a_row(count, pause_s=0.0):
    async def conversation(client):
        responses = []
        for _ in range(count):
            responses.append(await post(client))
            await asyncio.sleep(pause_s)
        return responses

    return conversation


def kinds(responses):
    return [(read_reply(response).failure or ["ok"])[0] for response in responses]


def test_a_connection_is_reused_after_a_success_and_after_a_refusal(talk):
    responses, served = talk(lambda r: refusal(500, "no") if r.number == 1 else GOOD, in_a_row(3))
    assert kinds(responses) == ["ok", "http_500", "ok"]
    assert [response.reused for response in responses] == [False, True, True]
    assert [response.connect_s is None for response in responses] == [False, True, True]
    assert (served.connections, len(served.requests)) == (1, 3)


def test_connection_close_is_obeyed(talk):
    responses, served = talk(
        lambda _: stream(*EVENTS, headers=b"connection: close\r\n"), in_a_row(3)
    )
    assert (kinds(responses), served.connections) == (["ok"] * 3, 3)


def test_a_connection_that_was_idle_for_long_is_not_used(talk, monkeypatch):
    monkeypatch.setattr(http, "MAX_IDLE_S", 0.01)
    responses, served = talk(lambda _: GOOD, in_a_row(2, pause_s=0.02))
    assert (kinds(responses), served.connections) == (["ok"] * 2, 2)


def test_nothing_is_retried_or_redirected(talk):
    def answer(request):
        if request.number == 1:
            return request.hang_up()
        moved = refusal(307, "moved", b"location: /elsewhere\r\n")
        return {2: moved, 3: refusal(429, "later", b"retry-after: 0\r\n")}.get(request.number, GOOD)

    responses, served = talk(answer, in_a_row(4))
    assert kinds(responses) == ["ok", "connection", "http_307", "http_429"]
    assert [request.target for request in served.requests] == ["/v1/chat/completions"] * 4


def test_the_pool_has_no_limit_not_even_a_low_one_on_open_files(talk):
    everyone = threading.Barrier(150, timeout=20)

    def answer(_):
        everyone.wait()
        return GOOD

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        responses, _ = talk(answer, lambda c: asyncio.gather(*(post(c) for _ in range(150))))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert kinds(responses) == ["ok"] * 150


def test_connections_opened_ahead_are_used(talk):
    async def conversation(client):
        await client.open_connections(4)
        return await asyncio.gather(*(post(client) for _ in range(4)))

    responses, served = talk(lambda _: GOOD, conversation)
    assert [response.reused for response in responses] == [True] * 4
    assert (kinds(responses), served.connections) == (["ok"] * 4, 4)


def test_a_large_body_arrives_whole(talk):
    _, served = talk(lambda _: GOOD, lambda client: post(client, b'{"a":"%s"}' % (b"x" * 2**23)))
    assert served.requests[0].body == {"a": "x" * 2**23}


def test_a_timeout_keeps_what_had_arrived_and_drops_the_connection(talk):
    async def conversation(client):
        return [await post(client, timeout_s=0.3), await post(client)]

    stalled = stream(delta(content="hi"), end=False)
    responses, served = talk(lambda request: GOOD if request.number else stalled, conversation)
    assert (kinds(responses), served.connections) == (["timeout", "ok"], 2)
    assert read_reply(responses[0]).text == ["hi"]


def test_a_stream_held_open_after_its_end_is_closed_but_a_stalled_one_is_not(talk, monkeypatch):
    monkeypatch.setattr(http, "LINGER_S", 0.01)

    def answer(request):
        request.send(stream(delta(content="a"), end=False))
        time.sleep(0.06)
        request.send(b"".join(map(chunk, [delta("stop", content="b"), DONE[:9], DONE[9:]])))

    response, _ = talk(answer, post)
    reply = read_reply(response)
    assert (reply.failure, reply.text, reply.notes) == (None, ["a", "b"], {"held_open"})


def test_a_server_that_hangs_up_after_every_stream_stops_being_trusted(talk):
    def answer(request):
        request.send(GOOD)
        request.hang_up()

    async def conversation(client):
        for _ in itertools.takewhile(lambda _: client.keep_alive.trusted, range(50)):
            await post(client)
        await client.open_connections(8)
        lanes = await asyncio.gather(*(in_a_row(4)(client) for _ in range(8)))
        return [response for lane in lanes for response in lane]

    responses, served = talk(answer, conversation)
    assert kinds(responses) == ["ok"] * 32
    assert len({request.connection for request in served.requests[-32:]}) == 32


@pytest.mark.parametrize(
    ("mishaps", "reply"),
    [({0}, GOOD), ({2, 5, 8}, GOOD), ({0, 1, 2}, refusal(500, "no")), ({2, 5, 8}, b"")],
    ids=["first reply", "now and then", "after errors", "instead of answering"],
)
def test_a_healthy_servers_mishaps_do_not_end_reuse(talk, mishaps, reply):
    def answer(request):
        if request.number not in mishaps:
            return GOOD
        request.send(reply)
        return request.hang_up()

    responses, _ = talk(answer, in_a_row(16, pause_s=0.002))
    assert (kinds(responses[-2:]), responses[-1].reused) == (["ok", "ok"], True)


def test_an_idle_timeout_is_not_a_hang_up(talk, monkeypatch):
    monkeypatch.setattr(http, "HANG_UP_S", 0.001)
    may_close = threading.Semaphore(0)

    def answer(request):
        request.send(GOOD)
        may_close.acquire(timeout=20)
        request.hang_up()

    async def conversation(client):
        await asyncio.gather(*(post(client) for _ in range(3)))
        await asyncio.sleep(0.01)
        may_close.release(3)
        await asyncio.sleep(0.05)
        return client.keep_alive

    keep_alive, _ = talk(answer, conversation)
    assert (keep_alive.promised, keep_alive.broken) == (True, 0)
