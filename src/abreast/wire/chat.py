"""OpenAI chat completions: the request body, and what each event of the reply means."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from abreast.wire.reply import (
    Reply,
    as_amount,
    count_in,
    decode_json,
    error_words,
    table_in,
    text_in,
)
from abreast.wire.sse import Event

# JSON holds no raw line break, so no token's text can look like this.
LAST_EVENT = re.compile(rb"[\r\n]data: *\[DONE\]")


def request_body(messages: Iterable[tuple[str, bytes]], fields: dict[str, Any]) -> bytes:
    """Return a streamed request. Message text must be safe inside a JSON string already."""
    options = {"stream": True, "stream_options": {"include_usage": True}}
    parts = [msgspec.json.encode(options | fields)[:-1], b',"messages":[']
    for index, (role, text) in enumerate(messages):
        parts += (b',{"role":"' if index else b'{"role":"', role.encode(), b'","content":"')
        parts += (text, b'"}')
    return b"".join([*parts, b"]}"])


def read_event(event: Event, arrived: float, reply: Reply) -> None:
    """Add one event of a stream to the reply."""
    if event.data.strip() == b"[DONE]":
        reply.closed = True
        return
    chunk = decode_json(event.data)
    if event.name == b"error":
        words = event.data.decode(errors="replace") if chunk is None else error_words(chunk)
        reply.failure = reply.failure or ("stream_error", words or "an error event without words")
    elif isinstance(chunk, dict):
        read_object(chunk, arrived, reply)
    elif not event.name:
        reply.notes.add("unreadable_event")


def read_object(chunk: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add a streamed chunk, or a whole unstreamed completion, to the reply."""
    if chunk.get("error") or chunk.get("object") == "error":
        reply.failure = reply.failure or ("stream_error", error_words(chunk))
    reply.response_id = reply.response_id or text_in(chunk, "id")
    reply.served_model = text_in(chunk, "model") or reply.served_model
    reply.service_tier = text_in(chunk, "service_tier") or reply.service_tier
    choices = chunk.get("choices")
    if choices and isinstance(choices, list) and isinstance(choices[0], dict):
        _read_choice(choices[0], arrived, reply)
    if usage := table_in(chunk, "usage"):
        _read_usage(usage, reply)


def _read_choice(choice: dict[str, Any], arrived: float, reply: Reply) -> None:
    reply.finish_reason = text_in(choice, "finish_reason") or reply.finish_reason
    if choice.get("error") or reply.finish_reason == "error":
        words = error_words(choice) if choice.get("error") else 'the finish reason is "error"'
        reply.failure = reply.failure or ("stream_error", words)
    delta = table_in(choice, "delta") or table_in(choice, "message")
    answer, reasoning = _tokens_in(delta)
    if answer or reasoning:
        reply.token_times.append(arrived)
    if reasoning:
        reply.saw_reasoning = True
    if answer:
        reply.text.append(answer)
        if reply.first_answer is None:
            reply.first_answer = arrived


def _tokens_in(delta: dict[str, Any]) -> tuple[str, str]:
    """Return the answer's text and the reasoning's."""
    if len(delta) == 1 and isinstance(content := delta.get("content"), str):  # most chunks
        return content, ""
    answer = _text_of(delta.get("content"), "text") or text_in(delta, "refusal") or _calls(delta)
    reasoning = (
        text_in(delta, "reasoning_content")
        or text_in(delta, "reasoning")
        or _text_of(delta.get("reasoning_details"), "text", "summary")
    )
    return answer, reasoning


def _text_of(value: Any, *keys: str) -> str:
    """Return text that is given plainly, or as a list of parts with the text under some key."""
    if isinstance(value, list):
        parts = (part for part in value if isinstance(part, dict))
        return "".join(text_in(part, key) or "" for part in parts for key in keys)
    return value if isinstance(value, str) else ""


def _calls(delta: dict[str, Any]) -> str:
    calls = delta.get("tool_calls")
    if not isinstance(calls, list):
        return ""
    tables = [call.get("function") or call.get("custom") for call in calls if type(call) is dict]
    return _text_of(tables, "name", "arguments", "input")


def _read_usage(usage: dict[str, Any], reply: Reply) -> None:
    # Some servers repeat usage as it grows: later fields replace earlier ones and never add up.
    present = {key: value for key, value in usage.items() if value is not None}
    reply.raw_usage = usage = (reply.raw_usage or {}) | present
    details = table_in(usage, "prompt_tokens_details")
    reply.input_tokens = count_in(usage, "prompt_tokens")
    reply.output_tokens = count_in(usage, "completion_tokens")
    reply.cached_tokens = _first_known(
        count_in(details, "cached_tokens"),
        count_in(usage, "prompt_cache_hit_tokens"),  # DeepSeek
        count_in(usage, "cache_read_input_tokens"),  # gateways in front of Anthropic
    )
    reply.cache_write_tokens = _first_known(
        count_in(details, "cache_write_tokens"), count_in(usage, "cache_creation_input_tokens")
    )
    reply.reasoning_tokens = count_in(
        table_in(usage, "completion_tokens_details"), "reasoning_tokens"
    )
    reply.claimed_cost_usd = as_amount(usage.get("cost"))


def _first_known(*counts: int | None) -> int | None:
    return next((count for count in counts if count is not None), None)
