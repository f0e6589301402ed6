"""Gateways in front of the model server: a faithful one, and four with a common fault each."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from aiohttp import ClientConnectionError, ClientSession, web

from abreast.serving.dialects.messages import VERSION_HEADER

BLOCK_BYTES = 4096

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError)


async def when_complete(reply: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Release nothing until the reply has ended."""
    yield b"".join([piece async for piece in reply])


async def in_blocks(reply: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Release a block whenever one is full, and the rest at the end."""
    held = b""
    async for piece in reply:
        held += piece
        while len(held) >= BLOCK_BYTES:
            yield held[:BLOCK_BYTES]
            held = held[BLOCK_BYTES:]
    if held:
        yield held


def add_timestamp(request: Any) -> None:
    """Open the first message with one token that differs for every request."""
    holder = request
    key = next(k for k in ("system", "instructions", "input", "messages") if request.get(k))
    if key in ("input", "messages") and isinstance(request[key], list):
        holder, key = request[key][0], "content"
    if isinstance(holder[key], list):
        holder, key = holder[key][0], "text"
    holder[key] = f"[time={time.time_ns()}] " + holder[key]


def drop_markers(value: Any) -> None:
    """Drop every cache marker, as a gateway does that rebuilds requests from what it knows."""
    if isinstance(value, dict):
        value.pop("cache_control", None)
        value.pop("prompt_cache_breakpoint", None)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        drop_markers(item)


@dataclass(frozen=True, slots=True)
class Gateway:
    """What a gateway does to a request's JSON, in place, and to the reply's bytes."""

    edit: Callable[[Any], None] | None = None
    release: Callable[[AsyncIterable[bytes]], AsyncIterable[bytes]] = lambda reply: reply


GATEWAYS = {
    "streaming": Gateway(),
    "buffering": Gateway(release=when_complete),
    "blocks": Gateway(release=in_blocks),
    "cache-breaking": Gateway(edit=add_timestamp),
    "marker-dropping": Gateway(edit=drop_markers),
}


def routes(upstream: ClientSession, delay_ms: float) -> list[web.RouteDef]:
    """Return a route per gateway: `/NAME/v1/...` waits, then calls the upstream's `/v1/...`."""
    return [
        web.route("*", f"/{name}/v1/{{path:.+}}", partial(_forward, gateway, upstream, delay_ms))
        for name, gateway in GATEWAYS.items()
    ]


async def _forward(
    gateway: Gateway, upstream: ClientSession, delay_ms: float, request: web.Request
) -> web.StreamResponse:
    body = await request.read()
    if gateway.edit:
        with suppress(*_MALFORMED):  # It goes on as it is, for the model server to refuse.
            gateway.edit(parsed := msgspec.json.decode(body))
            body = msgspec.json.encode(parsed)
    await asyncio.sleep(delay_ms / 1000)
    try:
        reply = await upstream.request(
            request.method,
            f"/v1/{request.match_info['path']}",
            data=body,
            headers={"Content-Type": request.content_type}
            | {name: request.headers[name] for name in [VERSION_HEADER] if name in request.headers},
        )
    except ClientConnectionError as error:
        raise web.HTTPBadGateway(text=f"The model server did not answer: {error}") from error

    async with reply:
        response = web.StreamResponse(status=reply.status)
        response.content_type = reply.content_type
        with suppress(ConnectionError):  # The client left; closing the reply tells the upstream.
            async for piece in gateway.release(reply.content.iter_any()):
                await response.prepare(request)  # Headers are held as long as the body is.
                await response.write(piece)
    return response
