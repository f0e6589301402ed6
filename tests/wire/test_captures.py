"""What llama-server, LiteLLM and Switchyard really sent."""

import pytest
from wire.feeding import parse_however_split

ANSWERS = {
    "llama-server.chat.plain": ("smollm2-360m", 24),
    "llama-server.chat.stream": ("smollm2-360m", 36),
    "litellm.chat.plain": ("openai/smollm2-360m", 36),
    "litellm.chat.stream": ("openai/smollm2-360m", 36),
    "switchyard.chat.plain": ("smollm2-360m", 36),
    "switchyard.chat.stream": ("smollm2-360m", 36),
    "switchyard.chat.routed-stream": ("smollm2-360m", 36),
}
OVERFLOWS = [
    f"{server}.chat.{case}"
    for server in ("llama-server", "litellm", "switchyard")
    for case in ("overflow", "overflow-stream")
]


def capture(shared, name):
    return (shared / f"stack/wire/{name}.response.http").read_bytes()


def test_no_chat_capture_is_left_out(shared):
    files = (shared / "stack/wire").glob("*.chat.*.response.http")
    assert {file.name.removesuffix(".response.http") for file in files} == {*ANSWERS, *OVERFLOWS}


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_parses_the_same_split_at_any_byte(shared, name):
    reply = parse_however_split(capture(shared, name))
    assert (reply.failure, reply.finish_reason) == (None, "stop")
    assert "".join(reply.text) == "The capital of France is Paris."
    assert (reply.input_tokens, reply.output_tokens) == (37, 8)
    assert (reply.served_model, reply.cached_tokens) == ANSWERS[name]
    assert reply.response_id.startswith("chatcmpl-")
    assert (reply.gateway_request_id is not None) == name.startswith("litellm")
    streamed = name.endswith("stream")
    assert reply.notes == (set() if streamed else {"not_streamed"})
    assert len(reply.token_times) == (7 if streamed else 1)


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_parses_the_same_split_at_any_byte(shared, name):
    reply = parse_however_split(capture(shared, name))
    kind, words = reply.failure
    assert (kind, reply.notes, reply.input_tokens) == ("http_400", {"context_overflow"}, None)
    assert "request (4230 tokens) exceeds the available context size (4096 tokens)" in words
