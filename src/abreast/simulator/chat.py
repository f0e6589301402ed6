"""The OpenAI chat completions API over the simulated models."""

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from aiohttp import web

from abreast.simulator.model import CONTEXT_WINDOW_TOKENS, Model
from abreast.simulator.prompt import Message, Prompt, tokenize

PATH = "/v1/chat/completions"
DEFAULT_OUTPUT_TOKENS = 64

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

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def output_tokens(self) -> int:
        return self.limit or DEFAULT_OUTPUT_TOKENS

    @property
    def finish_reason(self) -> str:
        return "length" if self.limit else "stop"


def routes(models: Mapping[str, Model]) -> list[web.RouteDef]:
    """Return the routes that list these models and complete chats with them."""

    async def list_models(_: web.Request) -> web.Response:
        listed = [{"id": name, "object": "model", "owned_by": "simulator"} for name in models]
        return web.json_response({"object": "list", "data": listed})

    async def complete(http: web.Request) -> web.StreamResponse:
        try:
            request = msgspec.json.decode(await http.read(), type=_Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _refusal(400, "invalid_request", f"Invalid request body: {error}.")
        if (model := models.get(request.model)) is None:
            problem = f"The model `{request.model}` does not exist. Use {' or '.join(models)}."
            return _refusal(404, "model_not_found", problem)
        prompt = tokenize(Message(message.role, message.text) for message in request.messages)
        if prompt.tokens + request.output_tokens > CONTEXT_WINDOW_TOKENS:
            problem = (
                f"This model's maximum context length is {CONTEXT_WINDOW_TOKENS} tokens. You sent "
                f"{prompt.tokens} and asked for {request.output_tokens} more."
            )
            return _refusal(400, "context_length_exceeded", problem)
        if request.stream:
            return await _reply_streamed(http, request, model, prompt)
        return await _reply_whole(request, model, prompt)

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


async def _reply_whole(request: _Request, model: Model, prompt: Prompt) -> web.Response:
    async with model.generate(prompt, request.output_tokens) as generation:
        text = "".join([token async for token in generation.tokens])
    message = {"role": "assistant", "content": text}
    return web.json_response(
        {
            **_envelope("chat.completion", request),
            "choices": [{"index": 0, "message": message, "finish_reason": request.finish_reason}],
            "usage": _usage(request, prompt, generation.cached_tokens),
        }
    )


async def _reply_streamed(
    http: web.Request, request: _Request, model: Model, prompt: Prompt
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
        async with model.generate(prompt, request.output_tokens) as generation:
            async for token in generation.tokens:
                await response.write(delta_event({"content": token}))
        ending = delta_event({}, request.finish_reason)
        if request.stream_options and request.stream_options.include_usage:
            ending += event(choices=[], usage=_usage(request, prompt, generation.cached_tokens))
        await response.write_eof(ending + b"data: [DONE]\n\n")
    return response


def _envelope(kind: str, request: _Request) -> _Json:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": request.model,
    }


def _usage(request: _Request, prompt: Prompt, cached_tokens: int) -> _Json:
    return {
        "prompt_tokens": prompt.tokens,
        "completion_tokens": request.output_tokens,
        "total_tokens": prompt.tokens + request.output_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


def _refusal(status: int, code: str, message: str) -> web.Response:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return web.json_response({"error": error}, status=status)
