"""The OpenAI chat completions API over the simulated models."""

import re
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import msgspec
from aiohttp import web

from abreast.simulator import answers
from abreast.simulator.model import CONTEXT_WINDOW_TOKENS, FILLER, Model
from abreast.simulator.prompt import Message, Prompt, tokenize

PATH = "/v1/chat/completions"
DEFAULT_OUTPUT_TOKENS = 64
VERDICT_SCHEMA = "CapabilityClassifierDecision"  # how Switchyard asks its judge for a verdict

_Json = dict[str, Any]
_Limit = Annotated[int, msgspec.Meta(ge=1)]


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return " ".join(part.text for part in self.content)
        return self.content or ""


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Request(msgspec.Struct):
    model: str
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_completion_tokens: _Limit | None = None
    max_tokens: _Limit | None = None
    response_format: Any = None
    cache_prompt: Any = None

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens


class _Reply(NamedTuple):
    words: Sequence[str]  # repeated as often as it takes
    tokens: int
    finish_reason: str


def routes(models: Mapping[str, Model]) -> list[web.RouteDef]:
    """Return the routes that list these models and complete chats with them."""

    async def list_models(_: web.Request) -> web.Response:
        listed = [{"id": name, "object": "model", "owned_by": "simulator"} for name in models]
        return web.json_response({"object": "list", "data": listed})

    async def complete(http: web.Request) -> web.StreamResponse:
        try:
            request = msgspec.json.decode(await http.read(), type=_Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return refusal(400, "invalid_request", f"Invalid request body: {error}.")
        if (model := models.get(request.model)) is None:
            problem = f"The model `{request.model}` does not exist. Use {' or '.join(models)}."
            return refusal(404, "model_not_found", problem)
        prompt, reply = _prompt_of(request), _reply_to(request)
        if prompt.tokens + reply.tokens > CONTEXT_WINDOW_TOKENS:
            problem = (
                f"This model's maximum context length is {CONTEXT_WINDOW_TOKENS} tokens. You sent "
                f"{prompt.tokens} and asked for {reply.tokens} more."
            )
            return refusal(400, "context_length_exceeded", problem)
        if request.stream:
            return await _reply_streamed(http, request, model, prompt, reply)
        return await _reply_whole(request, model, prompt, reply)

    return [web.get("/v1/models", list_models), web.post(PATH, complete)]


def prefix_first_message(body: bytes, prefix: str) -> bytes:
    """Put text at the start of a request's first message. A malformed body stays as it is."""
    try:
        request = msgspec.json.decode(body)
        first = request["messages"][0]
        if isinstance(first["content"], list):
            first["content"].insert(0, {"type": "text", "text": prefix})
        else:
            first["content"] = prefix + first["content"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return body
    return msgspec.json.encode(request)


def _prompt_of(request: _Request) -> Prompt:
    prompt = tokenize(Message(message.role, message.text) for message in request.messages)
    return Prompt(prompt.tokens, block_hashes=[]) if request.cache_prompt is False else prompt


def _reply_to(request: _Request) -> _Reply:
    """Judge or answer the last message's question. Anything else gets filler up to the limit."""
    question, limit = answers.find_question(request.messages[-1].text), request.limit
    match request.response_format:
        case {"json_schema": {"name": name}} if name == VERDICT_SCHEMA:
            text = answers.verdict(question)
        case _ if question:
            text = answers.answer(question, request.model)
        case _:
            return _Reply(FILLER, limit or DEFAULT_OUTPUT_TOKENS, "length" if limit else "stop")
    words = re.findall(r"\S+\s*", text)
    if limit and limit < len(words):
        return _Reply(words, limit, "length")
    return _Reply(words, len(words), "stop")


async def _reply_whole(
    request: _Request, model: Model, prompt: Prompt, reply: _Reply
) -> web.Response:
    async with model.generate(prompt, reply.tokens, reply.words) as generation:
        text = "".join([token async for token in generation.tokens])
    message = {"role": "assistant", "content": text}
    return web.json_response(
        {
            **_envelope("chat.completion", request),
            "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
            "usage": _usage(reply, prompt, generation.cached_tokens),
        }
    )


async def _reply_streamed(
    http: web.Request, request: _Request, model: Model, prompt: Prompt, reply: _Reply
) -> web.StreamResponse:
    envelope = _envelope("chat.completion.chunk", request)

    def event(**fields: object) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(envelope | fields)

    def delta_event(delta: _Json, finish_reason: str | None = None) -> bytes:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):  # The client left.
        await response.prepare(http)
        await response.write(delta_event({"role": "assistant", "content": ""}))
        async with model.generate(prompt, reply.tokens, reply.words) as generation:
            async for token in generation.tokens:
                await response.write(delta_event({"content": token}))
        ending = delta_event({}, reply.finish_reason)
        if request.stream_options and request.stream_options.include_usage:
            ending += event(choices=[], usage=_usage(reply, prompt, generation.cached_tokens))
        await response.write_eof(ending + b"data: [DONE]\n\n")
    return response


def _envelope(kind: str, request: _Request) -> _Json:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": request.model,
    }


def _usage(reply: _Reply, prompt: Prompt, cached_tokens: int) -> _Json:
    return {
        "prompt_tokens": prompt.tokens,
        "completion_tokens": reply.tokens,
        "total_tokens": prompt.tokens + reply.tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


def refusal(status: int, code: str, message: str) -> web.Response:
    """Return an error in the API's own form."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return web.json_response({"error": error}, status=status)
