"""Anthropic Messages: what each event of the reply means."""

import re
from typing import Any

import msgspec

from abreast.wire.reply import (
    Reply,
    as_amount,
    count_in,
    error_words,
    table_in,
    text_in,
    text_under,
)

REPLY_NAME = "a Messages object"
LAST_EVENT = re.compile(rb'"type": *"message_stop"[^\r\n]*[\r\n]')
ENDS_WITH_DONE = False
TOKEN_TEXT = text_under(b"text|thinking|partial_json")

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


def read_chunk(chunk: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add the object of one event to the reply."""
    kind = chunk.get("type")
    if kind == "content_block_delta":
        delta = table_in(chunk, "delta")
        answer = text_in(delta, "text") or text_in(delta, "partial_json")
        reply.add_tokens(arrived, answer=answer, reasoning=text_in(delta, "thinking"))
    elif kind == "content_block_start":
        _read_blocks([table_in(chunk, "content_block")], arrived, reply)
    elif kind == "error" or chunk.get("error"):
        reply.fail(error_words(chunk))
    elif kind == "message_start":
        reply.identify(message := table_in(chunk, "message"))
        # This output count is a placeholder, which must not stand if the real one never comes.
        _read_usage(table_in(message, "usage") | {"output_tokens": None}, reply)
    elif kind == "message_delta":
        _read_stop(table_in(chunk, "delta"), reply)
        _read_usage(table_in(chunk, "usage"), reply)
    elif kind == "message_stop":
        reply.closed = True


def read_whole(whole: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add an unstreamed reply."""
    if whole.get("type") == "error" or whole.get("error"):
        reply.fail(error_words(whole))
    elif isinstance(content := whole.get("content"), list):
        reply.identify(whole)
        reply.closed = True
        _read_blocks([block for block in content if type(block) is dict], arrived, reply)
        _read_stop(whole, reply)
        _read_usage(table_in(whole, "usage"), reply)


def _read_blocks(blocks: list[dict[str, Any]], arrived: float, reply: Reply) -> None:
    answer = reasoning = ""
    for block in blocks:
        reasoning += text_in(block, "thinking") or ""
        answer += text_in(block, "text") or text_in(block, "name") or ""
        if arguments := table_in(block, "input"):
            answer += msgspec.json.encode(arguments).decode()
    reply.add_tokens(arrived, answer=answer, reasoning=reasoning)


def _read_stop(holder: dict[str, Any], reply: Reply) -> None:
    if (reason := text_in(holder, "stop_reason")) == "error":
        reply.fail('the stop reason is "error"')
    elif reason:
        reply.finish_reason = _FINISH_REASONS.get(reason, reason)


def _read_usage(news: dict[str, Any], reply: Reply) -> None:
    usage = reply.update_usage(news)
    reply.claimed_cost_usd = as_amount(usage.get("cost"))
    # Fast mode has its own prices, as a service tier does.
    reply.service_tier = "fast" if usage.get("speed") == "fast" else text_in(usage, "service_tier")
    fresh = count_in(usage, "input_tokens")
    read = count_in(usage, "cache_read_input_tokens")
    written = count_in(usage, "cache_creation_input_tokens")
    reply.output_tokens = count_in(usage, "output_tokens")
    reply.reasoning_tokens = count_in(table_in(usage, "output_tokens_details"), "thinking_tokens")
    # A translating gateway opens with zeros, and leaves them if it never learns the counts.
    if fresh is not None and (total := fresh + (read or 0) + (written or 0)):
        reply.input_tokens, reply.cached_tokens, reply.cache_write_tokens = total, read, written
        by_lifetime = table_in(usage, "cache_creation")
        reply.long_cache_write_tokens = count_in(by_lifetime, "ephemeral_1h_input_tokens")
    elif not reply.output_tokens:
        reply.output_tokens = None
