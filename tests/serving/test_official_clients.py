"""The vendors' own clients read the simulator and the scripted upstream, as gateways' code does.

The clients are imported late, and only in this file: each worker that imports them pays seconds.
"""

import asyncio
import json
import uuid

import pytest
from support.simulated import running_simulator

from abreast.conformance.upstream import listening

SAID = "This reply is simulated. " * 4
TOOL = {"name": "read", "description": "Read a file.", "parameters": {"type": "object"}}
STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(scope="module")
def base_url():
    with running_simulator(gateway_delay_ms=0) as url:
        yield url


@pytest.fixture(scope="module")
def gpt(base_url):
    import openai

    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{base_url}/v1", http_client=http, **STRICT) as client:
        yield client


@pytest.fixture(scope="module")
def claude(base_url):
    import anthropic

    http = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(base_url=base_url, http_client=http, **STRICT) as client:
        yield client


def words(count):
    return " ".join([uuid.uuid4().hex] * count)


def block(text, ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": text} | marker


def buckets(client, blocks, **fields):
    messages = [{"role": "user", "content": blocks}]
    u = client.messages.create(model="sim-small", max_tokens=1, messages=messages, **fields).usage
    written = u.cache_creation.ephemeral_5m_input_tokens, u.cache_creation.ephemeral_1h_input_tokens
    assert sum(written) == u.cache_creation_input_tokens
    return u.input_tokens, u.cache_read_input_tokens, *written


def test_openai_reads_chat_completions_whole_and_streamed(gpt):
    import openai

    call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": words(97)},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
    ]
    request = {"model": "sim-small", "messages": messages, "max_completion_tokens": 16}
    whole = gpt.chat.completions.create(**request)
    with gpt.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for reply, cached in ((whole, 0), (streamed, 96)):
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
            SAID,
            "length",
        )
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (109, 16)
        assert reply.usage.prompt_tokens_details.cached_tokens == cached
    with pytest.raises(openai.BadRequestError, match="followed by a `tool` message"):
        gpt.chat.completions.create(**request | {"messages": messages[:2]})
    assert [model.id for model in gpt.models.list()][:2] == ["sim-small", "sim-large"]


def test_openai_reads_responses_whole_and_streamed(gpt):
    request = {"model": "sim-small", "input": words(97)}
    cut = gpt.responses.create(**request, max_output_tokens=16)
    assert (cut.output_text, cut.status) == (SAID, "incomplete")
    assert cut.incomplete_details.reason == "max_output_tokens"
    with gpt.responses.stream(**request) as stream:
        events = list(stream)
        final = stream.get_final_response()
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == final.output_text == SAID * 4
    assert [event.sequence_number for event in events] == list(range(len(events)))
    usage = final.usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (100, 96)
    assert (final.status, usage.output_tokens) == ("completed", 64)


def test_responses_counts_tools_and_refuses_what_openai_does(gpt):
    import openai

    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "done"}
    request = {"model": "sim-small", "max_output_tokens": 16, "input": [call, result]}
    tools = [{"type": "function", **TOOL}]
    assert gpt.responses.create(**request).usage.input_tokens == 9
    assert gpt.responses.create(**request, tools=tools).usage.input_tokens == 9 + 14
    for wrong in ({"input": [call]}, {"input": [result]}, {"max_output_tokens": 1}):
        with pytest.raises(openai.BadRequestError):
            gpt.responses.create(**request | wrong)
    with pytest.raises(openai.NotFoundError):
        gpt.responses.create(**request | {"model": "sim-other"})


def test_anthropic_reads_messages_whole_and_streamed(claude):
    request = {
        "model": "sim-small",
        "max_tokens": 16,
        "system": [block(words(47), "5m")],
        "messages": [{"role": "user", "content": words(7)}],
    }
    whole = claude.messages.create(**request)
    with claude.messages.stream(**request) as stream:
        assert "".join(stream.text_stream) == SAID
        streamed = stream.get_final_message()
    for reply, cache in ((whole, (0, 50)), (streamed, (50, 0))):
        usage = reply.usage
        assert (reply.content[0].text, reply.stop_reason) == (SAID, "max_tokens")
        assert (usage.input_tokens, usage.output_tokens) == (10, 16)
        assert (usage.cache_read_input_tokens, usage.cache_creation_input_tokens) == cache


