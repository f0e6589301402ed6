"""The OpenAI chat completions API."""

import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from aiohttp import web

from abreast.simulator.model import Generation
from abreast.simulator.prompt import Message, Prompt
from abreast.simulator.serving import Asked, Json, Limit, Outcome, as_text

PATH = "/v1/chat/completions"
VERDICT_SCHEMA = "CapabilityClassifierDecision"  # how Switchyard asks its judge for a verdict


class Part(msgspec.Struct):
    """A part of a message's content."""

    text: str = ""


class _Function(msgspec.Struct):
    name: str
    arguments: str


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Message(msgspec.Struct):
    role: str
    content: str | list[Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Request(msgspec.Struct):
    model: str
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    tools: list[Json] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_completion_tokens: Limit | None = None
    max_tokens: Limit | None = None
    response_format: Any = None
    cache_prompt: Any = None


class Exchange:
    """One chat completion."""

    def __init__(self, body: bytes, _: Mapping[str, str]) -> None:
        request = msgspec.json.decode(body, type=_Request)
        match request.response_format:
            case {"json_schema": {"name": name}}:
                wants_verdict = name == VERDICT_SCHEMA
            case _:
                wants_verdict = False
        self.asked = Asked(
            model=request.model,
            messages=list(_messages(request)),
            limit=request.max_completion_tokens or request.max_tokens,
            stream=bool(request.stream),
            use_cache=request.cache_prompt is not False,
            wants_verdict=wants_verdict,
        )
        self._streams_usage = request.stream_options and request.stream_options.include_usage
        self._cached_tokens = 0
        self._envelope = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if request.stream else "chat.completion",
            "created": int(time.time()),
            "model": request.model,
        }

    def opening(self) -> bytes:
        """Return the chunk that holds only the role."""
        return self._delta({"role": "assistant", "content": ""})

    def started(self, prompt: Prompt, generation: Generation) -> bytes:
        """Keep the cache reads for the usage."""
        self._cached_tokens = generation.cached_tokens
        return b""

    def token(self, text: str) -> bytes:
        """Return a token's chunk."""
        return self._delta({"content": text})

    def ending(self, outcome: Outcome) -> bytes:
        """Return the finish reason, the usage if it was asked for, and `[DONE]`."""
        usage = self._chunk(choices=[], usage=self._usage(outcome)) if self._streams_usage else b""
        return self._delta({}, _finish_reason(outcome)) + usage + b"data: [DONE]\n\n"

    def whole(self, outcome: Outcome) -> Json:
        """Return the completion."""
        message = {"role": "assistant", "content": outcome.text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(outcome)}
        return self._envelope | {"choices": [choice], "usage": self._usage(outcome)}

    def _chunk(self, **fields: object) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(self._envelope | fields)

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _usage(self, outcome: Outcome) -> Json:
        return {
            "prompt_tokens": outcome.prompt_tokens,
            "completion_tokens": outcome.output_tokens,
            "total_tokens": outcome.prompt_tokens + outcome.output_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }


def text_of(content: str | list[Part] | None) -> str:
    """Return content that is given plainly or in parts."""
    return " ".join(part.text for part in content) if isinstance(content, list) else content or ""


def refusal(status: int, code: str, message: str) -> web.Response:
    """Return an error in OpenAI's form."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return web.json_response({"error": error}, status=status)


def _messages(request: _Request) -> Iterator[Message]:
    yield from (Message("tool", as_text(tool)) for tool in request.tools or ())
    unanswered: set[str | None] = set()
    for message in request.messages:
        if message.role == "tool":
            if message.tool_call_id not in unanswered:
                raise ValueError("a `tool` message answers no call of the message before it")
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        calls = message.tool_calls or ()
        unanswered.update(call.id for call in calls)
        called = (f" {call.function.name} {call.function.arguments}" for call in calls)
        yield Message(message.role, text_of(message.content) + "".join(called))
    if unanswered:
        raise ValueError("`tool_calls` must be followed by a `tool` message for each")


def _finish_reason(outcome: Outcome) -> str:
    return "length" if outcome.reached_limit else "stop"
