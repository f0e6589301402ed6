"""Put the models, the gateways and the router on one port."""

import asyncio
import errno
import math
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import ClientSession, ClientTimeout, TCPConnector, web

from abreast.errors import InputError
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

    with _bind(host, port) as listener:
        base_url = _base_url(listener)
        # No pool limit or timeout: the models' queues are the only place where a request waits.
        async with ClientSession(
            base_url, connector=TCPConnector(limit=0), timeout=ClientTimeout()
        ) as upstream:
            app = _application(slots, upstream, gateway_delay_ms)
            # Cancelling the handler of a client that disconnects is what frees its slot.
            runner = web.AppRunner(
                app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1
            )
            await runner.setup()
            try:
                await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
                yield base_url
            finally:
                await runner.cleanup()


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


def _bind(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port", fix="Use 1 to 65535, or 0 for a free one.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem, fix = "the port is in use", "Choose another, or 0 for a free one."
        else:
            problem, fix = f"cannot listen: {error.strerror}", "Check the host and the port."
        raise InputError(problem, place=f"{host}:{port}", fix=fix) from error


def _base_url(listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    address = _LOOPBACK_OF_WILDCARD.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
