"""The scripted upstream. It serves the three APIs, and tells a listener what arrives.

A marker in the prompt names the script that it answers with, so it needs no state.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from time import monotonic
from typing import Literal, NamedTuple

from aiohttp import web

from abreast.conformance.paths import at, compact, parsed, text_at
from abreast.serving.dialects import APIS, DIALECTS, Dialect, messages, refusal
from abreast.serving.hosting import bind, hosting, url_of
from abreast.serving.neutral import Api, Json, Part, Reply, Request, Stop, Usage, event

DEFAULT_PORT = 8399
PAUSE_S = 1.0
RETRY_AFTER_S = 2
# An error waits this long, so that requests sent together all arrive before a gateway sees one.
ERROR_DELAY_S = 0.3
ERROR_WORDS = "The scripted upstream failed on purpose."
TOO_LONG = "prompt is too long"  # by which agents know that they must compact
SIGNATURE = "c2NyaXB0ZWQtc2lnbmF0dXJl"

# No two figures or sums of figures are alike, so a mix-up cannot pass.
USAGE = Usage(input=1555, output=13, cached=1024, written={"short": 256, "long": 64}, reasoning=7)

_MARKER = re.compile(rb"abreast-check:(?P<script>[a-z-]+):(?P<nonce>\w+)")
_LARGEST_BODY = 64 << 20
_PIECES_BETWEEN_PAUSES = 8
_FIRST_OF_BYTES, _APART_S = re.compile(rb"[\xe0-\xf4]"), 0.03
_BULK = "bulk " * 2000


class Script(NamedTuple):
    """What the upstream does. Pieces are counted from 1, across all parts."""

    parts: tuple[Part, ...] = ()
    stop: Stop = "end"
    gap_s: float = 0.0
    pauses_after: tuple[int, ...] = ()
    breaks: Literal["error", "cut"] | None = None  # after the last piece, in place of an ending
    status: int = 200
    splits: bool = False  # an event, within a character, as any network may

    @property
    def reply(self) -> Reply:
        """What it says, if nothing breaks."""
        return Reply(self.parts, self.stop, USAGE, "END" if self.stop == "sequence" else None)


def marker(script: str, nonce: str) -> str:
    """Return the words that choose a script. The nonce tells one request from another."""
    return f"abreast-check:{script}:{nonce}"


def _words(count: int) -> tuple[str, ...]:
    return tuple(f"word{number} " for number in range(1, count + 1))


def _call(id: str, tool: str, arguments: dict[str, object]) -> Part:
    text = compact(arguments)
    return Part("call", tuple(text[n : n + 7] for n in range(0, len(text), 7)), id, tool)


def _paced(kind: Literal["text", "call"]) -> Script:
    """Four runs of small pieces, each before a pause. 80 KB in the last overflows any block."""
    run = _PIECES_BETWEEN_PAUSES
    words = _words(4 * run + 1)
    pieces = (*words[: 3 * run], *[_BULK] * run, *words[3 * run :])
    pauses = (run, 2 * run, 3 * run, 5 * run)
    if kind == "text":
        return Script((Part(kind, pieces),), gap_s=0.01, pauses_after=pauses)
    pieces = ('{"text":"' + pieces[0], *pieces[1:-1], pieces[-1] + '"}')
    call = Part(kind, pieces, "call_paced", "write_file")
    return Script((call,), "tools", gap_s=0.01, pauses_after=pauses)


# White space at the edges, text outside ASCII, and words that look like the stream's own framing.
_TEXT = Part(
    "text", ("Scripted", " reply:", "\n\n", "  naïve 日本語 🙂", ' "a\\b" <i>', " data: [DONE] ")
)
_REASONING = Part("reasoning", ("Thinking", " it", " over."), signature=SIGNATURE)
_CALLS = (
    _call("call_first", "write_file", {"text": 'naïve "日本語"\n', "lines": [1, 20]}),
    _call("call_second", "list_files", {"folder": "src"}),
)
_ENCRYPTED = Part("reasoning", (), signature="ZW5jcnlwdGVk+/cmVhc29uaW5n==")
# All that one turn of an agent may hold. Only chat has a place for a call's signature.
_TURN = (
    _REASONING,
    _ENCRYPTED,
    _TEXT,
    _CALLS[0]._replace(signature="c2lnbmVkLWNhbGw="),
    _CALLS[1],
    _call("call_third", "list_files", {}),
)

SCRIPTS = {
    "text": Script((_TEXT,)),
    "limit": Script((_TEXT,), "limit"),
    "stop-sequence": Script((_TEXT,), "sequence"),
    "filtered": Script((_TEXT,), "filter"),
    "reasoning": Script((_REASONING, _TEXT)),
    "encrypted": Script((_ENCRYPTED, _TEXT)),
    "tools": Script(_CALLS, "tools"),
    "agent-turn": Script(_TURN, "tools", splits=True),
    "paced-text": _paced("text"),
    "paced-tool": _paced("call"),
    "slow": Script((Part("text", _words(50)),), gap_s=0.1),
    "stream-error": Script((Part("text", _words(4)),), gap_s=0.1, breaks="error"),
    "stream-cut": Script((Part("text", _words(4)),), gap_s=0.1, breaks="cut"),
    "server-error": Script(status=500),
    "rate-limit": Script(status=429),
    "too-long": Script(status=400),
}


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
    over: asyncio.Future[None] = field(default_factory=asyncio.Future)


@contextlib.asynccontextmanager
async def listening(
    host: str, port: int, on_arrival: Callable[[Arrival], None], models: Sequence[str] = ()
) -> AsyncIterator[str]:
    """Serve for the length of the block, and yield the base URL. Port 0 takes a free one.

    It answers for any model, and lists `models` for the gateways that route by its list.
    """
    listed = [
        {"id": name, "object": "model", "created": 0, "owned_by": "abreast"} for name in models
    ]

    async def handle(http: web.Request) -> web.StreamResponse:
        if http.method != "POST":  # gateways ask for models and for health
            return web.json_response({"object": "list", "data": listed, "status": "ok"})
        arrival = _arrival(http, await http.read())
        on_arrival(arrival)
        try:
            return await _answer(http, arrival)
        finally:
            arrival.over.set_result(None)

    application = web.Application(client_max_size=_LARGEST_BODY)
    application.router.add_route("*", "/{path:.*}", handle)
    fix = "Move the scripted upstream with --upstream-port or --upstream-host."
    with bind(host, port, fix=fix) as listener:
        async with hosting(application, listener):
            yield f"{url_of(*listener.getsockname()[:2])}/v1"


def _arrival(http: web.Request, data: bytes) -> Arrival:
    path, body, found = http.path.rstrip("/"), parsed(data), _MARKER.search(data)
    return Arrival(
        path=http.path,
        api=next((api for api in APIS if path.endswith(DIALECTS[api].PATH)), None),
        headers={name.lower(): ",".join(http.headers.getall(name)) for name in http.headers},
        body=body if isinstance(body, dict) else {},
        size=len(data),
        script=found["script"].decode() if found else None,
        nonce=found["nonce"].decode() if found else None,
    )


async def _answer(http: web.Request, arrival: Arrival) -> web.StreamResponse:
    # Either vendor's client can read an error in Anthropic's form.
    if arrival.api is None:
        paths = ", ".join(f"/v1{dialect.PATH}" for dialect in DIALECTS.values())
        return refusal(messages, 404, f"The scripted upstream serves {paths}.")
    if not arrival.body:
        return refusal(messages, 400, "The body is not a JSON object.")
    if (script := SCRIPTS.get(arrival.script or "text")) is None:
        return refusal(messages, 400, f"The scripts are: {', '.join(SCRIPTS)}.")
    # Not `dialect.read`, which refuses a request that a gateway has spoilt: the checks judge that.
    request = Request(
        model=text_at(arrival.body, "model").encode(errors="replace").decode(),  # lone surrogates
        stream=bool(arrival.body.get("stream")),
        streams_usage=bool(at(arrival.body, "stream_options.include_usage")),
    )
    dialect = DIALECTS[arrival.api]
    if request.stream and script.status == 200:
        return await _stream(http, arrival, dialect, request, script)
    if script.status == 200 and not script.breaks:
        response = web.json_response(dialect.whole(request, script.reply))
    else:
        await asyncio.sleep(ERROR_DELAY_S)
        words = (TOO_LONG, "context_length_exceeded") if script.status == 400 else (ERROR_WORDS,)
        response = refusal(dialect, 500 if script.breaks else script.status, *words)
        if response.status == 429:
            response.headers["retry-after"] = str(RETRY_AFTER_S)
    arrival.finished = True
    return response


async def _stream(
    http: web.Request, arrival: Arrival, dialect: Dialect, request: Request, script: Script
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    events = chain(dialect.opening(request), dialect.events(request, script.reply))
    pieces = sum(len(part.pieces) for part in script.parts)
    with contextlib.suppress(ConnectionError):  # The client left.
        await response.prepare(http)
        for data, is_piece in events:
            cut = found.end() if script.splits and (found := _FIRST_OF_BYTES.search(data)) else 0
            if cut:
                await response.write(data[:cut])
                await asyncio.sleep(_APART_S)
            await response.write(data[cut:])
            if not is_piece:
                continue
            arrival.pieces_sent += 1
            # Sleeps are relative, so a stall of ours lengthens the reply and never bunches it.
            if arrival.pieces_sent in script.pauses_after:
                await asyncio.sleep(PAUSE_S)
                arrival.pauses_ended.append(monotonic())
            elif script.gap_s:
                await asyncio.sleep(script.gap_s)
            if script.breaks and arrival.pieces_sent == pieces:
                break
        if script.breaks == "error":
            await response.write(event(dialect.stream_error(ERROR_WORDS)).data)
        elif script.breaks == "cut" and http.transport:
            http.transport.close()
        arrival.finished = True
    return response
