"""Tool calls are told from prose on every API, streamed or not."""

import json

import pytest
from support.scripted import DONE, delta, event

from abreast.records import ToolCall
from abreast.wire.calls import prose_and_calls
from abreast.wire.http import Arrivals, Response
from abreast.wire.readers import READERS
from abreast.wire.reading import read_reply

ARGUMENTS = '{"n":1}'


def chat_call(name=None, arguments="", **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


def typed(kind, **fields):
    return event({"type": kind, **fields})


def whole(**fields):
    return [json.dumps(fields).encode()]


def item(name, arguments):
    return {"type": "function_call", "name": name, "arguments": arguments}


def use(name, arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


SAID = delta(reasoning_content="hm"), delta(content="Su"), delta(content="re")
OUTPUT = [
    {"type": "reasoning", "content": [{"text": "hm"}]},
    {"type": "message", "content": [{"text": "Sure"}]},
    item("f", ARGUMENTS),
    item("g", ""),
]
STREAMED_ITEMS = [
    typed("response.output_text.delta", delta="Sure"),
    typed("response.output_item.added", output_index=1, item=item("f", "")),
    typed("response.function_call_arguments.delta", output_index=1, delta=ARGUMENTS),
    typed("response.output_item.done", output_index=1, item=item("f", ARGUMENTS)),
    typed("response.output_item.added", output_index=2, item=item("g", "")),
]
FUNCTIONS = [{"function": {"name": "f", "arguments": {"n": 1}}}, {"function": {"name": "g"}}]
REPLIES = {
    "chat, interleaved": [
        *SAID,
        chat_call("f", '{"n"', index=0, id="a"),
        chat_call("g", index=1, id="b"),
        chat_call(None, ":1}", index=0),
        DONE,
    ],
    "chat, one index and a repeated name": [
        *SAID,
        chat_call("f", '{"n"', index=0, id="a"),
        chat_call("f", ":1}", index=0, id="a"),
        chat_call("g", index=0, id="b"),
        DONE,
    ],
    "chat, whole": whole(choices=[{"message": {"content": "Sure", "tool_calls": FUNCTIONS}}]),
    "responses, repeated": [
        *STREAMED_ITEMS,
        typed("response.completed", response={"output": OUTPUT}),
    ],
    "responses, not repeated": [*STREAMED_ITEMS, typed("response.completed", response={})],
    "responses, whole": whole(output=OUTPUT),
    "messages, streamed": [
        typed("content_block_delta", index=0, delta={"thinking": "hm"}),
        typed("content_block_delta", index=1, delta={"text": "Sure"}),
        typed("content_block_start", index=2, content_block=use("f", {})),
        typed("content_block_delta", index=2, delta={"partial_json": ARGUMENTS}),
        typed("content_block_start", index=3, content_block=use("g", {})),
        typed("message_stop"),
    ],
    "messages, whole": whole(content=[{"text": "Sure"}, use("f", {"n": 1}), use("g", {})]),
}


@pytest.mark.parametrize("name", REPLIES)
def test_calls_are_read_apart_from_prose_and_reasoning(name):
    api, response = name.partition(",")[0], Response()
    response.status, response.pieces = 200, Arrivals((0.0, piece) for piece in REPLIES[name])
    reply = read_reply(response, READERS[api])
    assert reply.failure is None
    calls = [ToolCall("f", ARGUMENTS), ToolCall("g", "")]
    assert prose_and_calls(response, reply, api) == ("Sure", calls)
