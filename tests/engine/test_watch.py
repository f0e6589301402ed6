"""Counting a stream's tokens as it arrives."""

import asyncio

import pytest
from support.scripted import delta

from abreast.engine.watch import Allowance, StreamWatch
from abreast.serving import neutral
from abreast.serving.dialects import DIALECTS
from abreast.wire.http import Response
from abreast.wire.readers import READERS

LIMIT = 100


def watched(body, api="chat", *, piece_bytes=10**6, tokens_per_byte=0.25):
    """Return the tokens that a watch counts, and the most that it asked for, if any."""

    async def feed():
        response, asked = Response(), []

        async def extend(tokens):
            asked.append(tokens)
            return True

        watch = StreamWatch(
            response, READERS[api], LIMIT, Allowance(LIMIT, tokens_per_byte), extend
        )
        for start in range(0, len(body), piece_bytes):
            response.pieces.add(0.0, body[start : start + piece_bytes])
            response.on_arrival()
            await asyncio.sleep(0)
        return watch.finish().tokens, max(asked, default=0)

    return asyncio.run(feed())


@pytest.mark.parametrize("api", DIALECTS)
@pytest.mark.parametrize("kind", ["text", "reasoning", "call"])
@pytest.mark.parametrize("tokens", [LIMIT, LIMIT + 20])
def test_each_token_counts_once_wherever_the_bytes_are_split(api, kind, tokens):
    part = neutral.Part(kind, ['a"'] * tokens, "id", "tool", "signature")
    reply = neutral.Reply([part], "end", neutral.Usage(1, tokens, 0, {}))
    events = DIALECTS[api].events(neutral.Request("m", stream=True), reply)
    body = b"".join(event.data for event in events)
    for counted, asked in (watched(body, api), watched(body, api, piece_bytes=61)):
        assert (counted, asked > 0) == (tokens, tokens > LIMIT)


@pytest.mark.parametrize(
    "body",
    [
        delta(content=" information") * LIMIT,
        delta(reasoning="a", reasoning_details=[{"text": "a"}]) * LIMIT,
        b'data: {"choices":[{"delta":{"content":"\\u4e2d\\u6587"}}]}\n\n' * LIMIT,
        delta(content=" seven" * 10) * (LIMIT // 10),
    ],
    ids=["long tokens", "repeated text", "escapes", "large chunks"],
)
def test_a_reply_that_keeps_its_limit_asks_for_nothing(body):
    per_byte = 1 / 12 if b"information" in body else 0.5
    assert watched(body, tokens_per_byte=per_byte) == (LIMIT, 0)


def test_a_large_chunk_without_spaces_counts_by_its_bytes():
    counted, asked = watched(delta(content="x" * 4000))
    assert counted == 1000 < asked


def test_a_fast_stream_asks_for_two_more_reads_than_have_come():
    event = delta(content=" tok")
    counted, asked = watched(event * 600, piece_bytes=len(event) * 300)
    assert counted == 600
    assert 1200 <= asked < 1300
