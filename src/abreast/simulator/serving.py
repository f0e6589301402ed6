"""Answer a request, whichever API it came by."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec
from aiohttp import web

from abreast.simulator import answers
from abreast.simulator.model import CONTEXT_WINDOW_TOKENS, FILLER, Generation, Model
from abreast.simulator.prompt import Message, Prompt, tokenize

DEFAULT_OUTPUT_TOKENS = 64

Json = dict[str, Any]
Limit = Annotated[int, msgspec.Meta(ge=1)]
Refusal = Callable[[int, str, str], web.Response]  # from a status, a code and a message


class Asked(NamedTuple):
    """What a request wants."""

    model: str
    messages: list[Message]
    limit: int | None
    stream: bool
    use_cache: bool = True
    by_markers: bool = False  # only what a marker closes is cached
    wants_verdict: bool = False


class Outcome(NamedTuple):
    """How a reply ended."""

    text: str
    prompt_tokens: int
    output_tokens: int
    reached_limit: bool


class Exchange(Protocol):
    """One request in one API's words. Its constructor raises ValueError for a malformed one."""

    asked: Asked

    def opening(self) -> bytes:
        """Return the events that need no model."""

    def started(self, prompt: Prompt, generation: Generation) -> bytes:
        """Take note of the prefill, and return the events that follow it."""

    def token(self, text: str) -> bytes:
        """Return a token's event."""

    def ending(self, outcome: Outcome) -> bytes:
        """Return the last events of a stream."""

    def whole(self, outcome: Outcome) -> Json:
        """Return the body of a reply that is not streamed."""


class _Reply(NamedTuple):
    words: Sequence[str]  # repeated as often as it takes
    tokens: int
    reached_limit: bool


async def answer(
    read: Callable[[bytes, Mapping[str, str]], Exchange],
    refusal: Refusal,
    models: Mapping[str, Model],
    http: web.Request,
) -> web.StreamResponse:
    """Read a request, and have its model reply."""
    try:
        exchange = read(await http.read(), http.headers)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return refusal(400, "invalid_request", f"Invalid request body: {error}.")
    asked = exchange.asked
    if (model := models.get(asked.model)) is None:
        problem = f"The model `{asked.model}` does not exist. Use {' or '.join(models)}."
        return refusal(404, "model_not_found", problem)
    prompt, reply = tokenize(asked.messages, by_markers=asked.by_markers), _reply_to(asked)
    if not asked.use_cache:
        prompt = Prompt(prompt.tokens, block_hashes=[])
    if prompt.tokens + reply.tokens > CONTEXT_WINDOW_TOKENS:
        problem = (
            f"This model's maximum context length is {CONTEXT_WINDOW_TOKENS} tokens. You sent "
            f"{prompt.tokens} and asked for {reply.tokens} more."
        )
        return refusal(400, "context_length_exceeded", problem)
    if asked.stream:
        return await _streamed(http, exchange, model, prompt, reply)
    async with model.generate(prompt, reply.tokens, reply.words) as generation:
        exchange.started(prompt, generation)
        text = "".join([token async for token in generation.tokens])
    outcome = Outcome(text, prompt.tokens, reply.tokens, reply.reached_limit)
    return web.json_response(exchange.whole(outcome))


def event(data: Json) -> bytes:
    """Return an event that is named after its `type`."""
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), msgspec.json.encode(data))


def as_text(value: Any) -> str:
    """Return what a template would make of a tool's definition or arguments: its words."""
    if isinstance(value, dict):
        return " ".join(f"{key} {as_text(item)}" for key, item in value.items())
    return " ".join(map(as_text, value)) if isinstance(value, list) else str(value)


def _reply_to(asked: Asked) -> _Reply:
    """Judge or answer the last message's question. Anything else gets filler up to the limit."""
    question, limit = answers.find_question(asked.messages[-1].text), asked.limit
    if asked.wants_verdict:
        text = answers.verdict(question)
    elif question:
        text = answers.answer(question, asked.model)
    else:
        return _Reply(FILLER, limit or DEFAULT_OUTPUT_TOKENS, reached_limit=bool(limit))
    words = re.findall(r"\S+\s*", text)
    tokens = min(limit or len(words), len(words))
    return _Reply(words, tokens, reached_limit=tokens < len(words))


async def _streamed(
    http: web.Request, exchange: Exchange, model: Model, prompt: Prompt, reply: _Reply
) -> web.StreamResponse:
    response, tokens = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), []
    with suppress(ConnectionError):  # The client left.
        await response.prepare(http)
        await response.write(exchange.opening())
        async with model.generate(prompt, reply.tokens, reply.words) as generation:
            ahead = exchange.started(prompt, generation)
            async for token in generation.tokens:
                await response.write(ahead + exchange.token(token))
                ahead = b""
                tokens.append(token)
        outcome = Outcome("".join(tokens), prompt.tokens, reply.tokens, reply.reached_limit)
        await response.write_eof(exchange.ending(outcome))
    return response
