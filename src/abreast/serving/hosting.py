"""Serve a web application on a port."""

import errno
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http_exceptions import BadHttpMessage

from abreast.errors import InputError

# Routers try gRPC on a worker first. The 400 tells them all, and its traceback would alarm a user.
_LOG = logging.getLogger(__name__)
_LOG.addFilter(lambda log: not (log.exc_info and isinstance(log.exc_info[1], BadHttpMessage)))


def bind(host: str, port: int, *, fix: str) -> socket.socket:
    """Return a listening socket, or raise `InputError` with this fix. Port 0 takes a free one."""
    place = f"{host}:{port}"
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port", place=place, fix=fix)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        problem = "the port is in use" if in_use else f"cannot listen: {error.strerror}"
    except TypeError:  # a name that cannot be encoded
        problem = "cannot listen: no such address"
    raise InputError(problem, place=place, fix=fix)


def url_of(host: str, port: int) -> str:
    """Return the URL of an address, without a path."""
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def hosting(application: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    """Answer requests for the length of the block."""
    # Cancelling its handler is how a request learns that its client has left.
    runner = web.AppRunner(
        application, handler_cancellation=True, access_log=None, logger=_LOG, shutdown_timeout=0.1
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
        yield
    finally:
        await runner.cleanup()
