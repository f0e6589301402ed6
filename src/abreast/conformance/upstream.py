"""The scripted upstream. It serves the three APIs, and tells a listener what arrives."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from time import monotonic

from aiohttp import web

from abreast.conformance import scripts
from abreast.conformance.conversation import APIS, Answer, Api, Json
from abreast.conformance.dialects import DIALECTS, Dialect
from abreast.conformance.paths import compact, parsed
from abreast.serving.hosting import bind, hosting, url_of

DEFAULT_PORT = 8399

_LARGEST_BODY = 64 << 20


@dataclass
class Arrival:
    """A request as it reached the upstream, and how far its reply has come."""

    path: str
    api: Api | None  # None for a path that none of them has
    headers: dict[str, str]
    body: Json
    size: int
    script: str | None
    nonce: str | None
    pieces_sent: int = 0
    pauses_ended: list[float] = field(default_factory=list)
    finished: bool = False  # the script was played to its end
    over: asyncio.Event = field(default_factory=asyncio.Event)


@contextlib.asynccontextmanager
async def listening(
    host: str, port: int, on_arrival: Callable[[Arrival], None]
) -> AsyncIterator[tuple[str, int]]:
    """Serve for the length of the block, and yield the base URL and the port. 0 takes any port."""

    async def handle(request: web.Request) -> web.StreamResponse:
        if request.method != "POST":  # gateways ask for models and for health
            return web.json_response({"object": "list", "data": [], "status": "ok"})
        arrival = _arrival(request, await request.read())
        on_arrival(arrival)
        try:
            return await _answer(request, arrival)
        finally:
            arrival.over.set()

    application = web.Application(client_max_size=_LARGEST_BODY)
    application.router.add_route("*", "/{path:.*}", handle)
    fix = "Move the scripted upstream with --upstream-port or --upstream-host."
    with bind(host, port, fix=fix) as listener:
        host, port = listener.getsockname()[:2]
        async with hosting(application, listener):
            yield f"{url_of(host, port)}/v1", port


def _arrival(request: web.Request, data: bytes) -> Arrival:
    path, body, found = request.path.rstrip("/"), parsed(data), scripts.MARKER.search(data)
    return Arrival(
        path=request.path,
        api=next((api for api in APIS if path.endswith(DIALECTS[api].PATH)), None),
        headers={name.lower(): ",".join(request.headers.getall(name)) for name in request.headers},
        body=body if isinstance(body, dict) else {},
        size=len(data),
        script=found["script"].decode() if found else None,
        nonce=found["nonce"].decode() if found else None,
    )


async def _answer(request: web.Request, arrival: Arrival) -> web.StreamResponse:
    if arrival.api is None:
        paths = ", ".join(f"/v1{dialect.PATH}" for dialect in DIALECTS.values())
        return _mistake(404, f"The scripted upstream serves {paths}.")
    if not arrival.body:
        return _mistake(400, "The body is not a JSON object.")
    if (answer := scripts.SCRIPTS.get(arrival.script or "text")) is None:
        return _mistake(400, f"The scripts are: {', '.join(scripts.SCRIPTS)}.")
    dialect, id = DIALECTS[arrival.api], secrets.token_hex(12)
    if arrival.body.get("stream") and answer.status == 200:
        return await _stream(request, arrival, dialect, answer, id)
    if answer.status == 200 and not answer.breaks:
        response = web.json_response(dialect.whole(answer, id, arrival.body))
    else:
        await asyncio.sleep(scripts.ERROR_DELAY_S)
        status = 500 if answer.breaks else answer.status
        wait = {"retry-after": str(scripts.RETRY_AFTER_S)} if status == 429 else None
        response = web.json_response(dialect.refusal(status), status=status, headers=wait)
    arrival.finished = True
    return response


def _mistake(status: int, words: str) -> web.Response:
    error = {"type": "invalid_request_error", "message": words}
    return web.json_response({"type": "error", "error": error}, status=status)


async def _stream(
    request: web.Request, arrival: Arrival, dialect: Dialect, answer: Answer, id: str
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    pieces = sum(len(part.pieces) for part in answer.parts)
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        for data, is_piece in dialect.events(answer, id, arrival.body):
            await response.write(_framed(data))
            if not is_piece:
                continue
            arrival.pieces_sent += 1
            # Sleeps are relative, so a stall of ours lengthens the reply and never bunches it.
            if arrival.pieces_sent in answer.pauses_after:
                await asyncio.sleep(scripts.PAUSE_S)
                arrival.pauses_ended.append(monotonic())
            elif answer.gap_s:
                await asyncio.sleep(answer.gap_s)
            if answer.breaks and arrival.pieces_sent == pieces:
                break
        if answer.breaks == "error":
            await response.write(_framed(dialect.STREAM_ERROR))
        elif answer.breaks == "cut" and request.transport:
            request.transport.close()
        arrival.finished = True
    return response


def _framed(data: Json | str) -> bytes:
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {compact(data)}\n\n".encode(errors="replace")
