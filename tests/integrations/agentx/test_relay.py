import asyncio
import gzip
import tempfile
import threading
import tracemalloc

import pytest
from support.command import write_recipe
from support.lifecycle import PRICED, contents, events, wait_until
from support.relaying import run_relayed
from support.scripted import (
    DONE,
    EVENTS,
    GOOD,
    chunk,
    delta,
    event,
    plain,
    refusal,
    scripted,
    stream,
)

from abreast.engine import probe_requests
from abreast.integrations.agentx import relay
from abreast.integrations.agentx.config import is_relayed
from abreast.recipe.load import load_recipe

KEY = "sk-relay-test-0123456789abcdef"
CONSENT = {"max_in_flight": 2, "note": "a test"}


@pytest.fixture(autouse=True)
def _no_pause_after_probes(monkeypatch):
    monkeypatch.setattr(probe_requests, "PAUSE_AFTER_PROBE_S", 0)


def hosted(folder, url, tokens=10**9, **arm):
    arms = {"a": {"url": url, "owned": False} | arm}
    return write_recipe(folder, arms, load={"rounds": 1}, budget={"tokens": tokens}, models=PRICED)


def measured(run):
    return run.records(phase="measure")


def after_probes(answer):
    def answering(request):
        return answer(request) if request.headers["x-request-id"].startswith("a-0-") else GOOD

    return answering


@pytest.mark.parametrize(
    ("arm", "settings", "needed"),
    [
        ({}, {}, False),
        ({}, {"budget": {"tokens": 5}}, True),
        ({"consent": CONSENT}, {}, True),
        ({"owned": False}, {"budget": {"tokens": 5}}, True),
    ],
)
def test_any_limit_or_budget_calls_for_the_relay(tmp_path, arm, settings, needed):
    url = "http://127.0.0.1:9"
    recipe = write_recipe(tmp_path, {"a": url, "b": {"url": url} | arm}, **settings)
    assert is_relayed(load_recipe(recipe).recipe) == needed


def test_the_limit_holds_and_waiting_is_reported_apart(tmp_path, yardstick):
    async def twenty_at_once(caller):
        return await asyncio.gather(*(caller.ask(f"prompt {n}") for n in range(20)))

    run, [answers] = run_relayed(hosted(tmp_path, yardstick.url("ttft=100")), twenty_at_once)
    served = {row["id"]: row for row in yardstick.log()}
    assert max(row["open"] for row in served.values()) == 8
    for n, answer in enumerate(answers):
        [record] = run.records(phase="measure", turn=n)
        row = served[record["response_id"]]
        assert answer.chunks[0]["id"] == row["id"]
        assert row["body"]["messages"] == [{"role": "user", "content": f"prompt {n}"}]
        assert (record["session"], record["output_tokens"]) == ("trace#0", 4)
    waited = [record for record in measured(run) if record["throttled_ms"]]
    assert 0 < len(waited) <= 12
    for record in waited:  # its clock started after the wait, of which none is the relay's delay
        before_sending_ms = 1000 * (record["sent_s"] - record["due_s"])
        assert before_sending_ms >= record["throttled_ms"] - 0.01
        assert record["relay_ms"] >= before_sending_ms - record["throttled_ms"] - 0.01
    longest = max(waited, key=lambda record: record["throttled_ms"])
    assert longest["relay_ms"] < longest["throttled_ms"]
    assert run.point("a")["throttled_s"] >= longest["throttled_ms"] / 1000 - 0.01


def test_a_spent_budget_stops_the_run_with_nothing_overspent(tmp_path, yardstick):
    async def until_refused(caller):
        async def lane():
            while (answer := await caller.ask("x" * 900)).status == 200:
                pass
            return answer.status

        return await asyncio.gather(*(lane() for _ in range(8)))

    url = yardstick.url("prompt=1000")
    run, [statuses] = run_relayed(hosted(tmp_path, url, tokens=12_000), until_refused)
    spent = sum(row["prompt_tokens"] + row["tokens"] for row in yardstick.log())
    assert 9_000 < spent <= 12_000
    assert statuses == [503] * 8
    assert run.summary["reasons"] == ["incomplete"]
    assert f"the budget is spent: {spent:,} of 12,000" in run.summary["notes"][0]
    assert len(run.records()) == len(yardstick.log())


def test_dense_text_cannot_overspend_before_its_first_reply(tmp_path):
    def counting_bytes(request):
        size = len(request.body["messages"][0]["content"])
        return stream(
            *EVENTS[:2], event({"usage": {"prompt_tokens": size, "completion_tokens": 1}})
        )

    async def eight_at_once(caller):
        return await asyncio.gather(*(caller.ask("{" * 3000) for _ in range(8)))

    with scripted(after_probes(counting_bytes)) as server:
        _, [answers] = run_relayed(hosted(tmp_path, server.url(), tokens=10_000), eight_at_once)
    assert sorted(answer.status for answer in answers) == [200] * 3 + [503] * 5


