"""Anthropic Messages."""

import json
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
from abreast.conformance.paths import at, compact, list_at, text_at

PATH = "/messages"
STOPS: dict[Stop, str] = {"end": "end_turn", "limit": "max_tokens", "tools": "tool_use"}

_INPUT_USAGE: Json = {
    "input_tokens": scripts.FRESH,
    "cache_read_input_tokens": scripts.CACHE_READ,
    "cache_creation_input_tokens": scripts.CACHE_WRITE,
    "cache_creation": {
        "ephemeral_5m_input_tokens": scripts.SHORT_WRITE,
        "ephemeral_1h_input_tokens": scripts.LONG_WRITE,
    },
}
_OUTPUT_USAGE: Json = {
    "output_tokens": scripts.OUTPUT,
    "output_tokens_details": {"thinking_tokens": scripts.REASONING},
}
USAGE = _INPUT_USAGE | _OUTPUT_USAGE

_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


def request(ask: Ask) -> Json:
    """Return a request's body, without its model."""
    body: Json = {"messages": [_message(turn, ask) for turn in ask.turns]}
    if ask.system:
        body["system"] = ask.content(ask.system, "text")
    if ask.tools:
        body["tools"] = [
            ask.marked({"name": name, "description": description, "input_schema": schema}, name)
            for name, description, schema in ask.tools
        ]
    return body | ({"stream": True} if ask.stream else {}) | {"max_tokens": OUTPUT_LIMIT}


def _message(turn: Turn, ask: Ask) -> Json:
    if isinstance(turn, Call):
        return {"role": "assistant", "content": [ask.marked(_tool_use(turn), turn.id)]}
    if isinstance(turn, Returned):
        result = {"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.text}
        return {"role": "user", "content": [ask.marked(result, turn.text)]}
    return {"role": turn.role, "content": ask.content(turn.text, "text")}


def _tool_use(call: Call) -> Json:
    arguments = json.loads(call.arguments or "{}")
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def refusal(status: int) -> Json:
    """Return the body of an error."""
    kind = "rate_limit_error" if status == 429 else "api_error"
    return {"type": "error", "error": {"type": kind, "message": scripts.ERROR_WORDS}}


STREAM_ERROR = refusal(500)


def whole(answer: Answer, id: str, request: Json) -> Json:
    """Return a reply that is not streamed."""
    return {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": request.get("model"),
        "content": [_block(part, part.whole) for part in answer.parts],
        "stop_reason": STOPS[answer.stop],
        "stop_sequence": None,
        "usage": USAGE,
    }


def _block(part: Part, text: str) -> Json:
    if part.kind == "call":
        return _tool_use(Call(part.id, part.name, text))
    if part.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": text and scripts.SIGNATURE}
    return {"type": "text", "text": text}


def events(answer: Answer, id: str, request: Json) -> Iterator[Sent]:
    """Yield the events of a streamed reply. Its counts are cumulative, as Anthropic's are."""
    empty: Json = {"content": [], "stop_reason": None, "usage": _INPUT_USAGE | {"output_tokens": 1}}
    yield Sent({"type": "message_start", "message": whole(answer, id, request) | empty})
    for index, part in enumerate(answer.parts):
        block = _block(part, "")
        yield Sent({"type": "content_block_start", "index": index, "content_block": block})
        head, (kind, field) = {"type": "content_block_delta", "index": index}, _DELTAS[part.kind]
        for piece in part.pieces:
            yield Sent(head | {"delta": {"type": kind, field: piece}}, is_piece=True)
        if part.kind == "reasoning":
            signed = {"type": "signature_delta", "signature": scripts.SIGNATURE}
            yield Sent(head | {"delta": signed})
        yield Sent({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": STOPS[answer.stop], "stop_sequence": None}
    usage = {name: count for name, count in USAGE.items() if name != "cache_creation"}
    yield Sent({"type": "message_delta", "delta": delta, "usage": usage})
    yield Sent({"type": "message_stop"})


def read_whole(reply: Json, heard: Heard) -> None:
    """Take in a reply that was not streamed."""
    for index, block in enumerate(list_at(reply, "content")):
        _read_block(block, index, heard)
    _read_usage(reply.get("usage"), heard)
    heard.stop = text_at(reply, "stop_reason") or None
    heard.ended = heard.stop is not None


def read_event(event: Json, heard: Heard) -> None:
    """Take in one event."""
    place = str(event.get("index"))
    match event.get("type"):
        case "message_start":
            _read_usage(at(event, "message.usage"), heard)
        case "content_block_start":
            _read_block(event.get("content_block"), place, heard)
        case "content_block_delta":
            _read_block(event.get("delta"), place, heard)
        case "message_delta":
            _read_usage(event.get("usage"), heard)
            heard.stop = text_at(event, "delta.stop_reason") or heard.stop
        case "message_stop":
            heard.ended = True


def _read_block(block: object, place: object, heard: Heard) -> None:
    heard.text += text_at(block, "text")
    heard.reasoning += text_at(block, "thinking")
    heard.signature += text_at(block, "signature")
    if at(block, "type") == "tool_use":
        arguments = compact(at(block, "input")) if at(block, "input") else ""
        heard.add_to_call(place, text_at(block, "id"), text_at(block, "name"), arguments)
    elif fragment := text_at(block, "partial_json"):
        heard.add_to_call(place, arguments=fragment)


def _read_usage(usage: object, heard: Heard) -> None:
    if isinstance(usage, dict):
        heard.usage |= {name: count for name, count in usage.items() if count is not None}
