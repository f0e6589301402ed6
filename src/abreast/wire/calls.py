"""Tell a reply's tool calls from its prose. The readers only time them, and run both together."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from abreast.records import ToolCall
from abreast.wire.framing import EventFramer
from abreast.wire.http import Response
from abreast.wire.poller import keep_up
from abreast.wire.reading import unpacked
from abreast.wire.reply import Reply
from abreast.wire.values import decode_json, table_in, text_in, text_of

_SIGN_OF_A_CALL = re.compile(rb'"tool_calls": *\[\s*\{|"(?:tool_use|function_call)"')


class _Piece(NamedTuple):
    """Some prose; or, with a `place` in the reply, part of a call."""

    text: str
    place: object = None
    name: str | None = None
    is_whole: bool = False  # it stands for all earlier parts of the call


def prose_and_calls(response: Response, reply: Reply, api: str) -> tuple[str, list[ToolCall]]:
    """Return what a successful reply said, without any reasoning that came apart from it."""
    body = bytes(unpacked(response).body)
    if not _SIGN_OF_A_CALL.search(body):
        return "".join(reply.text), []
    names: dict[object, str] = {}
    texts: defaultdict[object, list[str]] = defaultdict(list)
    for text, place, name, is_whole in _PIECES[api](_objects_in(body)):
        if is_whole:
            texts[place].clear()
        texts[place].append(text)
        if name and name != names.get(place):  # some servers repeat it in every chunk
            names[place] = names.get(place, "") + name
    calls = [ToolCall(name, "".join(texts[place])) for place, name in names.items()]
    return "".join(texts[None]), calls


def _objects_in(body: bytes) -> Iterator[dict[str, Any]]:
    if isinstance(whole := decode_json(body), dict):
        yield whole
        return
    framer = EventFramer()
    for event in (*framer.feed(body), *framer.finish()):
        if isinstance(chunk := decode_json(event.data), dict):
            yield {"type": (event.name or b"").decode(errors="replace")} | chunk
        keep_up()


def _tables(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = holder.get(key)
    return [each for each in found if type(each) is dict] if type(found) is list else []


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def _of_chat(chunks: Iterator[dict[str, Any]]) -> Iterator[_Piece]:
    # Some servers give no index, or the same to every call. Then a new id begins a new call.
    latest_id: dict[str, str] = {}
    for choice in (choice for chunk in chunks for choice in _tables(chunk, "choices")[:1]):
        delta = table_in(choice, "delta") or table_in(choice, "message")
        yield _Piece(text_of(delta.get("content"), "text"))
        for position, call in enumerate(_tables(delta, "tool_calls")):
            index, function = str(call.get("index", position)), table_in(call, "function")
            if (name := text_in(function, "name")) and (id_ := text_in(call, "id")):
                latest_id[index] = id_
            place = index, latest_id.get(index)
            yield _Piece(_as_json(function.get("arguments") or ""), place, name)


def _of_messages(chunks: Iterator[dict[str, Any]]) -> Iterator[_Piece]:
    for chunk in chunks:
        index, delta = str(chunk.get("index")), table_in(chunk, "delta")
        blocks = [*enumerate(_tables(chunk, "content")), (index, table_in(chunk, "content_block"))]
        for place, block in blocks:
            yield _Piece(text_in(block, "text") or "")
            if block.get("type") == "tool_use":
                yield _Piece(_as_json(block.get("input") or ""), place, text_in(block, "name"))
        yield _Piece(text_in(delta, "text") or "")
        yield _Piece(text_in(delta, "partial_json") or "", index)


def _of_responses(chunks: Iterator[dict[str, Any]]) -> Iterator[_Piece]:
    streamed: list[_Piece] = []
    output: list[dict[str, Any]] = []
    for chunk in chunks:
        kind, item = chunk.get("type"), table_in(chunk, "item")
        place = str(chunk.get("output_index", chunk.get("item_id") or item.get("id")))
        if kind == "response.output_text.delta":
            streamed.append(_Piece(text_in(chunk, "delta") or ""))
        elif kind == "response.function_call_arguments.delta":
            streamed.append(_Piece(text_in(chunk, "delta") or "", place))
        elif item.get("type") == "function_call":
            text = _as_json(item.get("arguments") or "")
            streamed.append(_Piece(text, place, text_in(item, "name"), is_whole=bool(text)))
        output = _tables(table_in(chunk, "response") or chunk, "output") or output
    # The last event repeats the whole reply, on all but some gateways.
    if not any(item.get("type") == "function_call" for item in output) and streamed:
        yield from streamed
        return
    for number, item in enumerate(output):
        if item.get("type") == "function_call":
            yield _Piece(_as_json(item.get("arguments") or ""), number, text_in(item, "name"))
        elif item.get("type") != "reasoning":
            yield _Piece(text_of(item.get("content"), "text"))


_PIECES = {"chat": _of_chat, "messages": _of_messages, "responses": _of_responses}
