"""How the bytes of a reply become tokens, times, usage and a verdict."""

import gzip
import json
import zlib
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import (
    DONE,
    EVENTS,
    GOOD,
    STREAM_HEAD,
    chunk,
    delta,
    event,
    plain,
    refusal,
    stream,
    usage,
)
from wire.feeding import parse, parse_however_split, responses_to

from abreast.engine.outcome import Planned, record_of
from abreast.records import RoundKey
from abreast.wire.reading import has_ended, read_reply, retry_after_s
from abreast.wire.reply import Reply
from abreast.wire.timing import tpot_s

HI, STOP, BODY = delta(content="hi"), delta("stop"), b"".join(EVENTS)
GZIP = b"content-encoding: gzip\r\n"
HTML = b"<html><link href='data:image/png'>\n<p>Welcome</p></html>"


def record(*events):
    """Return the record of a stream whose head arrives at 1 s and each event a second later."""
    [response] = responses_to([[stream(end=False), *map(chunk, events), chunk(b"")]])
    planned = Planned(RoundKey("m", 1, 0), "measure", "s", "s", 0, 0, 0.0, 0.0, 9, 9)
    return record_of(planned, "arm", response, read_reply(response))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_every_way_to_frame_events_is_read(newline):
    lines = [
        b'\xef\xbb\xbfdata:{"choices":[{"delta":{"content":"\xc3\xa9\xe2\x80\xa8"}}]}',
        b"",
        b": a comment",
        b"event: ping",
        b"data: not JSON",
        b"",
        b"id: 7",
        b'data: {"choices":',
        b": a comment inside an event",
        b'data: [{"delta":{"content":"\xf0\x9f\x99\x82"},"finish_reason":"stop"}]}',
        b"",
        b"data: [DONE]",
    ]
    reply = parse_however_split(stream(newline.join(lines)))
    assert (reply.failure, reply.notes, reply.text) == (None, set(), ["é\u2028", "🙂"])


@pytest.mark.parametrize(
    ("fields", "is_answer"),
    [
        ({"content": "a"}, True),
        ({"content": [{"type": "text", "text": "a"}]}, True),
        ({"refusal": "no"}, True),
        ({"tool_calls": [{"function": {"name": "ls"}}]}, True),
        ({"tool_calls": [{"function": {"arguments": "{"}}]}, True),
        ({"reasoning": "a"}, False),
        ({"reasoning_content": "a", "content": None}, False),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "a"}]}, False),
    ],
)
def test_the_first_token_may_come_on_any_channel(fields, is_answer):
    got = record(delta(role="assistant", content=""), delta(**fields), HI, STOP, DONE)
    assert (got.first_byte_ms, got.ttft_ms) == (1000, 3000)
    assert got.first_answer_ms == (3000 if is_answer else 4000)


def test_role_padding_usage_and_empty_deltas_are_not_tokens():
    padding = event({"choices": [{"delta": {}}], "obfuscation": "xyz"})
    empty = delta(content=None, tool_calls=[], reasoning="")
    got = record(padding, empty, HI, HI, empty, HI, STOP, usage(completion_tokens=7), DONE)
    assert (got.ttft_ms, got.e2e_ms, got.total_ms) == (4000, 7000, 11000)
    assert (got.chunks, got.output_tokens, got.tpot_ms) == (3, 7, 500)
    assert got.longest_stall_ms == 2000


def test_tpot_is_undefined_for_one_token_one_burst_or_no_usage():
    assert record(HI, STOP, usage(completion_tokens=1), DONE).tpot_ms is None
    assert record(HI + HI + HI, STOP, usage(completion_tokens=3), DONE).tpot_ms is None
    uncounted = record(HI, HI, STOP, DONE)
    assert (uncounted.ok, uncounted.output_tokens, uncounted.tpot_ms) == (True, None, None)


def test_a_held_body_that_takes_several_reads_is_still_one_burst():
    times = [0.0] * 50 + [0.002] * 50
    assert tpot_s(Reply(token_times=times, output_tokens=100)) is None


@pytest.mark.parametrize(
    ("raw", "notes"),
    [
        (GOOD, set()),
        (stream(HI, STOP), {"no_done"}),
        (stream(HI, STOP, end=False), {"no_done"}),
        (stream(HI, DONE), {"no_finish_reason"}),
        (stream(STOP, DONE), {"no_tokens"}),
        (stream(HI, b"data: {oops\n\n", STOP, DONE), {"unreadable_event"}),
        (STREAM_HEAD + b"\r\n" + BODY, set()),
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, set()),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n" + GZIP + b"\r\n" + GOOD, set()),
        (GOOD + refusal(408, "idle for too long"), set()),
    ],
    ids=range(10),
)
def test_a_proper_ending_is_a_success(raw, notes):
    reply = parse_however_split(raw)
    assert (reply.failure, reply.notes) == (None, notes)