def test_a_hang_up_mid_stream_reaches_the_server_and_is_recorded_and_paid_for(tmp_path, yardstick):
    async def first_token_then_hang_up(caller):
        async with caller.post(max_completion_tokens=10**8) as response:
            while b'"content":""' in (frame := await response.content.readuntil(b"\n\n")):
                pass
        caller.export.clear()  # the harness keeps no record of what it cancels
        return frame

    recipe = hosted(tmp_path, yardstick.url("tpot=1"))
    run, [frame] = run_relayed(recipe, first_token_then_hang_up)
    [record] = measured(run)
    wait_until(lambda: len(yardstick.log()) == len(run.records()))
    rows = yardstick.log()
    assert b'"delta":{"content":"' in frame
    assert (rows[-1]["id"], rows[-1]["complete"]) == (record["response_id"], False)
    assert record["error"].startswith("cut_off")
    assert (record["stream"], record["notes"]) == ("unrecorded", ["unrecorded"])
    assert events(run.folder, "committed")[-1]["tokens"] > 10**8  # it may be billed in full


@pytest.mark.parametrize("packed", [False, True])
def test_each_frame_is_passed_on_before_the_next_exists(tmp_path, packed):
    taken, headers = threading.Semaphore(0), b"content-encoding: gzip\r\n" * packed

    def in_lockstep(request):
        request.send(stream(headers=headers, end=False))
        for frame in EVENTS:
            request.send(chunk(gzip.compress(frame) if packed else frame))
            assert taken.acquire(timeout=30)
        return chunk(b"")

    async def take_each(caller):
        async with caller.post() as response:
            frames = []
            while frame := await response.content.readuntil(b"\n\n"):
                frames.append(frame)
                taken.release()
        return frames

    with scripted(after_probes(in_lockstep)) as server:
        run, [frames] = run_relayed(hosted(tmp_path, server.url(), gzip=packed), take_each)
    assert [b'"object":"chat.completion.chunk"' in frame for frame in frames] == [1, 1, 1, 0]
    assert frames[-1] == DONE
    assert [record["ok"] for record in measured(run)] == [True]


