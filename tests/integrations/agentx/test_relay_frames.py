import gzip
import json

import pytest
from support.scripted import DONE, delta, event, usage

from abreast.integrations.agentx.relay_replies import FrameMender

CHUNK = "chat.completion.chunk"
WHOLE = event({"id": "c", "object": CHUNK, "choices": [{"delta": {"content": "ok"}}]})
BODY = b"".join(
    [
        b": keep-alive\r\n\r\n",
        delta(reasoning='na\N{LATIN SMALL LETTER I WITH DIAERESIS}ve "object": \N{SNOWMAN}'),
        WHOLE,
        b'data:{"object":"","choices":\r\ndata: []}\r\n\r\n',
        usage(prompt_tokens=9, completion_tokens=2),
        DONE.strip(),
    ]
)


def mended(pieces, **headers):
    mender = FrameMender({name.replace("_", "-"): value for name, value in headers.items()})
    return b"".join(map(mender.feed, pieces)) + mender.finish()


def test_every_frame_gets_its_object_and_nothing_else_changes():
    *frames, done, rest = mended([BODY]).split(b"\n\n")
    thought = 'na\N{LATIN SMALL LETTER I WITH DIAERESIS}ve "object": \N{SNOWMAN}'
    assert [json.loads(frame.removeprefix(b"data: ")) for frame in frames] == [
        {"object": CHUNK, "choices": [{"delta": {"reasoning": thought}, "finish_reason": None}]},
        {"object": CHUNK, "id": "c", "choices": [{"delta": {"content": "ok"}}]},
        {"object": CHUNK, "choices": []},
        {"object": CHUNK, "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}},
    ]
    assert (frames[1] + b"\n\n", done, rest) == (WHOLE, DONE.strip(), b"")


@pytest.mark.parametrize(("encoding", "body"), [("identity", BODY), ("gzip", gzip.compress(BODY))])
def test_the_frames_do_not_depend_on_where_the_bytes_are_split(encoding, body):
    splits = [[body[:at], body[at:]] for at in range(len(body))]
    splits.append([bytes([byte]) for byte in body])
    assert {mended(pieces, content_encoding=encoding) for pieces in splits} == {mended([BODY])}


@pytest.mark.parametrize(
    "fault",
    [
        event({"error": {"message": "secret"}}),
        event({"choices": [{"error": "secret"}]}),
        b"event: error\ndata: secret\n\n",
        delta("abort"),
        delta(refusal="secret"),
    ],
)
def test_nothing_follows_an_error_and_its_words_stay_behind(fault):
    assert mended([WHOLE + fault + WHOLE, DONE]) == WHOLE


@pytest.mark.parametrize("encoding", ["gzip", "br"])
def test_bytes_that_cannot_be_unpacked_give_no_frames(encoding):
    assert mended([BODY], content_encoding=encoding) == b""
