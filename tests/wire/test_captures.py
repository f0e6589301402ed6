"""What llama-server, LiteLLM and Switchyard really sent."""

import pytest
from wire.feeding import parse_however_split

from abreast.wire.readers import READERS

pytestmark = pytest.mark.real_data

SERVERS = ("llama-server", "litellm", "switchyard")
ANSWERS = [
    *(
        f"{server}.{api}.{case}"
        for server in SERVERS
        for api in READERS
        for case in ("plain", "stream")
    ),
    "switchyard.chat.routed-stream",
]
OVERFLOWS = [
    *(f"{server}.{api}.overflow" for server in SERVERS for api in READERS),
    *(f"{server}.chat.overflow-stream" for server in SERVERS),
]
MONITORING = ["llama-server.metrics", "switchyard.metrics", "switchyard.stats"]

# Both also feed each capture one byte at a time. Cutting it in two at every byte takes longer.
each_step = pytest.mark.parametrize("step", [23, pytest.param(1, marks=pytest.mark.long)])


def parsed(shared, name, step):
    raw = (shared / f"stack/wire/{name}.response.http").read_bytes()
    return parse_however_split(
        raw, READERS[name.split(".")[1]], step=step, streamed=name.endswith("stream")
    )


def test_no_capture_is_left_out(shared):
    files = (shared / "stack/wire").glob("*.response.http")
    names = {file.name.removesuffix(".response.http") for file in files}
    assert names == {*ANSWERS, *OVERFLOWS, *MONITORING}


@each_step
@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_parses_the_same_split_at_any_byte(shared, name, step):
    reply, is_litellm = parsed(shared, name, step), name.startswith("litellm")
    assert (reply.failure, reply.finish_reason, reply.notes) == (None, "stop", set())
    assert "".join(reply.text) == "The capital of France is Paris."
    assert (reply.input_tokens, reply.output_tokens) == (37, 8)
    assert reply.cached_tokens == (24 if name == "llama-server.chat.plain" else 36)
    assert reply.served_model == ("openai/" * is_litellm + "smollm2-360m")
    assert reply.response_id.startswith(("chatcmpl-", "resp_", "msg_"))
    assert (reply.gateway_request_id is not None) == is_litellm
    assert len(reply.token_times) == (7 if name.endswith("stream") else 1)


@each_step
@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_parses_the_same_split_at_any_byte(shared, name, step):
    reply = parsed(shared, name, step)
    kind, words = reply.failure
    assert (kind, reply.notes, reply.input_tokens) == ("http_400", {"context_overflow"}, None)
    assert "request (4230 tokens) exceeds the available context size (4096 tokens)" in words