def test_the_arm_gets_its_own_key_model_and_fields_and_a_header_that_it_accepts(
    tmp_path, monkeypatch
):
    async def ask(caller):
        text = 'a "quote",\n a \\ and \N{SNOWMAN}'
        await caller.ask(text, ignore_eos=True, headers={"x-correlation-id": "c-1", "x-own": "1"})
        return text, caller.relay.token

    monkeypatch.setenv("ARM_KEY", KEY)
    arm = {"api_key_env": "ARM_KEY", "output_limit_field": "max_tokens", "extra_body": {"seed": 1}}
    with scripted() as server:
        _, [(text, token)] = run_relayed(hosted(tmp_path, server.url(), **arm), ask)
    sent = server.requests[-1]
    assert sent.body == {
        "model": "m",
        "messages": [{"role": "user", "content": text}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 4,
        "seed": 1,
    }
    wanted = {"authorization": f"Bearer {KEY}", "accept": "*/*", "x-correlation-id": "c-1"}
    assert sent.headers.items() >= (wanted | {"x-request-id": "a-0-0"}).items()
    assert not {"x-own", "x-abreast-phase"} & sent.headers.keys()
    assert token not in str(sent.headers)


def test_nothing_leaves_without_the_token_or_with_a_body_that_cannot_be_paid_for(
    tmp_path, monkeypatch
):
    async def ask_badly(caller):
        answers = [
            await caller.ask(headers={"authorization": ""}),
            await caller.ask(
                headers={"authorization": "Bearer caf\N{LATIN SMALL LETTER E WITH ACUTE}"}
            ),
            await caller.ask(max_completion_tokens=None),
            await caller.ask(max_completion_tokens=-1),
            await caller.ask(messages=[{"role": "user", "content": ["hi"]}]),
            await caller.ask("x" * 5000),
        ]
        return [answer.status for answer in answers]

    monkeypatch.setattr(relay, "LARGEST_BODY", 4000)
    with scripted() as server:
        run, [statuses] = run_relayed(hosted(tmp_path, server.url()), ask_badly)
    assert statuses == [401, 401, 400, 400, 400, 413]
    assert {record["stream"] for record in run.records()} == {"probe"}
    assert len(server.requests) == len(run.records())
    assert any(note.startswith("6 of the harness's requests") for note in run.summary["notes"])


def test_the_caller_gets_our_verdict_and_never_a_key_that_the_server_quotes(tmp_path, monkeypatch):
    quoting = event({"error": {"message": f"bad key {KEY}"}})
    replies = {
        "http_401": refusal(401, f"bad key {KEY}"),
        "http_400": refusal(400, f"over the maximum context length, {KEY}"),
        "stream_error": stream(delta(content="a"), quoting, DONE),
        "truncated": stream(delta(content="a")),
        "bad_reply": plain(200, f"<html>{KEY}".encode()),
        None: plain(200, {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}),
    }

    async def ask_each(caller):
        return [await caller.ask(str(kind)) for kind in replies]

    def answer(request):
        return {str(k): v for k, v in replies.items()}[request.body["messages"][0]["content"]]

    monkeypatch.setenv("ARM_KEY", KEY)
    with scripted(after_probes(answer)) as server:
        run, [answers] = run_relayed(
            hosted(tmp_path, server.url(), api_key_env="ARM_KEY"), ask_each
        )
    assert [r["error"] and r["error"].partition(":")[0] for r in measured(run)] == list(replies)
    assert [answer.status for answer in answers] == [401, 400, 200, 200, 502, 200]
    assert b"context_length_exceeded" in answers[1].body
    assert b"\n\nevent: error\n: stream_error" in answers[2].body
    assert b"\n\nevent: error\n: truncated" in answers[3].body
    assert b'"object": "chat.completion"' in answers[5].body
    everything = [*(answer.body for answer in answers), *contents(run.folder).values()]
    assert KEY.encode() not in b"".join(everything)


def test_retry_after_holds_the_next_request_back(tmp_path):
    async def ask_twice(caller):
        return [(await caller.ask(text)).status for text in ("first", "second")]

    def throttling(request):
        is_first = request.body["messages"][0]["content"] == "first"
        return refusal(429, "slow down", b"retry-after-ms: 300\r\n") if is_first else GOOD

    with scripted(throttling) as server:
        run, [statuses] = run_relayed(hosted(tmp_path, server.url()), ask_twice)
    first, second = measured(run)
    assert statuses == [429, 200]
    assert second["sent_s"] - first["sent_s"] >= 0.3


def test_waiting_prompts_stay_out_of_memory_and_a_cancelled_one_is_never_sent(tmp_path):
    size, waiting, released = 1 << 20, 30, threading.Event()

    def blocked(request):
        released.wait(30)
        return GOOD

    async def crowd(caller):
        port, token = int(caller.relay.url.split(":")[2].split("/")[0]), caller.relay.token
        body = b'{"max_tokens":1,"messages":[{"role":"user","content":"%s"}]}' % (b"x" * size)
        head = f"POST / HTTP/1.1\r\nhost: relay\r\nauthorization: Bearer {token}\r\n"
        request = f"{head}content-length: {len(body)}\r\n\r\n".encode() + body
        holders = [asyncio.create_task(caller.ask()) for _ in range(2)]
        while len(server.requests) < probed + 2:
            await asyncio.sleep(0.005)
        tracemalloc.start()
        links = [await asyncio.open_connection("127.0.0.1", port) for _ in range(waiting)]
        for _, writer in links:
            writer.write(request)
        while len(caller.relay._calls) < 2 + waiting:
            await asyncio.sleep(0.005)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        for _, writer in links[1:]:
            writer.close()
        while caller.relay._open_calls > 3:
            await asyncio.sleep(0.005)
        released.set()
        await asyncio.gather(*holders, links[0][0].readuntil(DONE))
        links[0][1].close()
        return held

    probed = 2
    with scripted(after_probes(blocked)) as server:
        _, [held] = run_relayed(hosted(tmp_path, server.url(), consent=CONSENT), crowd)
    assert held < waiting * size / 10
    lengths = [len(sent.body["messages"][0]["content"]) for sent in server.requests[probed:]]
    assert lengths == [2, 2, size]


def test_what_was_sent_is_recorded_when_the_driver_fails(tmp_path):
    async def ask_then_fail(caller):
        await caller.ask()
        raise ZeroDivisionError

    with scripted() as server, pytest.raises(ZeroDivisionError):
        run_relayed(hosted(tmp_path, server.url()), ask_then_fail)
    last = (tmp_path / "run/records.jsonl").read_text().splitlines()[-1]
    assert '"request_id":"a-0-0"' in last


def test_a_stop_lets_requests_in_flight_finish_and_refuses_those_that_wait(tmp_path):
    released = threading.Event()

    async def stop_in_a_crowd(caller):
        asking = [asyncio.create_task(caller.ask()) for _ in range(3)]
        while len(server.requests) < 4:  # two are probes
            await asyncio.sleep(0.005)
        caller.stop.request("interrupted")
        [refused], _ = await asyncio.wait(asking, return_when="FIRST_COMPLETED")
        released.set()
        await asyncio.wait(asking)
        return refused.result().status

    with scripted(after_probes(lambda _: released.wait(30) and GOOD)) as server:
        run, [status] = run_relayed(
            hosted(tmp_path, server.url(), consent=CONSENT), stop_in_a_crowd
        )
    assert (status, [record["ok"] for record in measured(run)]) == (503, [True, True])


def test_a_missing_temporary_folder_stops_the_run_with_a_reason(tmp_path, monkeypatch):
    async def crowd(caller):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
        asking = [asyncio.create_task(caller.ask()) for _ in range(3)]
        await caller.stop.wait()
        released.set()
        await asyncio.wait(asking)

    released = threading.Event()
    with scripted(after_probes(lambda _: released.wait(30) and GOOD)) as server:
        run, _ = run_relayed(hosted(tmp_path, server.url(), consent=CONSENT), crowd)
    assert "cannot keep a prompt in the temporary folder" in run.summary["notes"][0]
