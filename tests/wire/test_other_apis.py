"""Replies of the Responses and Messages APIs that no capture shows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripted import DONE, chunk, event, plain, stream
from wire.feeding import responses_to

from abreast.wire.readers import messages, responses
from abreast.wire.reading import has_ended, read_reply
from abreast.wire.timing import tpot_s


def read(api, *events, **options):
    """Event `n` arrives at second `n + 2`."""
    frames = [each if isinstance(each, bytes) else event(each) for each in events]
    [response] = responses_to([[stream(end=False), *map(chunk, frames), chunk(b"")]])
    return read_reply(response, api, **options)


def read_whole(api, body):
    return read_reply(*responses_to([[plain(200, body)]]), api, streamed=False)


def counts(reply):
    cache = reply.cached_tokens, reply.cache_write_tokens, reply.long_cache_write_tokens
    return reply.input_tokens, *cache, reply.output_tokens, reply.reasoning_tokens


def delta(channel, text="hi"):
    return {"type": f"response.{channel}.delta", "delta": text}


def ending(status="completed", **fields):
    return {"type": f"response.{status}", "response": {"status": status, "output": []} | fields}


def start(**usage):
    return {"type": "message_start", "message": {"id": "m1", "model": "m", "usage": usage}}


def block(**fields):
    return {"type": "content_block_delta", "delta": fields}


def stop(reason="end_turn", **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


TEXT, STOP = block(type="text_delta", text="hi"), {"type": "message_stop"}


def test_responses_usage_holds_its_cache_counts_and_comes_from_the_ending_alone():
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    details["cache_write_tokens_details"] = {"ttl_12h_tokens": 10, "ttl_30m_tokens": 20}
    usage = {"input_tokens": 100, "input_tokens_details": details, "output_tokens": 9}
    usage["output_tokens_details"] = {"reasoning_tokens": 4}
    early = {"service_tier": "auto", "usage": {"input_tokens": 5, "output_tokens": 0}}
    opening = {"type": "response.created", "response": early}, delta("output_text")
    reply = read(responses, *opening, ending(usage=usage, service_tier="flex"))
    assert (counts(reply), reply.service_tier) == ((100, 60, 30, 10, 9, 4), "flex")
    assert reply.notes == {"hidden_reasoning"}
    for unknown in (None, {"input_tokens": 0, "output_tokens": 0}):
        assert counts(read(responses, *opening, ending(usage=unknown))) == (None,) * 6


def test_a_reasoning_summary_starts_the_clock_but_is_no_part_of_tpot():
    usage = {"input_tokens": 1, "output_tokens": 103}
    usage["output_tokens_details"] = {"reasoning_tokens": 100}
    events = [delta("reasoning_summary_text")] * 5 + [delta("output_text")] * 3
    reply = read(responses, delta("output_text", ""), *events, ending(usage=usage))
    assert (reply.token_times[0], reply.first_answer, tpot_s(reply)) == (3, 8, 1)


def test_text_that_comes_only_with_the_ending_is_read_there():
    item = {"type": "message", "content": [{"type": "output_text", "text": "late"}]}
    assert read(responses, ending(output=[item])).text == ["late"]
    assert read(responses, delta("output_text"), ending(output=[item])).text == ["hi"]


def test_a_tool_call_begins_with_its_name_and_reads_alike_streamed_or_whole():
    call = {"type": "function_call", "name": "f", "arguments": '{"a":1}'}
    added = {"type": "response.output_item.added", "item": call | {"arguments": ""}}
    use = {"type": "tool_use", "name": "f", "input": {"a": 1}}
    begun = {"type": "content_block_start", "content_block": use | {"input": {}}}
    replies = [
        read(responses, added, delta("function_call_arguments", '{"a":1}'), ending(output=[call])),
        read(messages, begun, block(partial_json='{"a":1}'), stop("tool_use"), STOP),
        read_whole(responses, {"status": "completed", "output": [call]}),
        read_whole(messages, {"content": [use], "stop_reason": "tool_use"}),
    ]
    assert {("".join(r.text), r.finish_reason) for r in replies} == {('f{"a":1}', "tool_calls")}
    assert [reply.token_times[0] for reply in replies[:2]] == [2, 2]


def test_messages_input_gains_its_cache_counts_and_deltas_overwrite():
    by_lifetime = {"ephemeral_1h_input_tokens": 10, "ephemeral_5m_input_tokens": 20}
    cache = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
    opening = start(input_tokens=7, **cache, cache_creation=by_lifetime, service_tier="priority")
    last = {"input_tokens": 10, "cache_read_input_tokens": None, "output_tokens": 9}
    last["output_tokens_details"] = {"thinking_tokens": 4}
    quiet = {"type": "ping"}, block(type="signature_delta", signature="x")
    middle = block(type="thinking_delta", thinking="hm"), TEXT, stop(None, output_tokens=5)
    reply = read(messages, opening, *quiet, *middle, stop("max_tokens", **last), STOP)
    assert (counts(reply), reply.service_tier) == ((100, 60, 30, 10, 9, 4), "priority")
    assert (reply.token_times, reply.first_answer, reply.finish_reason) == ([5, 6], 6, "length")


def test_the_placeholders_that_open_a_message_are_never_taken_for_counts():
    lost = read(messages, start(input_tokens=9, output_tokens=1), TEXT, stop(), STOP)
    assert (lost.input_tokens, lost.output_tokens) == (9, None)
    zeros = {"input_tokens": 0, "output_tokens": 0, "cache_read_input_tokens": 0}
    assert counts(read(messages, start(**zeros), TEXT, stop(**zeros), STOP)) == (None,) * 6


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (responses, [{"type": "error", "message": "busy", "code": "x"}, ending()]),
        (responses, [ending("failed", error={"code": "x", "message": "busy"}), DONE]),
        (responses, [ending(error={"message": "busy"})]),
        (responses, [{"error": {"message": "busy"}}, DONE]),
        (messages, [b'event: error\ndata: {"error":{"message":"busy"}}\n\n', stop(), STOP]),
        (messages, [{"type": "error", "error": {"type": "x", "message": "busy"}}, STOP]),
    ],
)
def test_an_error_inside_a_200_stays_one_whatever_follows(api, events):
    assert read(api, TEXT, delta("output_text"), *events).failure == ("stream_error", "busy")


@pytest.mark.parametrize("api", [responses, messages])
def test_done_is_no_ending_and_another_apis_reply_is_no_answer(api):
    assert read(api, TEXT, delta("output_text"), DONE).failure[0] == "truncated"
    assert read_whole(api, {"choices": [{"message": {"content": "hi"}}]}).failure[0] == "bad_reply"
    assert read_whole(api, {"error": {"message": "busy"}}).failure == ("stream_error", "busy")


def test_an_overflow_is_known_inside_a_stream():
    words = "Your input exceeds the context window of this model."
    assert read(responses, ending("failed", error={"message": words})).notes == {"context_overflow"}


@pytest.mark.parametrize(("api", "last"), [(responses, ending()), (messages, STOP)])
def test_only_a_whole_last_event_ends_a_response_that_is_held_open(api, last):
    quoting = event(delta("output_text", event(last).decode()))
    bodies = (quoting, event(last)[:-3], event(last))
    held = responses_to([[stream(body, end=False)] for body in bodies])
    assert [has_ended(response, api) for response in held] == [False, False, True]


_WORDS = st.sampled_from(
    [
        "type",
        "delta",
        "response",
        "message",
        "usage",
        "output",
        "content",
        "status",
        "item",
        "text",
        "error",
        "input_tokens",
        "content_block",
        "message_start",
        "message_delta",
        "content_block_start",
        "content_block_delta",
        "response.completed",
        "response.output_item.added",
        "response.output_text.delta",
    ]
)
_VALUES = st.recursive(
    st.none() | st.integers(-1, 3) | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=30)
@given(kind=_WORDS | _VALUES, fields=st.dictionaries(_WORDS, _VALUES, max_size=4))
def test_no_shape_of_event_breaks_a_parser(kind, fields):
    for api in (responses, messages):
        for reply in (read(api, fields | {"type": kind}), read_whole(api, fields)):
            assert reply.failure or reply.closed or reply.finish_reason
