"""The vendors' own clients read the scripted upstream, so a gateway that is built on them can.

The clients are imported late: they take seconds, which every worker would pay.
"""

import asyncio
import json

import pytest

from abreast.conformance.upstream import listening

CALLS = [
    ("write_file", {"text": 'naïve "日本語"\n', "lines": [1, 20]}),
    ("list_files", {"folder": "src"}),
]


def prompt(script):
    return [{"role": "user", "content": f"abreast-check:{script}:1"}]


async def chat(url, script):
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


async def responses(url, script):
    import openai

    async with (
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
        client.responses.stream(model="m", input=prompt(script)) as stream,
    ):
        reply = await stream.get_final_response()
    calls = [(item.name, json.loads(item.arguments)) for item in reply.output]
    return calls, reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens


async def messages(url, script):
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


def test_the_official_clients_assemble_the_calls_and_usage_and_raise_a_mid_stream_error():
    import anthropic
    import openai

    async def main():
        async with listening("127.0.0.1", 0, lambda _: None) as (url, _):
            for ask in (chat, responses, messages):
                assert await ask(url, "tools") == (CALLS, 1555, 1024)
            for ask, error in ((chat, openai.APIError), (messages, anthropic.APIError)):
                with pytest.raises(error, match="failed on purpose"):
                    await ask(url, "stream-error")

    asyncio.run(main())