@pytest.mark.parametrize(
    ("raw", "kind", "words"),
    [
        (stream(HI), "truncated", "without a finish reason"),
        (stream(HI, end=False), "truncated", "in the middle"),
        (stream(b": thinking\n\n"), "truncated", "without a finish reason"),
        (STREAM_HEAD + b"\r\n" + HI, "truncated", "without a finish reason"),
        (stream(HI, event({"error": {"message": "boom"}}), STOP, DONE), "stream_error", "boom"),
        (stream(HI, STOP, DONE, event({"error": "boom"})), "stream_error", "boom"),
        (stream(HI, b"event: error\ndata: boom\n\n", DONE), "stream_error", "boom"),
        (stream(event({"object": "error", "message": "boom"}), DONE), "stream_error", "boom"),
        (stream(HI, delta("error"), DONE), "stream_error", "finish reason"),
        (plain(200, {"error": {"message": "boom"}}), "stream_error", "boom"),
        (plain(200, {"status": "up"}), "bad_reply", '"status": "up"'),
        (plain(200, HTML), "bad_reply", "Welcome"),
        (plain(200, b""), "bad_reply", "empty"),
        (plain(404, {"detail": "Not Found"}), "http_404", "Not Found"),
        (plain(502, HTML), "http_502", "Welcome"),
        (plain(500, BODY), "http_500", "hi"),
        (plain(200, BODY, GZIP), "bad_encoding", "cannot be unpacked"),
        (plain(200, BODY, b"content-encoding: br\r\n"), "bad_encoding", "br"),
        (b"SSH-2.0-OpenSSH\r\n", "bad_http", "not HTTP"),
        (b"", "connection", "without an answer"),
    ],
    ids=range(20),
)
def test_anything_else_fails_with_its_kind_and_words(raw, kind, words):
    failure = parse_however_split(raw).failure
    assert failure[0] == kind
    assert words in failure[1]


def test_a_failed_request_has_no_latency_or_tpot():
    got = record(HI, HI, usage(completion_tokens=2), event({"error": "boom"}), DONE)
    assert (got.ok, got.error, got.e2e_ms, got.tpot_ms) == (False, "stream_error: boom", None, None)
    assert got.output_tokens == 2


def test_an_overflow_is_told_from_a_rate_limit_that_mentions_the_context():
    words = "This model's maximum context length is 8192 tokens"
    assert parse(refusal(400, words)).notes == {"context_overflow"}
    assert parse(stream(event({"error": words}))).notes == {"context_overflow"}
    assert parse(refusal(429, words)).notes == set()


def test_absent_usage_is_unknown_and_zero_is_zero():
    absent = record(HI, usage(prompt_tokens=5, completion_tokens=-1), DONE)
    assert (absent.input_tokens, absent.output_tokens, absent.cached_tokens) == (5, None, None)
    zero = record(HI, usage(prompt_tokens_details={"cached_tokens": 0}), DONE)
    assert (zero.cached_tokens, zero.cache_write_tokens) == (0, None)


def test_repeated_usage_replaces_and_never_adds():
    first = {"prompt_tokens": 9, "completion_tokens": 1, "vendor": "x"}
    last = {"prompt_tokens": None, "completion_tokens": 2, "cost": 0.000123}
    events = [event({"choices": [{"delta": {"content": "a"}}], "usage": u}) for u in (first, last)]
    got = record(*events, DONE)
    assert (got.chunks, got.input_tokens, got.output_tokens) == (2, 9, 2)
    assert got.claimed_cost_usd == Decimal("0.000123")
    assert got.raw_usage == first | last | {"prompt_tokens": 9}


def test_gzip_may_be_split_anywhere_and_have_several_members():
    packed = gzip.compress(BODY[:40]) + gzip.compress(BODY[40:])
    reply = parse_however_split(stream(packed, headers=GZIP))
    assert (reply.failure, reply.text, reply.input_tokens) == (None, ["hi"], 9)


def test_a_gzipped_token_is_timed_when_it_can_be_read():
    packer = zlib.compressobj(wbits=31)
    pieces = [packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in (HI, HI, DONE)]
    reply = parse(stream(headers=GZIP, end=False), *map(chunk, pieces))
    assert (reply.failure, reply.token_times) == (None, [2, 3])


def test_an_event_of_a_megabyte_is_ordinary():
    raw = stream(delta(content="x" * 2**20), STOP, DONE)
    reply = parse(*(raw[at : at + 1400] for at in range(0, len(raw), 1400)))
    assert (reply.failure, reply.text) == (None, ["x" * 2**20])


