"""The OpenAI chat completions API."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from abreast.serving import neutral
from abreast.serving.neutral import Event, Json, Message, Part, Reply, Request, Usage, event

PATH = "/chat/completions"
STOPS: dict[neutral.Stop, str] = {
    "end": "stop",
    "limit": "length",
    "tools": "tool_calls",
    "sequence": "stop",
    "filter": "content_filter",
}

_CHANNELS = {"text": "content", "reasoning": "reasoning_content"}
_ERRORS = {429: "rate_limit_exceeded", 500: "server_error"}


class _Function(msgspec.Struct):
    name: str
    arguments: str


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Message(msgspec.Struct):
    role: str
    content: str | list[neutral.TextPart] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    cache_control: neutral.Marker | None = None  # LiteLLM takes it here too


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Request(msgspec.Struct):
    model: str
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    tools: list[Json] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_completion_tokens: neutral.Limit | None = None
    max_tokens: neutral.Limit | None = None
    response_format: Any = None
    cache_prompt: Any = None
    prompt_cache_key: str | None = None
    prompt_cache_options: neutral.CacheOptions = neutral.CacheOptions()


def read(body: bytes, headers: Mapping[str, str]) -> Request:
    """Return a request, unless it is malformed."""
    request = msgspec.json.decode(body, type=_Request)
    schema_name = None
    match request.response_format:
        case {"json_schema": {"name": str(name)}}:
            schema_name = name
    neutral.check_markers(messages := list(_messages(request)))
    return Request(
        model=request.model,
        stream=bool(request.stream),
        messages=messages,
        limit=request.max_completion_tokens or request.max_tokens,
        use_cache=request.cache_prompt is not False,
        cache_key=request.prompt_cache_key or "",
        implicit_breakpoint=request.prompt_cache_options.implicit,
        streams_usage=bool(request.stream_options and request.stream_options.include_usage),
        schema_name=schema_name,
    )


def _messages(request: _Request) -> Iterator[Message]:
    yield from (Message("definition", neutral.words_of(tool)) for tool in request.tools or ())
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
        options, marker = request.prompt_cache_options, message.cache_control
        *parts, last = neutral.parts_of(message.role, message.content, options, marker)
        yield from (*parts, last._replace(text=last.text + "".join(called)))
    if unanswered:
        raise ValueError("`tool_calls` must be followed by a `tool` message for each")


def whole(request: Request, reply: Reply) -> Json:
    """Return the completion."""
    message: Json = {"role": "assistant", "content": reply.text("text") or None}
    if reasoning := reply.text("reasoning"):
        message["reasoning_content"] = reasoning
    if details := _reasoning_details(reply):
        message["reasoning_details"] = list(details.values())
    if reply.calls:
        message["tool_calls"] = [_call(call, call.text) for call in reply.calls]
    choice = {"index": 0, "message": message, "finish_reason": STOPS[reply.stop]}
    return _head(request, "chat.completion") | {"choices": [choice], "usage": usage(reply.usage)}


def opening(request: Request) -> list[Event]:
    """Return the chunk that holds only the role."""
    return [event(_chunk(request, {"role": "assistant", "content": ""}))]


def events(request: Request, reply: Reply) -> Iterator[Event]:
    """Yield the pieces, the finish reason, the usage if it was asked for, and `[DONE]`."""
    details = _reasoning_details(reply)
    for position, part in enumerate(reply.parts):
        if part.kind == "call":
            place = {"index": reply.calls.index(part)}
            yield event(_chunk(request, {"tool_calls": [place | _call(part, "")]}))
            deltas: Iterator[Json] = (
                {"tool_calls": [place | {"function": {"arguments": text}}]} for text in part.pieces
            )
        else:
            deltas = ({_CHANNELS[part.kind]: text} for text in part.pieces)
        yield from (event(_chunk(request, delta), is_piece=True) for delta in deltas)
        if position in details:
            yield event(_chunk(request, {"reasoning_details": [details[position]]}))
    yield event(_chunk(request, {}, STOPS[reply.stop]))
    if request.streams_usage:
        yield event(_head(request) | {"choices": [], "usage": usage(reply.usage)})
    yield Event(b"data: [DONE]\n\n")


def _head(request: Request, kind: str = "chat.completion.chunk") -> Json:
    id = f"chatcmpl-{request.reply_id}"
    return {"id": id, "object": kind, "created": request.created, "model": request.model}


def _chunk(request: Request, delta: Json, finish_reason: str | None = None) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return _head(request) | {"choices": [choice]}


def _call(call: Part, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    called: Json = {"id": call.call_id, "type": "function", "function": function}
    if call.signature:  # as Gemini signs a call
        called["extra_content"] = {"google": {"thought_signature": call.signature}}
    return called


def _reasoning_details(reply: Reply) -> dict[int, Json]:
    """OpenAI has no place for encrypted reasoning, so it goes in OpenRouter's. By position."""
    hidden = (
        (position, part.signature)
        for position, part in enumerate(reply.parts)
        if part.kind == "reasoning" and not part.pieces
    )
    return {
        position: {"type": "reasoning.encrypted", "data": data, "index": index}
        for index, (position, data) in enumerate(hidden)
    }


def usage(tokens: Usage) -> Json:
    """Return the counts, without those that the server does not keep."""
    counts: Json = {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
    }
    if tokens.written:
        counts["prompt_tokens_details"]["cache_write_tokens"] = sum(tokens.written.values())
    if tokens.reasoning is not None:
        counts["completion_tokens_details"] = {"reasoning_tokens": tokens.reasoning}
    return counts


def error(status: int, message: str, code: str | None = None) -> Json:
    """Return an error in OpenAI's form."""
    kind = _ERRORS.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code or kind}}


def stream_error(message: str) -> Json:
    """Return an error like any other."""
    return error(500, message)
