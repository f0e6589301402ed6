"""Put the models, the gateways and the router on one port."""

import asyncio
import math
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import ClientSession, ClientTimeout, TCPConnector, web

from abreast.errors import InputError
from abreast.serving.hosting import bind, hosting, url_of
from abreast.simulator import chat, gateways, messages, metrics, responses, router, serving
from abreast.simulator.model import SPEEDS, Model

MAX_BODY_BYTES = 128 * 2**20

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(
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


def _application(slots: int, upstream: ClientSession, gateway_delay_ms: float) -> web.Application:
    models = {name: Model(speed, slots) for name, speed in SPEEDS.items()}
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/health", _health)
    app.router.add_get("/v1/models", _list_models)
    for path, read, refusal in (
        (chat.PATH, chat.Exchange, chat.refusal),
        (responses.PATH, responses.Exchange, chat.refusal),
        (messages.PATH, messages.Exchange, messages.refusal),
    ):
        app.router.add_post(path, partial(serving.answer, read, refusal, models))
    app.add_routes(metrics.routes(models))
    app.add_routes(gateways.routes(upstream, gateway_delay_ms))
    app.add_routes(router.routes(upstream))
    return app


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _list_models(_: web.Request) -> web.Response:
    listed = [
        {"id": name, "object": "model", "created": 0, "owned_by": "simulator"} for name in SPEEDS
    ]
    return web.json_response({"object": "list", "data": listed})
