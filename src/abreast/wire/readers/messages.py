"""Anthropic Messages: what each event of the reply means."""

import re
from typing import Any

import msgspec

from abreast.wire.reply import Reply
from abreast.wire.usage import read_usage
from abreast.wire.values import error_words, table_in, text_in, text_under

REPLY_NAME = "a Messages object"
LAST_EVENT = re.compile(rb'"type": *"message_stop"[^\r\n]*[\r\n]')
ENDS_WITH_DONE = False
TOKEN_TEXT = text_under(b"text|thinking|partial_json")


def read_chunk(chunk: dict[str, Any], arrived: float, reply: Reply) -> None:
    """Add the object of one event to the reply."""
    kind = chunk.get("type")
    if kind == "content_block_delta":
        delta = table_in(chunk, "delta")
        answer = text_in(delta, "text") or text_in(delta, "partial_json") or ""
        reply.add_tokens(arrived, answer=answer, reasoning=text_in(delta, "thinking") or "")
    elif kind == "content_block_start":
        _read_blocks([table_in(chunk, "content_block")], arrived, reply)
    elif kind == "error" or chunk.get("error"):
        reply.fail(error_words(chunk))
    elif kind == "message_start":
        reply.identify(message := table_in(chunk, "message"))
        # This output count is a placeholder, which must not stand if the real one never comes.
        opening = table_in(message, "usage") | {"output_tokens": None}
        read_usage(opening, reply, cache_apart=True)
    elif kind == "message_delta":
        _read_ending(table_in(chunk, "delta"), table_in(chunk, "usage"), reply)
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
        _read_ending(whole, table_in(whole, "usage"), reply)


def _read_blocks(blocks: list[dict[str, Any]], arrived: float, reply: Reply) -> None:
    answer = reasoning = ""
    for block in blocks:
        reply.reasoned |= block.get("type") in ("thinking", "redacted_thinking")
        reasoning += text_in(block, "thinking") or ""
        answer += text_in(block, "text") or text_in(block, "name") or ""
        if arguments := table_in(block, "input"):
            answer += msgspec.json.encode(arguments).decode()
    reply.add_tokens(arrived, answer=answer, reasoning=reasoning)


def _read_ending(holder: dict[str, Any], usage: dict[str, Any], reply: Reply) -> None:
    if reason := text_in(holder, "stop_reason"):
        reply.finish(reason)
    read_usage(usage, reply, cache_apart=True)
