"""Anthropic Messages: the request body with its cache markers, and what each event means."""

import itertools
import re
from operator import itemgetter
from typing import Any

import msgspec

from abreast.wire.ask import TOOL_SCHEMA, Ask, Body, Pieces, Said, array, body_of, cut_tail
from abreast.wire.poller import keep_up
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
# From a marker, the server looks through this many blocks for a prefix that it has cached.
LOOK_BACK_BLOCKS = 20

_ROLES = {"call": "assistant", "result": "user"}
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


def request_body(ask: Ask) -> Body:
    """Return a request in which each message is a block, and adjacent ones share their role's turn.

    Blocks are built without their closing brace, which a marker may take the place of.
    """
    tools = [_definition(*tool) for tool in ask.tools()]
    system = [_text(text) for text in ask.texts("system") if text]
    dialogue, lasting = _dialogue(ask)
    opening = len(tools) + len(system)
    marker = _MARKERS.get(ask.cache_lifetime or "", b"}")
    ends = dict.fromkeys(_marked_blocks(opening, opening + lasting), marker)
    unclosed = itertools.chain(tools, system, map(_block, dialogue))
    blocks = [(*block, ends.get(index, b"}")) for index, block in enumerate(unclosed)]
    roles = (_ROLES.get(said.kind, said.kind) for said in dialogue)
    turns = itertools.groupby(zip(roles, blocks[opening:], strict=True), key=itemgetter(0))
    return body_of(
        {"stream": ask.stream, **ask.fields},
        tools=array(blocks[: len(tools)]) if tools else None,
        system=array(blocks[len(tools) : opening]) if system else None,
        messages=array(
            (b'{"role":"%s","content":' % role.encode(), *array(map(itemgetter(1), turn)), b"}")
            for role, turn in turns
        ),
    )


def _dialogue(ask: Ask) -> tuple[list[Said], int]:
    """Return the messages, and how many of them a later request may repeat.

    Only whole blocks are cached, so the tail is a block of its own, behind the last marker.
    """
    dialogue = [said for said in ask.dialogue() if said.kind != "system" and said.text]
    if not (ask.tail_bytes and ask.cache_lifetime):
        return dialogue, len(dialogue)
    last = dialogue[-1]
    lasting, tail = cut_tail(last.text, ask.tail_bytes)
    if lasting:
        dialogue[-1:] = last._replace(text=lasting), last._replace(kind="user", text=tail)
    return dialogue, len(dialogue) - 1


def _marked_blocks(opening: int, lasting: int) -> set[int]:
    """Return where the four markers go, given the blocks before the dialogue and up to its tail.

    Coding agents mark the end of the system prompt and their newest two messages. The fourth marker
    lets the search go on where the look-back from those ends.
    """
    newest = lasting - 1
    return {opening - 1, newest, newest - 1, newest - 1 - LOOK_BACK_BLOCKS}


def _definition(name: bytes, description: Pieces) -> Pieces:
    return b'{"name":"%s","description":"' % name, *description, b'","input_schema":' + TOOL_SCHEMA


def _text(text: Pieces) -> Pieces:
    return b'{"type":"text","text":"', *text, b'"'


def _block(said: Said) -> Pieces:
    keep_up()
    if said.kind == "call":
        head = b'{"type":"tool_use","id":"%s","name":"%s",' % (said.call_id, said.tool)
        return head, b'"input":{"input":"', *said.text, b'"}'
    if said.kind == "result":
        head = b'{"type":"tool_result","tool_use_id":"%s","content":"' % said.call_id
        return head, *said.text, b'"'
    return _text(said.text)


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
