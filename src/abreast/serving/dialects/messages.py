"""The Anthropic Messages API."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec

from abreast.serving import neutral
from abreast.serving.neutral import Event, Json, Message, Part, Reply, Request, Usage, event

PATH = "/messages"
STOPS: dict[neutral.Stop, str] = {
    "end": "end_turn",
    "limit": "max_tokens",
    "tools": "tool_use",
    "sequence": "stop_sequence",
    "filter": "refusal",
}
VERSION_HEADER = "anthropic-version"

_LIFETIMES: dict[str, neutral.Lifetime] = {"5m": "short", "1h": "long"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
_UNFILLED: dict[str, Json] = {
    "text": {"text": ""},
    "thinking": {"thinking": "", "signature": ""},
}
_ERRORS = {404: "not_found_error", 429: "rate_limit_error", 500: "api_error"}


class _Block(msgspec.Struct):
    type: Literal["text", "tool_use", "tool_result"]
    text: str = ""
    id: str | None = None
    name: str = ""
    input: Json = {}
    tool_use_id: str | None = None
    content: str | list[neutral.TextPart] | None = None
    cache_control: neutral.Marker | None = None


class _Tool(msgspec.Struct):
    name: str
    input_schema: Json
    description: str = ""
    cache_control: neutral.Marker | None = None


class _Turn(msgspec.Struct):
    role: Literal["user", "assistant"]
    content: str | Annotated[list[_Block], msgspec.Meta(min_length=1)]


class _Request(msgspec.Struct):
    model: str
    max_tokens: neutral.Limit
    messages: Annotated[list[_Turn], msgspec.Meta(min_length=1)]
    system: str | list[_Block] = []
    tools: list[_Tool] = []
    stream: bool | None = None
    cache_control: neutral.Marker | None = None  # marks the last block
    cache_prompt: Any = None


def read(body: bytes, headers: Mapping[str, str]) -> Request:
    """Return a request with one message for each block, unless it is malformed."""
    if VERSION_HEADER not in headers:
        raise ValueError(f"the header `{VERSION_HEADER}` is required")
    request = msgspec.json.decode(body, type=_Request)
    _check_tool_results(request.messages)
    messages = list(_messages(request))
    if request.cache_control:
        messages[-1] = messages[-1]._replace(marker=neutral.lifetime_of(request.cache_control))
    neutral.check_markers(messages)
    use_cache = request.cache_prompt is not False
    return Request(request.model, bool(request.stream), messages, request.max_tokens, use_cache)


def _messages(request: _Request) -> Iterator[Message]:
    for tool in request.tools:
        text = neutral.words_of([tool.name, tool.description, tool.input_schema])
        yield Message("definition", text, neutral.lifetime_of(tool.cache_control))
    turns = ((turn.role, turn.content) for turn in request.messages)
    for role, content in (("system", request.system or []), *turns):
        for block in _blocks(content):
            if block.type == "text" and not block.text.strip():
                raise ValueError("a text block is empty")
            text = block.text or neutral.text_of(block.content)
            text = text or neutral.words_of([block.name, block.input])
            yield Message(role, text, neutral.lifetime_of(block.cache_control))


def _blocks(content: str | list[_Block]) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content


def _check_tool_results(turns: list[_Turn]) -> None:
    """Adjacent turns of one role count as one, and each call's result must open the next."""
    unanswered: set[str | None] = set()
    for _, group in itertools.groupby(turns, key=lambda turn: turn.role):
        blocks = [block for turn in group for block in _blocks(turn.content)]
        results = [block.tool_use_id for block in blocks if block.type == "tool_result"]
        opening = {block.tool_use_id for block in blocks[: len(results)]}
        if not opening == set(results) == unanswered:
            raise ValueError("each `tool_use` needs a `tool_result` at the start of the next turn")
        unanswered = {block.id for block in blocks if block.type == "tool_use"}
    if unanswered:
        raise ValueError("the last `tool_use` has no `tool_result`")


def whole(request: Request, reply: Reply) -> Json:
    """Return the message."""
    return {
        "id": f"msg_{request.reply_id}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": list(map(_content, reply.parts)),
        "stop_reason": STOPS[reply.stop],
        "stop_sequence": reply.stop_sequence,
        "usage": usage(reply.usage),
    }


def opening(request: Request) -> list[Event]:
    """Return nothing: the first event holds the usage, which the prefill decides."""
    return []


def events(request: Request, reply: Reply) -> Iterator[Event]:
    """Yield the message's events. The last counts replace the first, as Anthropic's do."""
    empty = Reply((), reply.stop, reply.usage._replace(output=1, reasoning=None))
    yield event({"type": "message_start", "message": whole(request, empty) | {"stop_reason": None}})
    for index, part in enumerate(reply.parts):
        # A call's arguments are streamed as they are, and may be cut short of valid JSON.
        block = _content(part._replace(pieces=()) if part.kind == "call" else part)
        block |= _UNFILLED.get(block["type"], {})
        yield event({"type": "content_block_start", "index": index, "content_block": block})
        head, (kind, field) = {"type": "content_block_delta", "index": index}, _DELTAS[part.kind]
        # Anthropic streams no JSON for a call without arguments.
        for piece in [""] if (part.kind, part.text) == ("call", "{}") else part.pieces:
            yield event(head | {"delta": {"type": kind, field: piece}}, is_piece=True)
        if block["type"] == "thinking" and part.signature:
            yield event(head | {"delta": {"type": "signature_delta", "signature": part.signature}})
        yield event({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": STOPS[reply.stop], "stop_sequence": reply.stop_sequence}
    counts = usage(reply.usage)
    del counts["cache_creation"]
    yield event({"type": "message_delta", "delta": delta, "usage": counts})
    yield event({"type": "message_stop"})


def _content(part: Part) -> Json:
    if part.kind == "call":
        arguments = msgspec.json.decode(part.text or "{}")
        return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": arguments}
    if part.kind == "reasoning" and not part.pieces:
        return {"type": "redacted_thinking", "data": part.signature}
    if part.kind == "reasoning":
        return {"type": "thinking", "thinking": part.text, "signature": part.signature}
    return {"type": "text", "text": part.text}


def usage(tokens: Usage) -> Json:
    """Return the counts. Here `input_tokens` leaves out what the cache read and wrote."""
    written = sum(tokens.written.values())
    counts: Json = {
        "input_tokens": tokens.input - tokens.cached - written,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": written,
        "cache_creation": {
            f"ephemeral_{ttl}_input_tokens": tokens.written.get(lifetime, 0)
            for ttl, lifetime in _LIFETIMES.items()
        },
        "output_tokens": tokens.output,
    }
    if tokens.reasoning is not None:
        counts["output_tokens_details"] = {"thinking_tokens": tokens.reasoning}
    return counts


def error(status: int, message: str, code: str | None = None) -> Json:
    """Return an error in Anthropic's form, which has no code."""
    kind = _ERRORS.get(status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def stream_error(message: str) -> Json:
    """Return an error like any other."""
    return error(500, message)
