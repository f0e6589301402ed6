"""The Anthropic Messages API, which caches only what a `cache_control` marker closes."""

import itertools
import uuid
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web

from abreast.simulator.chat import Part, text_of
from abreast.simulator.model import Generation
from abreast.simulator.prompt import Lifetime, Message, Prompt
from abreast.simulator.serving import Asked, Json, Limit, Outcome, as_text, event

PATH = "/v1/messages"
VERSION_HEADER = "anthropic-version"
MOST_MARKERS = 4


class _Marker(msgspec.Struct):
    type: Literal["ephemeral"]
    ttl: Lifetime = "5m"


class _Block(msgspec.Struct):
    type: Literal["text", "tool_use", "tool_result"]
    text: str = ""
    id: str | None = None
    name: str = ""
    input: Json = {}
    tool_use_id: str | None = None
    content: str | list[Part] | None = None
    cache_control: _Marker | None = None


class _Tool(msgspec.Struct):
    name: str
    input_schema: Json
    description: str = ""
    cache_control: _Marker | None = None


class _Turn(msgspec.Struct):
    role: Literal["user", "assistant"]
    content: str | Annotated[list[_Block], msgspec.Meta(min_length=1)]


class _Request(msgspec.Struct):
    model: str
    max_tokens: Limit
    messages: Annotated[list[_Turn], msgspec.Meta(min_length=1)]
    system: str | list[_Block] = []
    tools: list[_Tool] = []
    stream: bool | None = None
    cache_control: _Marker | None = None  # marks the last block
    cache_prompt: Any = None


class Exchange:
    """One message, with one block of text."""

    def __init__(self, body: bytes, headers: Mapping[str, str]) -> None:
        if VERSION_HEADER not in headers:
            raise ValueError(f"the header `{VERSION_HEADER}` is required")
        request = msgspec.json.decode(body, type=_Request)
        _check_tool_results(request.messages)
        messages = list(_messages(request))
        if request.cache_control:
            messages[-1] = messages[-1]._replace(marker=request.cache_control.ttl)
        _check_markers([message.marker for message in messages if message.marker])
        self.asked = Asked(
            model=request.model,
            messages=messages,
            limit=request.max_tokens,
            stream=bool(request.stream),
            use_cache=request.cache_prompt is not False,
            by_markers=True,
        )
        self._usage: Json = {}
        self._message: Json = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }

    def opening(self) -> bytes:
        """Return nothing: the first event holds the usage, which the prefill decides."""
        return b""

    def started(self, prompt: Prompt, generation: Generation) -> bytes:
        """Open the message and its block. `input_tokens` leaves the cache's part out."""
        written = generation.written_tokens
        self._usage = {
            "input_tokens": prompt.tokens - generation.cached_tokens - sum(written.values()),
            "cache_read_input_tokens": generation.cached_tokens,
            "cache_creation_input_tokens": sum(written.values()),
            "cache_creation": {
                f"ephemeral_{ttl}_input_tokens": written.get(ttl, 0) for ttl in ("5m", "1h")
            },
            "output_tokens": 1,
        }
        return (
            event({"type": "message_start", "message": self._message | {"usage": self._usage}})
            + event({"type": "content_block_start", "index": 0, "content_block": _text("")})
            + event({"type": "ping"})
        )

    def token(self, text: str) -> bytes:
        """Return a token's delta."""
        delta = {"type": "text_delta", "text": text}
        return event({"type": "content_block_delta", "index": 0, "delta": delta})

    def ending(self, outcome: Outcome) -> bytes:
        """Close the block and the message. The output count replaces the first event's."""
        delta = {"stop_reason": _stop_reason(outcome), "stop_sequence": None}
        usage = {"output_tokens": outcome.output_tokens}
        return (
            event({"type": "content_block_stop", "index": 0})
            + event({"type": "message_delta", "delta": delta, "usage": usage})
            + event({"type": "message_stop"})
        )

    def whole(self, outcome: Outcome) -> Json:
        """Return the message."""
        return self._message | {
            "content": [_text(outcome.text)],
            "stop_reason": _stop_reason(outcome),
            "usage": self._usage | {"output_tokens": outcome.output_tokens},
        }


def refusal(status: int, code: str, message: str) -> web.Response:
    """Return an error in Anthropic's form, which has no code."""
    kind = "not_found_error" if status == 404 else "invalid_request_error"
    error = {"type": "error", "error": {"type": kind, "message": message}}
    return web.json_response(error, status=status)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _stop_reason(outcome: Outcome) -> str:
    return "max_tokens" if outcome.reached_limit else "end_turn"


def _blocks(content: str | list[_Block]) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content


def _messages(request: _Request) -> Iterator[Message]:
    """Yield one entry for each block, in the order in which they are cached."""
    for tool in request.tools:
        text = as_text([tool.name, tool.description, tool.input_schema])
        yield Message("tool", text, tool.cache_control.ttl if tool.cache_control else None)
    turns = ((turn.role, turn.content) for turn in request.messages)
    for role, content in (("system", request.system or []), *turns):
        for block in _blocks(content):
            if block.type == "text" and not block.text.strip():
                raise ValueError("a text block is empty")
            text = block.text or text_of(block.content) or as_text([block.name, block.input])
            yield Message(role, text, block.cache_control.ttl if block.cache_control else None)


def _check_markers(lifetimes: list[Lifetime]) -> None:
    if len(lifetimes) > MOST_MARKERS:
        raise ValueError(f"{len(lifetimes)} blocks have `cache_control`, and {MOST_MARKERS} may")
    if ("5m", "1h") in itertools.pairwise(lifetimes):
        raise ValueError("a marker for 1h must not follow one for 5m")


def _check_tool_results(turns: list[_Turn]) -> None:
    """Adjacent turns of one role count as one, and each call's result must open the next."""
    unanswered: set[str | None] = set()
    for _, group in itertools.groupby(turns, key=lambda turn: turn.role):
        blocks = [block for turn in group for block in _blocks(turn.content)]
        results = [block.tool_use_id for block in blocks if block.type == "tool_result"]
        opening = {block.tool_use_id for block in blocks[: len(results)]}
        if not opening == set(results) == unanswered:
            raise ValueError("each `tool_use` needs a `tool_result` at the start of the next turn")
        unanswered = {block.id for block in blocks if block.type == "tool_use"}
    if unanswered:
        raise ValueError("the last `tool_use` has no `tool_result`")
