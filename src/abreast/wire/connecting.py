"""Open a link to a server: directly or through an HTTP proxy, plain or with TLS."""

import asyncio
import contextlib
import os
import re
import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from abreast.recipe.proxies import Proxy, authority
from abreast.wire.link import READ_BYTES, Tls, ask_for_timestamps


class ProxyError(OSError):
    """The proxy is the obstacle. The text says what it did, as in "wants a login"."""


class Destination(NamedTuple):
    """A server, and the way to it."""

    host: str
    port: int
    secure: bool
    proxy: Proxy | None
    context: ssl.SSLContext | None  # if the server or the proxy needs TLS


def destination_of(url: str, ca_file: str | None, proxy: Proxy | None) -> Destination:
    """Return the server of a URL."""
    parts = urlsplit(url)
    secure, context = parts.scheme == "https", None
    if secure or (proxy and proxy.secure):
        context = ssl.create_default_context(cafile=ca_file)
        context.options |= ssl.OP_NO_RENEGOTIATION  # a link writes only requests
    name, port = (parts.hostname or "").encode("idna"), parts.port or (443 if secure else 80)
    return Destination(name.decode(), port, secure, proxy, context)


async def open_socket(to: Destination, timeout_s: float) -> tuple[socket.socket, Tls | None]:
    """Connect, and return once a request can be written.

    Plain HTTP is written to the proxy, if there is one, and TLS goes through a tunnel.
    Raises `OSError`, or its subclass `ssl.SSLError` or `ProxyError`.
    """
    deadline, tls = asyncio.get_running_loop().time() + timeout_s, None
    with contextlib.ExitStack() as unless_open:
        try:
            async with asyncio.timeout_at(deadline):
                sock = unless_open.enter_context(await _connect(to.proxy or to))
                if to.proxy and to.proxy.secure:
                    tls = await _start_tls(sock, to.proxy.host, to.context, None)
        except OSError as error:
            if to.proxy is None:
                raise
            raise ProxyError(f"cannot be reached ({reason_of(error, timeout_s)})") from None
        async with asyncio.timeout_at(deadline):
            if to.secure and to.proxy:
                await _open_tunnel(sock, tls, authority(to.host, to.port), to.proxy)
            if to.secure:
                tls = await _start_tls(sock, to.host, to.context, tls)
        unless_open.pop_all()
        return sock, tls


def reason_of(error: OSError, timeout_s: float) -> str:
    """Say why `open_socket` failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    return str(error) or f"no answer within {timeout_s:g} s"


def login_refused(proxy: Proxy) -> str:
    """Say what a proxy's HTTP 407 means."""
    return f"{'refused the' if proxy.login else 'wants a'} user and password in its URL (HTTP 407)"


async def _connect(to: Destination | Proxy) -> socket.socket:
    """Connect to the first of a host's addresses that answers."""
    loop, errors = asyncio.get_running_loop(), []
    for family, kind, *_, address in await loop.getaddrinfo(
        to.host, to.port, type=socket.SOCK_STREAM
    ):
        with contextlib.ExitStack() as unless_open:
            try:
                sock = unless_open.enter_context(socket.socket(family, kind))
                sock.setblocking(False)
                await loop.sock_connect(sock, address)
            except OSError as error:
                errors.append(OSError(error.errno, os.strerror(error.errno or 0)))
                continue
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ask_for_timestamps(sock)
            unless_open.pop_all()
            return sock
    raise errors[-1]


async def _start_tls(
    sock: socket.socket, host: str, context: ssl.SSLContext | None, outer: Tls | None
) -> Tls:
    assert context
    await (tls := Tls(context, host, outer)).shake_hands(sock)
    return tls


async def _open_tunnel(sock: socket.socket, tls: Tls | None, server: str, proxy: Proxy) -> None:
    """Ask for a tunnel. TLS's client speaks first, so nothing follows the head of a yes."""
    loop, head = asyncio.get_running_loop(), b""
    headers = "".join(f"{name}: {value}\r\n" for name, value in proxy.headers.items())
    request = f"CONNECT {server} HTTP/1.1\r\nhost: {server}\r\n{headers}\r\n".encode()
    await loop.sock_sendall(sock, tls.encrypt(request) if tls else request)
    while not re.search(rb"\n\r?\n", head) and len(head) < READ_BYTES:
        if not (data := await loop.sock_recv(sock, READ_BYTES)):
            break
        head += tls.decrypt(data) if tls else data
    if not (answer := re.match(rb"HTTP/1\.[01] +(\d{3})[ -~]{0,60}", head)):
        raise ProxyError("gave no HTTP answer when asked for a tunnel")
    status, words = int(answer[1]), answer[0].split(maxsplit=1)[1].decode().strip()
    if status >= 500:  # it tried, and the server is what is missing
        raise ConnectionError(f"the proxy answered HTTP {words}")
    if status == 407:
        raise ProxyError(login_refused(proxy))
    if status // 100 != 2:
        raise ProxyError(f"refused a tunnel to {server} (HTTP {words})")
