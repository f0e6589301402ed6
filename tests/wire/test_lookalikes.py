"""The fast path for runs of token events against the full parser."""

import itertools
import json
import random
from unittest import mock

import pytest

from abreast.wire import reading
from abreast.wire.http import Arrivals, Response
from abreast.wire.readers import READERS

# Each event's JSON, with its text at TEXT. N counts up, and ID changes now and then.
SHAPES = {
    "chat": [
        '{"id":"ID","created":N,"model":"m","choices":[{"delta":{"content":"TEXT"}}]}',
        '{"id": "ID", "choices": [{"delta": {"content": "", "reasoning_content": "TEXT"}}]}',
        '{"choices":[{"delta":{"content":"TEXT"},"finish_reason":null}],"obfuscation":"xN"}',
        '{"choices":[{"delta":{"tool_calls":[{"id":"ID","function":{"arguments":"TEXT"}}]}}]}',
        '{"choices":[{"delta":{"reasoning":"TEXT","reasoning_content":"TEXT"}}]}',
        '{"choices":[{"delta":{"content":"TEXT"}}],"usage":{"completion_tokens":N}}',
        '{"choices":[{"delta":{"content":"TEXT"}}],"usage":{"created":N}}',
        '{"model":"ID","service_tier":"ID","choices":[{"delta":{"content":"TEXT"}}]}',
        '{"text":"TEXT","choices":[{"delta":{"refusal":"no"}}]}',
        '{"choices":[{"delta":{"content":"TEXT"},"finish_reason":"ID"}]}',
        '{"error":{"id":"ID"},"choices":[{"delta":{"content":"TEXT"}}]}',
    ],
    "responses": [
        '{"type":"response.output_text.delta","sequence_number":N,"item_id":"ID","delta":"TEXT"}',
        '{"type":"response.reasoning_text.delta","delta":"TEXT","obfuscation":"ID"}',
        '{"type":"response.reasoning_summary_text.delta","delta":"TEXT"}',
        '{"type":"response.output_text.done","text":"TEXT"}',
        '{"type":"response.completed","response":{"output":[{"content":[{"text":"TEXT"}]}]}}',
    ],
    "messages": [
        '{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"TEXT"}}',
        '{"type":"content_block_delta","delta":{"thinking":"TEXT"}}',
        '{"type":"content_block_delta","delta":{"partial_json":"TEXT"}}',
        '{"type":"content_block_start","content_block":{"input":{"created":N,"text":"TEXT"}}}',
        '{"type":"content_block_start","content_block":{"name":"marked","id":"ID"}}',
    ],
}
WORDS = [b" the", b"a", "é漢🙂".encode(), rb"\n", rb"\"x\\", rb"\ud83d\ude42", b"marked"]
ODDITIES = [b"", b"\xe6\xbc", rb"\ud83d", rb"\x", b"\t", b"\r", b'"', b'","id":"z', b"x" * 3000]
FRAMES = [b"data: %s\n\n", b"data:%s\r\n\r\n", b"event: e\ndata: %s\n\n: ping\n\n", b"data: %s\n"]


def events(rng, api):
    numbers, name = itertools.count(), rng.choice(["a", ""])
    for _ in range(4):
        shape, frame = rng.choice(SHAPES[api]), rng.choices(FRAMES, [6, 2, 2, 1])[0]
        for _ in range(rng.randrange(12)):
            name = rng.choice(["", "b", "error"]) if rng.random() < 0.1 else name
            data = shape.replace("ID", name).replace("N", str(next(numbers))).encode()
            text = rng.choice(ODDITIES if rng.random() < 0.1 else WORDS)
            yield frame % data.replace(b"TEXT", text)


def split_anyhow(rng, whole_events):
    """Most pieces stay whole events, or there would be no runs."""
    body, mishaps = b"".join(whole_events), rng.choice([0, 0.1, 0.5])
    ends = [end for end in itertools.accumulate(map(len, whole_events)) if rng.random() > mishaps]
    ends += [rng.randrange(len(body)) for _ in whole_events if rng.random() < mishaps]
    return [body[start:end] for start, end in itertools.pairwise([0, *sorted(ends), None])]


def response_of(pieces):
    return Response(status=200, pieces=Arrivals(enumerate(pieces)))


@pytest.mark.parametrize("api", READERS)
def test_the_fast_path_changes_nothing_however_the_bytes_are_split(api):
    rng, skipped = random.Random(api), []
    read_lookalikes = reading.read_lookalikes

    def counting(*arguments):
        skipped.append(read_lookalikes(*arguments))
        return skipped[-1]

    for _ in range(300):
        response = response_of(split_anyhow(rng, list(events(rng, api))))
        with mock.patch.object(reading, "read_lookalikes", counting):
            fast = reading.read_reply(response, READERS[api])
        with mock.patch.object(reading, "read_lookalikes", lambda *_: 0):
            assert fast == reading.read_reply(response, READERS[api])
    assert sum(skipped) > 300


@pytest.mark.parametrize("api", READERS)
def test_a_long_stream_is_decoded_only_a_few_times(api):
    texts = [f'word "{number}"\n' for number in range(2000)]
    datas = [
        SHAPES[api][0].replace("N", str(number)).replace('"TEXT"', json.dumps(text))
        for number, text in enumerate(texts)
    ]
    response = response_of(f"data: {data}\n\n".encode() for data in datas)
    with mock.patch.object(reading, "read_event", wraps=reading.read_event) as read_event:
        reply = reading.read_reply(response, READERS[api])
    assert (reply.text, reply.token_times) == (texts, list(range(2000)))
    assert read_event.call_count < 10