def test_messages_caches_only_what_a_marker_closes_and_looks_back_twenty_blocks(claude):
    first, second = words(97), words(7)
    assert buckets(claude, [block(first)]) == buckets(claude, [block(first)]) == (100, 0, 0, 0)
    assert buckets(claude, [block(first, "1h"), block(second, "5m")]) == (0, 0, 10, 100)
    assert buckets(claude, [block(first), block(second)]) == (110, 0, 0, 0)
    for added, expected in ((19, (0, 100, 76, 0)), (20, (0, 0, 180, 0))):
        blocks = [block(first), *(block(words(1)) for _ in range(added))]
        assert buckets(claude, blocks, cache_control={"type": "ephemeral"}) == expected


@pytest.mark.parametrize(
    ("gateway", "second"),
    [
        ("streaming", (0, 100, 0, 0)),
        ("marker-dropping", (100, 0, 0, 0)),
        ("cache-breaking", (0, 0, 101, 0)),
    ],
)
def test_what_a_gateway_leaves_of_a_marked_prefix(claude, base_url, gateway, second):
    through, blocks = claude.copy(base_url=f"{base_url}/{gateway}"), [block(words(97), "5m")]
    buckets(through, blocks)
    assert buckets(through, blocks) == second


USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "r", "input": {}}]}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "done"}


@pytest.mark.parametrize(
    ("turns", "words"),
    [
        ([{"role": "system", "content": "a"}], "role"),
        ([{"role": "user", "content": " "}], "empty"),
        ([{"role": "user", "content": [block("a", "5m")] * 5}], "5 blocks"),
        ([{"role": "user", "content": [block("a", "5m"), block("b", "1h")]}], "1h"),
        ([USE], "tool_result"),
        ([USE, {"role": "user", "content": [block("a"), RESULT]}], "start of the next"),
        ([{"role": "user", "content": [RESULT]}], "tool_use"),
    ],
)
def test_messages_refuses_what_anthropic_does(claude, turns, words):
    import anthropic

    request = {"model": "sim-small", "max_tokens": 1}
    with pytest.raises(anthropic.BadRequestError, match=words):
        claude.messages.create(**request, messages=turns)
    valid = [USE, {"role": "user", "content": [RESULT, block("a")]}]
    assert claude.messages.create(**request, messages=valid).usage.input_tokens == 12


CALLS = [
    ("write_file", {"text": 'naïve "日本語"\n', "lines": [1, 20]}),
    ("list_files", {"folder": "src"}),
]


def prompt(script):
    return [{"role": "user", "content": f"abreast-check:{script}:1"}]


async def on_chat(url, script):
    import openai

    async with (
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
        client.chat.completions.stream(
            model="m", messages=prompt(script), stream_options={"include_usage": True}
        ) as stream,
    ):
        reply = await stream.get_final_completion()
    functions = [call.function for call in reply.choices[0].message.tool_calls]
    calls = [(function.name, json.loads(function.arguments)) for function in functions]
    return calls, reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens


async def on_responses(url, script):
    import openai

    async with (
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
        client.responses.stream(model="m", input=prompt(script)) as stream,
    ):
        reply = await stream.get_final_response()
    calls = [(item.name, json.loads(item.arguments)) for item in reply.output]
    return calls, reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens


async def on_messages(url, script):
    import anthropic

    root = url.removesuffix("/v1")
    async with (
        anthropic.AsyncAnthropic(base_url=root, api_key="none", max_retries=0) as client,
        client.messages.stream(model="m", max_tokens=16, messages=prompt(script)) as stream,
    ):
        reply = await stream.get_final_message()
    read, written = reply.usage.cache_read_input_tokens, reply.usage.cache_creation_input_tokens
    calls = [(block.name, block.input) for block in reply.content]
    return calls, reply.usage.input_tokens + read + written, read


def test_they_assemble_the_scripted_calls_and_usage_and_raise_a_mid_stream_error():
    import anthropic
    import openai

    async def main():
        async with listening("127.0.0.1", 0, lambda _: None) as url:
            for ask in (on_chat, on_responses, on_messages):
                assert await ask(url, "tools") == (CALLS, 1555, 1024)
            for ask, error in ((on_chat, openai.APIError), (on_messages, anthropic.APIError)):
                with pytest.raises(error, match="failed on purpose"):
                    await ask(url, "stream-error")

    asyncio.run(main())
