"""The command line, and the life of the server."""

import argparse
import asyncio
import os
import signal

from aiohttp import web

from .app import build_app
from .service import Options, Service
from .upstream import open_session


def main() -> None:
    """Serve until SIGINT or SIGTERM."""
    parser = argparse.ArgumentParser(
        prog="standin", description="A stand-in for the OpenAgents service, on loopback."
    )
    parser.add_argument("--upstream", required=True, help="base URL of a chat-completions server")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    parser.add_argument(
        "--deployment", choices=["buffered", "streamed", "relay"], default="streamed"
    )
    parser.add_argument("--prefix", default="/api/v1", help="the only API prefix served")
    parser.add_argument("--delay-ms", type=float, default=8, help="the proxy's own delay")
    parser.add_argument("--buffered-cap", type=int, default=4096, help="output cap when buffered")
    parser.add_argument("--revision", choices=["newest", "earlier"], default="newest")
    token = os.environ.get("OPENAGENTS_TOKEN", "")
    options = Options(token=token, **vars(parser.parse_args()))
    if not token:
        parser.error("set OPENAGENTS_TOKEN to the account token that the stand-in should accept")
    if not options.upstream.startswith(("http://", "https://")):
        parser.error("--upstream must start with http:// or https://")
    if not options.prefix.startswith("/") or options.prefix.endswith("/"):
        parser.error("--prefix must look like /api/v1")
    try:
        asyncio.run(_serve(options))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {options.port}: {error}; choose another --port")


async def _serve(options: Options) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_session() as session:
        service = Service(options, session)
        # A client that leaves must not cancel its handler: the call goes on, and is metered.
        runner = web.AppRunner(
            build_app(service), access_log=None, handler_cancellation=False, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", options.port, backlog=1024).start()
            service.origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
            print(service.origin, flush=True)
            await stop.wait()
        finally:
            await runner.cleanup()
