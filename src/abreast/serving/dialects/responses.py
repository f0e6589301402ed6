"""The OpenAI Responses API, without stored state."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec

from abreast.serving import neutral
from abreast.serving.dialects import chat
from abreast.serving.neutral import Event, Json, Message, Part, Reply, Request, Usage, event

PATH = "/responses"
STOPS: dict[neutral.Stop, str] = {
    "end": "completed",
    "limit": "incomplete",
    "tools": "completed",
    "sequence": "completed",
    "filter": "incomplete",
}
LEAST_OUTPUT_LIMIT = 16  # as OpenAI has it

_OPENING = ("created", "in_progress")
_WHY_INCOMPLETE = {"limit": "max_output_tokens", "filter": "content_filter"}
_TTLS = {"short": "ttl_30m_tokens", "long": "ttl_12h_tokens"}

error = chat.error


class _Item(msgspec.Struct):
    type: Literal[
        "message",
        "agent_message",  # from another of Codex's agents
        "additional_tools",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
    ] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[neutral.TextPart] | None = None
    call_id: str | None = None
    name: str = ""
    arguments: str = ""
    input: str = ""
    tools: list[Json] = []
    output: str | list[neutral.TextPart] | None = None
    cache_control: neutral.Marker | None = None  # LiteLLM takes it here too


class _Request(msgspec.Struct):
    model: str
    input: str | Annotated[list[_Item], msgspec.Meta(min_length=1)]
    instructions: str | None = None
    tools: list[Json] = []
    stream: bool | None = None
    max_output_tokens: Annotated[int, msgspec.Meta(ge=LEAST_OUTPUT_LIMIT)] | None = None
    cache_prompt: Any = None
    prompt_cache_key: str | None = None
    prompt_cache_options: neutral.CacheOptions = neutral.CacheOptions()


def read(body: bytes, headers: Mapping[str, str]) -> Request:
    """Return a request, unless it is malformed."""
    request = msgspec.json.decode(body, type=_Request)
    neutral.check_markers(messages := list(_messages(request)))
    return Request(
        model=request.model,
        stream=bool(request.stream),
        messages=messages,
        limit=request.max_output_tokens,
        use_cache=request.cache_prompt is not False,
        cache_key=request.prompt_cache_key or "",
        implicit_breakpoint=request.prompt_cache_options.implicit,
    )


def _messages(request: _Request) -> Iterator[Message]:
    yield from (Message("definition", neutral.words_of(tool)) for tool in request.tools)
    if request.instructions:
        yield Message("system", request.instructions)
    if isinstance(request.input, str):
        yield Message("user", request.input)
        return
    unanswered, options = set(), request.prompt_cache_options
    for item in request.input:
        if item.type == "additional_tools":
            yield from (Message("definition", neutral.words_of(tool)) for tool in item.tools)
        elif item.type == "agent_message":
            yield from neutral.parts_of("user", item.content, options, None)
        elif item.type.endswith("_call"):
            unanswered.add(item.call_id)
            yield Message("assistant", f" {item.name} {item.arguments}{item.input}")
        elif item.type.endswith("_output"):
            if item.call_id not in unanswered:
                raise ValueError(f"a `{item.type}` answers no earlier call")
            unanswered.remove(item.call_id)
            yield from neutral.parts_of("tool", item.output, options, item.cache_control)
        elif item.role is None:
            raise ValueError("a message has no `role`")
        else:
            yield from neutral.parts_of(item.role, item.content, options, item.cache_control)
    if unanswered:
        raise ValueError("a `function_call` has no `function_call_output`")


def whole(request: Request, reply: Reply) -> Json:
    """Return the finished response."""
    why = _WHY_INCOMPLETE.get(reply.stop)
    return _unfinished(request) | {
        "status": STOPS[reply.stop],
        "incomplete_details": {"reason": why} if why else None,
        "output": [_item(request, reply, index, done=True) for index in range(len(reply.parts))],
        "usage": usage(reply.usage),
    }


def opening(request: Request) -> list[Event]:
    """Announce the response."""
    data = {"response": _unfinished(request)}
    return [_event(number, kind, data) for number, kind in enumerate(_OPENING)]


def events(request: Request, reply: Reply) -> Iterator[Event]:
    """Yield the events of each item, and then one that repeats the whole response."""
    number = len(_OPENING)
    for index in range(len(reply.parts)):
        for kind, data in _item_events(request, reply, index):
            yield _event(number, kind, data)
            number += 1
    yield _event(number, STOPS[reply.stop], {"response": whole(request, reply)})


def _event(number: int, kind: str, data: Json) -> Event:
    head = {"type": f"response.{kind}", "sequence_number": number}
    return event(head | data, is_piece="delta" in data)


def _unfinished(request: Request) -> Json:
    return {
        "id": f"resp_{request.reply_id}",
        "object": "response",
        "created_at": request.created,
        "model": request.model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }


def _item_events(request: Request, reply: Reply, index: int) -> Iterator[tuple[str, Json]]:
    part, item = reply.parts[index], _item(request, reply, index, done=False)
    place: Json = {"item_id": item["id"], "output_index": index}
    yield "output_item.added", {"output_index": index, "item": item}
    if part.is_freeform:
        for piece in part.pieces:
            yield "custom_tool_call_input.delta", place | {"delta": piece}
        yield "custom_tool_call_input.done", place | {"input": part.text}
    elif part.kind == "call":
        for piece in part.pieces:
            yield "function_call_arguments.delta", place | {"delta": piece}
        yield "function_call_arguments.done", place | {"name": part.name, "arguments": part.text}
    elif part.kind == "text" or part.pieces:
        holder, channel, more = (
            ("content_part", "output_text", {"content_index": 0, "logprobs": []})
            if part.kind == "text"
            else ("reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0})
        )
        place |= more
        yield f"{holder}.added", place | {"part": _content(part, "")}
        for piece in part.pieces:
            yield f"{channel}.delta", place | {"delta": piece}
        yield f"{channel}.done", place | {"text": part.text}
        yield f"{holder}.done", place | {"part": _content(part, part.text)}
    item = _item(request, reply, index, done=True)
    yield "output_item.done", {"output_index": index, "item": item}


def _item(request: Request, reply: Reply, index: int, *, done: bool) -> Json:
    part = reply.parts[index]
    status, text = ("completed", part.text) if done else ("in_progress", "")
    id, content = f"{request.reply_id}{index}", [_content(part, text)] if done else []
    if part.kind == "call":
        called = {"call_id": part.call_id, "name": part.name}
        called |= {"namespace": part.namespace} if part.namespace else {}
        if part.is_freeform:
            return {"type": "custom_tool_call", "id": f"ctc_{id}", "input": text} | called
        called["arguments"] = text
        return {"type": "function_call", "id": f"fc_{id}", "status": status} | called
    if part.kind == "reasoning":
        signed = {"encrypted_content": part.signature} if done else {}
        summary = content if part.pieces else []
        return {"type": "reasoning", "id": f"rs_{id}", "summary": summary} | signed
    said = {"role": "assistant", "content": content}
    if reply.calls:  # by this an agent tells a remark from the final answer
        said["phase"] = "commentary"
    return {"type": "message", "id": f"msg_{id}", "status": status} | said


def _content(part: Part, text: str) -> Json:
    if part.kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def usage(tokens: Usage) -> Json:
    """Return the counts. OpenAI's client requires all but the writes by lifetime."""
    cache: Json = {
        "cached_tokens": tokens.cached,
        "cache_write_tokens": sum(tokens.written.values()),
    }
    if tokens.written:
        cache["cache_write_tokens_details"] = {_TTLS[k]: n for k, n in tokens.written.items()}
    return {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "input_tokens_details": cache,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning or 0},
    }


def stream_error(message: str) -> Json:
    """Return an error event, whose fields are not nested as an error body's are."""
    return {"type": "error", "code": "server_error", "message": message, "param": None}
