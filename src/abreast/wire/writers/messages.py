"""Anthropic Messages: the request body, with its cache markers."""

import itertools
from operator import itemgetter

from abreast.wire.ask import TOOL_SCHEMA, Ask, Body, Pieces, Said, array, body_of, cut_tail
from abreast.wire.poller import keep_up

# From a marker, the server looks through this many blocks for a prefix that it has cached.
LOOK_BACK_BLOCKS = 20

_ROLES = {"call": "assistant", "result": "user"}
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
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
