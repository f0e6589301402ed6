"""OpenAI chat completions."""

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
    Returned,
    Sent,
    Stop,
    Turn,
)
from abreast.conformance.paths import at, list_at, text_at

PATH = "/chat/completions"
STOPS: dict[Stop, str] = {"end": "stop", "limit": "length", "tools": "tool_calls"}
USAGE: Json = {
    "prompt_tokens": scripts.INPUT,
    "completion_tokens": scripts.OUTPUT,
    "total_tokens": scripts.INPUT + scripts.OUTPUT,
    "prompt_tokens_details": {
        "cached_tokens": scripts.CACHE_READ,
        "cache_write_tokens": scripts.CACHE_WRITE,
    },
    "completion_tokens_details": {"reasoning_tokens": scripts.REASONING},
}

_CHANNELS = {"text": "content", "reasoning": "reasoning_content"}


def request(ask: Ask) -> Json:
    """Return a request's body, without its model."""
    system = [{"role": "system", "content": ask.content(ask.system, "text")}] if ask.system else []
    body: Json = {"messages": [*system, *(_message(turn, ask) for turn in ask.turns)]}
    if ask.tools:
        body["tools"] = [
            ask.marked(
                {
                    "type": "function",
                    "function": {"name": name, "description": description, "parameters": schema},
                },
                name,
            )
            for name, description, schema in ask.tools
        ]
    if ask.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body | {"max_completion_tokens": OUTPUT_LIMIT}


def _message(turn: Turn, ask: Ask) -> Json:
    if isinstance(turn, Call):
        calls = [ask.marked(_call(turn), turn.id)]
        return {"role": "assistant", "content": None, "tool_calls": calls}
    content = ask.content(turn.text, "text")
    if isinstance(turn, Returned):
        return {"role": "tool", "tool_call_id": turn.call_id, "content": content}
    return {"role": turn.role, "content": content}


def _call(call: Call) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def refusal(status: int) -> Json:
    """Return the body of an error."""
    kind = "rate_limit_exceeded" if status == 429 else "server_error"
    return {"error": {"message": scripts.ERROR_WORDS, "type": kind, "param": None, "code": kind}}


STREAM_ERROR = refusal(500)


def whole(answer: Answer, id: str, request: Json) -> Json:
    """Return a reply that is not streamed."""
    message: Json = {"role": "assistant", "content": answer.whole("text") or None}
    if reasoning := answer.whole("reasoning"):
        message["reasoning_content"] = reasoning
    if answer.calls:
        message["tool_calls"] = list(map(_call, answer.calls))
    choice = {"index": 0, "message": message, "finish_reason": STOPS[answer.stop]}
    return _head("chat.completion", id, request) | {"choices": [choice], "usage": USAGE}


def events(answer: Answer, id: str, request: Json) -> Iterator[Sent]:
    """Yield the events of a streamed reply. Usage comes only if it is asked for, as at OpenAI."""
    head = _head("chat.completion.chunk", id, request)

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield Sent(chunk({"role": "assistant", "content": ""}))
    for index, part in enumerate(answer.parts):
        if part.kind == "call":
            opening = {"index": index} | _call(Call(part.id, part.name, ""))
            yield Sent(chunk({"tool_calls": [opening]}))
        for piece in part.pieces:
            fragment = {"index": index, "function": {"arguments": piece}}
            channel = _CHANNELS.get(part.kind)
            yield Sent(chunk({channel: piece} if channel else {"tool_calls": [fragment]}), True)
    yield Sent(chunk({}, STOPS[answer.stop]))
    if at(request, "stream_options.include_usage"):
        yield Sent(head | {"choices": [], "usage": USAGE})
    yield Sent("[DONE]")


def _head(kind: str, id: str, request: Json) -> Json:
    model = request.get("model")
    return {"id": f"chatcmpl-{id}", "object": kind, "created": int(time.time()), "model": model}


def read_whole(reply: Json, heard: Heard) -> None:
    """Take in a reply that was not streamed."""
    _read(reply, "message", heard)


def read_event(event: Json, heard: Heard) -> None:
    """Take in one event."""
    _read(event, "delta", heard)


def _read(reply: Json, holder: str, heard: Heard) -> None:
    for choice in list_at(reply, "choices"):
        said = at(choice, holder)
        heard.text += text_at(said, "content")
        heard.reasoning += text_at(said, "reasoning_content") or text_at(said, "reasoning")
        for position, call in enumerate(list_at(said, "tool_calls")):
            place = str(at(call, "index")) if holder == "delta" else position
            name, arguments = text_at(call, "function.name"), text_at(call, "function.arguments")
            heard.add_to_call(place, text_at(call, "id"), name, arguments)
        if reason := text_at(choice, "finish_reason"):
            heard.stop, heard.ended = reason, True
        if reason == "error":
            heard.error = heard.error or 'finish_reason "error"'
    if isinstance(usage := reply.get("usage"), dict):
        heard.usage = usage
