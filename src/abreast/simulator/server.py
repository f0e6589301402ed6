"""Serve the models on each API, with the gateways and the router on the same port."""

import asyncio
import math
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import msgspec
from aiohttp import ClientSession, ClientTimeout, TCPConnector, web

from abreast.errors import InputError
from abreast.serving.dialects import DIALECTS, Dialect, messages, refusal, responses
from abreast.serving.hosting import bind, hosting, url_of
from abreast.serving.neutral import Event, Json, Reply
from abreast.simulator import answers, gateways, router
from abreast.simulator.caches import BlockCache, Cache, Prompt, breakpoint_cache, marker_cache
from abreast.simulator.model import CONTEXT_WINDOW_TOKENS, METRICS, SPEEDS, Model

MAX_BODY_BYTES = 128 * 2**20

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def simulate(
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    slots: int = 8,
    gateway_delay_ms: float = 8.0,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, calling `on_ready` with the base URL once listening.

    Port 0 takes a free port. Each model runs `slots` requests at once and queues the rest.
    """

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(
            port=port, host=host, slots=slots, gateway_delay_ms=gateway_delay_ms
        ) as base_url:
            if on_ready:
                on_ready(base_url)
            await stop.wait()

    # Not uvloop: its timers can fire early, and a planted delay has to be a lower bound.
    asyncio.run(until_signalled())


@asynccontextmanager
async def listening(
    *, port: int = 0, host: str = "127.0.0.1", slots: int = 8, gateway_delay_ms: float = 8.0
) -> AsyncIterator[str]:
    """Serve on the running event loop for the length of the block, and yield the base URL."""
    if slots < 1:
        raise InputError(f"a model cannot have {slots} slots", fix="Give it 1 or more.")
    if not 0 <= gateway_delay_ms < math.inf:
        raise InputError(f"a gateway cannot wait {gateway_delay_ms} ms", fix="Use 0 or more.")

    with bind(host, port, fix="Choose another host or port, or port 0 for a free one.") as listener:
        address, port = listener.getsockname()[:2]
        base_url = url_of(_LOOPBACK_OF_WILDCARD.get(address, address), port)
        # No pool limit or timeout: the models' queues are the only place where a request waits.
        session = ClientSession(base_url, connector=TCPConnector(limit=0), timeout=ClientTimeout())
        async with session, hosting(_application(slots, session, gateway_delay_ms), listener):
            yield base_url


class _Served(NamedTuple):
    """A model, and how it caches."""

    model: Model
    cache: Cache
    messages_cache: Cache | None = None  # if it has another for that API
    refuses_breakpoints: bool = False


def _models(slots: int) -> dict[str, _Served]:
    """Return three models like a local server's, and a small one for each hosted kind of cache."""
    small = partial(Model, SPEEDS["sim-small"], slots)
    caches = {"sim-small": BlockCache(32), "sim-large": BlockCache(32)}
    caches["sim-agent"] = BlockCache(256, capacity_tokens=2**26)  # hundreds of full-size prompts
    return {
        name: _Served(Model(SPEEDS[name], slots), cache, marker_cache(least_tokens=0))
        for name, cache in caches.items()
    } | {
        "sim-gpt-5": _Served(small(), BlockCache(128, 1024), refuses_breakpoints=True),
        "sim-gpt-5.5": _Served(small(), BlockCache(2048), refuses_breakpoints=True),
        "sim-gpt-5.6": _Served(small(), breakpoint_cache()),
        "sim-claude": _Served(small(), marker_cache()),
    }


def _application(slots: int, upstream: ClientSession, gateway_delay_ms: float) -> web.Application:
    models = _models(slots)
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    listed = [{"id": m, "object": "model", "created": 0, "owned_by": "simulator"} for m in models]
    app.router.add_get("/health", partial(_page, {"status": "ok"}))
    app.router.add_get("/v1/models", partial(_page, {"object": "list", "data": listed}))
    app.router.add_get("/metrics", partial(_metrics, models))
    for dialect in DIALECTS.values():
        app.router.add_post(f"/v1{dialect.PATH}", partial(_answer, dialect, models))
    app.add_routes(gateways.routes(upstream, gateway_delay_ms))
    app.add_routes(router.routes(upstream))
    return app


async def _page(page: Json, _: web.Request) -> web.Response:
    return web.json_response(page)


async def _metrics(models: Mapping[str, _Served], _request: web.Request) -> web.Response:
    page = ""
    for series, meaning in METRICS.items():
        page += f"# HELP simulator_{series} {meaning}\n"
        page += f"# TYPE simulator_{series} {'counter' if series.endswith('_total') else 'gauge'}\n"
        for name, (model, *_) in models.items():
            page += f'simulator_{series}{{model="{name}"}} {model.counts[series]}\n'
    return web.Response(text=page)


async def _answer(
    dialect: Dialect, models: Mapping[str, _Served], http: web.Request
) -> web.StreamResponse:
    body = await http.read()
    arrived = time.monotonic()
    try:
        request = dialect.read(body, http.headers)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return refusal(dialect, 400, f"Invalid request body: {error}.", "invalid_request")
    if (served := models.get(_model_for(request.model))) is None:
        problem = f"The model `{request.model}` does not exist. Use one of {', '.join(models)}."
        return refusal(dialect, 404, problem, "model_not_found")
    if served.refuses_breakpoints and any(message.breakpoint for message in request.messages):
        problem = "`prompt_cache_breakpoint` is not supported on this model."
        return refusal(dialect, 400, problem, "invalid_parameter")
    key = f"{request.model} {request.cache_key}"  # names that share a model share no prefix
    prompt = Prompt(request.messages, key, request.implicit_breakpoint)
    cache = (dialect is messages and served.messages_cache) or served.cache
    part, tokens, stop = answers.reply_to(request)
    if part.is_freeform and dialect is not responses:
        problem = f"The script's arguments for `{part.name}` are not a JSON object."
        return refusal(dialect, 400, problem, "invalid_request")
    if prompt.tokens + tokens > CONTEXT_WINDOW_TOKENS:
        problem = (
            f"This model's maximum context length is {CONTEXT_WINDOW_TOKENS} tokens. You sent "
            f"{prompt.tokens} and asked for {tokens} more."
        )
        return refusal(dialect, 400, problem, "context_length_exceeded")
    parts = [part._replace(pieces=list(islice(cycle(part.pieces), tokens)))]
    generation = served.model.generate(
        prompt, tokens, cache if request.use_cache else None, arrived
    )

    if not request.stream:
        async with generation as (usage, steps):
            async for _ in steps:
                pass
        return web.json_response(dialect.whole(request, Reply(parts, stop, usage)))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):  # The client left.
        await response.prepare(http)
        await response.write(b"".join(event.data for event in dialect.opening(request)))
        async with generation as (usage, steps):
            events = dialect.events(request, Reply(parts, stop, usage))
            async for _ in steps:
                await response.write(_through_next_piece(events))
        await response.write_eof(b"".join(event.data for event in events))
    return response


def _model_for(name: str) -> str:
    """Agents ask for real models by name. A wrong name of the simulator's own is a typo."""
    return name if name.startswith("sim-") else "sim-claude" if "claude" in name else "sim-small"


def _through_next_piece(events: Iterator[Event]) -> bytes:
    data, is_piece = next(events)
    return data if is_piece else data + _through_next_piece(events)
