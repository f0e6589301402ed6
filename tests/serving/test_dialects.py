"""What neither the simulator nor a script shows: the APIs side by side, and a mixed reply."""

import json

import pytest

from abreast.serving.dialects import DIALECTS, chat
from abreast.serving.neutral import Message, Part, Reply, Request, Usage

SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}
BODIES = {
    "chat": {"messages": [SYSTEM, USER], "max_completion_tokens": 20},
    "responses": {"instructions": "Be brief.", "input": [USER], "max_output_tokens": 20},
    "messages": {"system": "Be brief.", "messages": [USER], "max_tokens": 20},
}
MIXED = Reply(
    [
        Part("reasoning", ["Let me", " look."], signature="signed"),
        Part("text", ["One", " moment."]),
        Part("call", ['{"path"', ':"a"}'], "call_1", "read"),
        Part("call", ['{"all":true}'], "call_2", "list"),
    ],
    "tools",
    Usage(input=10, output=7, cached=0, written={}),
)


@pytest.mark.parametrize("api", DIALECTS)
def test_a_request_reads_alike_in_every_api(api):
    body = json.dumps(BODIES[api] | {"model": "m", "stream": True}).encode()
    request = DIALECTS[api].read(body, {"anthropic-version": "2023-06-01"})
    assert (request.model, request.stream, request.limit) == ("m", True, 20)
    assert request.messages == [Message("system", "Be brief."), Message("user", "Hello")]


@pytest.mark.parametrize("api", DIALECTS)
def test_each_piece_has_one_event_that_is_flagged_for_pacing(api):
    flagged = [e.data for e in DIALECTS[api].events(Request("m", True), MIXED) if e.is_piece]
    pieces = [json.dumps(piece).encode() for part in MIXED.parts for piece in part.pieces]
    assert all(piece in data for piece, data in zip(pieces, flagged, strict=True))


def test_chat_numbers_calls_from_zero_whatever_precedes_them():
    *events, _ = chat.events(Request("m", True), MIXED)
    deltas = [json.loads(e.data.removeprefix(b"data: "))["choices"][0]["delta"] for e in events]
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    assert [call["index"] for call in calls] == [0, 0, 0, 1, 1]