def test_past_a_size_limit_the_reply_is_refused():
    mebibyte = b"x" * 2**20
    comments = [chunk(b":" + mebibyte + b"\n\n")] * 64
    bomb = gzip.compress(mebibyte) * 4096
    failures = [
        parse(stream(b"data: " + mebibyte * 16, b"\n\n", STOP, DONE)).failure,
        parse(stream(HI, STOP, end=False), *comments).failure,
        parse(stream(bomb[: len(bomb) // 32], bomb, headers=GZIP)).failure,
    ]
    assert failures == [
        ("too_large", "an event is over the limit of 16 MiB"),
        ("too_large", "the reply is over the limit of 64 MiB"),
        ("too_large", "the reply unpacks to over 64 MiB"),
    ]


@pytest.mark.parametrize(("depth", "read"), [(62, True), (63, False), (900, False), (10**5, False)])
def test_an_event_may_nest_64_deep(depth, read):
    deep = b'data: {"usage": {"prompt_tokens": 1, "x": %s}}\n\n' % (b"[" * depth + b"]" * depth)
    got = record(HI, deep, STOP, DONE)
    assert (got.input_tokens, got.notes) == ((1, ()) if read else (None, ("unreadable_event",)))


def test_broken_characters_and_numbers_still_give_a_record_that_can_be_written():
    got = record(
        b'data: {"id": "\\ud83d", "choices": [{"delta": {"content": "\xf0\x9f"}}]}\n\n',
        b'data: {"usage": {"prompt_tokens": NaN, "\\udc00": 1e999, "cost": "1e-99999"}}\n\n',
        DONE,
    )
    written = json.loads(msgspec.json.encode(got))
    assert (written["ok"], written["chunks"], written["response_id"]) == (True, 1, "?")
    assert (written["input_tokens"], written["claimed_cost_usd"]) == (None, None)


def shaped(**fields):
    """Objects with the API's keys, where any value may also be of a wrong kind."""
    wrong = st.sampled_from([None, True, -1, 0.5, 10**30, float("inf"), "", "x", [], [1], {"a": 1}])
    optional = {key: value | wrong for key, value in fields.items()}
    return st.fixed_dictionaries({}, optional=optional) | wrong


TEXT, COUNT = st.just("a"), st.just(3)
PARTS = st.lists(shaped(text=TEXT, function=shaped(name=TEXT, arguments=TEXT)), max_size=2)
ERROR = shaped(message=TEXT | shaped(detail=TEXT), error=TEXT)
DELTA = shaped(content=PARTS, tool_calls=PARTS, reasoning_details=PARTS, reasoning=TEXT)
CHUNK = shaped(
    id=TEXT,
    error=ERROR,
    choices=st.lists(shaped(delta=DELTA, finish_reason=TEXT, error=ERROR), max_size=2),
    usage=shaped(
        completion_tokens=COUNT,
        cost=COUNT,
        prompt_tokens_details=shaped(cached_tokens=COUNT),
        completion_tokens_details=shaped(reasoning_tokens=COUNT),
    ),
)


@given(st.lists(CHUNK, min_size=1, max_size=4))
def test_odd_shapes_give_a_valid_record(chunks):
    got = record(*map(event, chunks), DONE)
    assert msgspec.json.decode(msgspec.json.encode(got), type=type(got)).ok == (got.error is None)
    assert parse(plain(500, chunks[0])).failure[0] == "http_500"
    assert tpot_s(parse(plain(200, chunks[0]))) is None


def test_only_the_closing_event_ends_an_open_stream():
    looks_like_it = delta(content="data: [DONE]")
    raws = [
        stream(HI, DONE[:9], DONE[9:], b": ping\n\n", end=False),
        stream(gzip.compress(BODY), headers=GZIP, end=False),
        stream(looks_like_it[: looks_like_it.index(b"]") + 1], end=False),
    ]
    assert [*map(has_ended, responses_to([raw] for raw in raws))] == [True, True, False]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1.5"}, 1.5),
        ({"retry-after": "Thu, 01 Jan 2026 00:00:30 GMT"}, 30),
        ({"retry-after": "-4"}, 0),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_as_the_sdks_read_it(headers, seconds):
    assert retry_after_s(headers, datetime(2026, 1, 1, tzinfo=UTC)) == seconds


def timed(text, prompt_ms, predicted_ms):
    timings = {"prompt_ms": prompt_ms, "predicted_ms": predicted_ms}
    return event({"choices": [{"delta": {"content": text}}], "timings": timings})


def upstream_times(*events):
    found = record(*events, STOP, DONE)
    return found.upstream_ttft_ms, found.upstream_e2e_ms


def test_the_servers_own_time_is_that_of_the_events_with_the_first_and_last_token():
    # Half a character and the end-of-text token take time too, and have no text.
    events = [timed("", 900, 0), timed("é", 900, 30), timed("b", 900, 60), timed("", 900, 90)]
    assert upstream_times(*events) == (930, 960)


def test_timings_that_come_with_no_token_are_not_taken_for_a_tokens():
    closing = event({"choices": [], "timings": {"prompt_ms": 900, "predicted_ms": 90}})
    assert upstream_times(HI, HI, closing) == (None, None)
    assert upstream_times(timed("a", 900, 0), HI) == (900, None)
    assert upstream_times(HI, timed("b", 900, 30)) == (None, 930)


@pytest.mark.parametrize("claim", [-1, "900", True, None, [900], 1e300, 60_000])
def test_an_impossible_time_of_the_servers_is_unknown(claim):
    assert upstream_times(timed("a", claim, 0)) == (None, None)
