"""OpenAI Responses."""

import time
from collections.abc import Iterator

from abreast.conformance import scripts
from abreast.conformance.conversation import (
    OUTPUT_LIMIT,
    Answer,
    Ask,
    Call,
    Heard,
    Json,
    Part,
    Returned,
    Sent,
    Stop,
    Turn,
)
from abreast.conformance.dialects import chat
from abreast.conformance.paths import at, compact, list_at, text_at

PATH = "/responses"
STOPS: dict[Stop, str] = {"end": "completed", "limit": "incomplete", "tools": "completed"}
USAGE: Json = {
    "input_tokens": scripts.INPUT,
    "output_tokens": scripts.OUTPUT,
    "total_tokens": scripts.INPUT + scripts.OUTPUT,
    "input_tokens_details": {
        "cached_tokens": scripts.CACHE_READ,
        "cache_write_tokens": scripts.CACHE_WRITE,
        "cache_write_tokens_details": {
            "ttl_30m_tokens": scripts.SHORT_WRITE,
            "ttl_12h_tokens": scripts.LONG_WRITE,
        },
    },
    "output_tokens_details": {"reasoning_tokens": scripts.REASONING},
}
STREAM_ERROR: Json = {
    "type": "error",
    "code": "server_error",
    "message": scripts.ERROR_WORDS,
    "param": None,
}

refusal = chat.refusal


def request(ask: Ask) -> Json:
    """Return a request's body, without its model."""
    items = [_input(turn, ask) for turn in ask.turns]
    body: Json = {"input": items}
    if ask.system and ask.system in ask.marks:  # `instructions` is plain text, and takes no mark
        items.insert(0, {"role": "system", "content": ask.content(ask.system, "input_text")})
    elif ask.system:
        body["instructions"] = ask.system
    if ask.tools:
        body["tools"] = [
            {"type": "function", "name": name, "description": description, "parameters": schema}
            for name, description, schema in ask.tools
        ]
    return body | ({"stream": True} if ask.stream else {}) | {"max_output_tokens": OUTPUT_LIMIT}


def _input(turn: Turn, ask: Ask) -> Json:
    if isinstance(turn, Call):
        called = {"call_id": turn.id, "name": turn.name, "arguments": turn.arguments}
        return {"type": "function_call"} | called
    content = ask.content(turn.text, "input_text")
    if isinstance(turn, Returned):
        return {"type": "function_call_output", "call_id": turn.call_id, "output": content}
    return {"role": turn.role, "content": content}


def whole(answer: Answer, id: str, request: Json) -> Json:
    """Return a reply that is not streamed."""
    return {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": request.get("model"),
        "status": STOPS[answer.stop],
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.stop == "limit" else None,
        "output": [_item(part, index, done=True) for index, part in enumerate(answer.parts)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": USAGE,
    }


def _item(part: Part, index: int, *, done: bool) -> Json:
    status, text = ("completed", part.whole) if done else ("in_progress", "")
    content = [_content(part, text)] if done else []
    if part.kind == "call":
        called = {"call_id": part.id, "name": part.name, "arguments": text}
        return {"type": "function_call", "id": f"fc_{index}", "status": status} | called
    if part.kind == "reasoning":
        signed = {"encrypted_content": scripts.SIGNATURE} if done else {}
        return {"type": "reasoning", "id": f"rs_{index}", "summary": content} | signed
    said = {"role": "assistant", "content": content}
    return {"type": "message", "id": f"msg_{index}", "status": status} | said


def _content(part: Part, text: str) -> Json:
    if part.kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def events(answer: Answer, id: str, request: Json) -> Iterator[Sent]:
    """Yield the events of a streamed reply."""
    final = whole(answer, id, request)
    empty: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    steps = [
        ("created", {"response": final | empty}),
        ("in_progress", {"response": final | empty}),
        *(step for index, part in enumerate(answer.parts) for step in _steps(part, index)),
        (STOPS[answer.stop], {"response": final}),
    ]
    for number, (kind, data) in enumerate(steps):
        head = {"type": f"response.{kind}", "sequence_number": number}
        yield Sent(head | data, is_piece="delta" in data)


def _steps(part: Part, index: int) -> Iterator[tuple[str, Json]]:
    item = _item(part, index, done=True)
    place: Json = {"item_id": item["id"], "output_index": index}
    yield "output_item.added", {"output_index": index, "item": _item(part, index, done=False)}
    if part.kind == "call":
        for piece in part.pieces:
            yield "function_call_arguments.delta", place | {"delta": piece}
        yield "function_call_arguments.done", place | {"name": part.name, "arguments": part.whole}
    else:
        holder, channel, more = (
            ("content_part", "output_text", {"content_index": 0, "logprobs": []})
            if part.kind == "text"
            else ("reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0})
        )
        place |= more
        yield f"{holder}.added", place | {"part": _content(part, "")}
        for piece in part.pieces:
            yield f"{channel}.delta", place | {"delta": piece}
        yield f"{channel}.done", place | {"text": part.whole}
        yield f"{holder}.done", place | {"part": _content(part, part.whole)}
    yield "output_item.done", {"output_index": index, "item": item}


def read_whole(reply: Json, heard: Heard) -> None:
    """Take in a reply that was not streamed."""
    for index, item in enumerate(list_at(reply, "output")):
        text = "".join(text_at(part, "text") for part in list_at(item, "content"))
        if at(item, "type") == "function_call":
            heard.calls[index] = _called(item)
        elif at(item, "type") == "reasoning":
            summary = "".join(text_at(part, "text") for part in list_at(item, "summary"))
            heard.reasoning += summary or text
            heard.signature += text_at(item, "encrypted_content")
        else:
            heard.text += text
    _read_ending(reply, heard)


def read_event(event: Json, heard: Heard) -> None:
    """Take in one event."""
    place, item = str(event.get("output_index")), event.get("item")
    match text_at(event, "type").removeprefix("response."):
        case "output_text.delta":
            heard.text += text_at(event, "delta")
        case "reasoning_summary_text.delta" | "reasoning_text.delta":
            heard.reasoning += text_at(event, "delta")
        case "function_call_arguments.delta":
            heard.add_to_call(place, arguments=text_at(event, "delta"))
        case "output_item.added" | "output_item.done" if at(item, "type") == "function_call":
            id, name, arguments = _called(item)
            was_streamed = place in heard.calls and heard.calls[place].arguments
            heard.add_to_call(place, id, name, "" if was_streamed else arguments)
        case "output_item.done":
            heard.signature += text_at(item, "encrypted_content")
        case "completed" | "incomplete" | "failed":
            heard.restated = Heard()
            if isinstance(final := event.get("response"), dict):
                read_whole(final, heard.restated)
                _read_ending(final, heard)


def _called(item: object) -> Call:
    return Call(text_at(item, "call_id"), text_at(item, "name"), text_at(item, "arguments"))


def _read_ending(reply: Json, heard: Heard) -> None:
    heard.stop = text_at(reply, "status") or None
    heard.ended = heard.stop in STOPS.values()
    if heard.stop == "failed":
        heard.error = heard.error or compact(reply.get("error") or 'status "failed"')
    if isinstance(usage := reply.get("usage"), dict):
        heard.usage = usage
