"""A TCP connection, plain or with TLS, that knows when its bytes arrived.

Linux notes the time of each packet, so a read that comes late still gets the true time. But TCP
reports one time for a read, that of its last packet, so sockets must still be read promptly.
"""

import asyncio
import contextlib
import os
import re
import socket
import ssl
import struct
import sys
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import NamedTuple, Protocol

from abreast.recipe.proxies import Proxy, authority
from abreast.wire.ask import Piece
from abreast.wire.poller import keep_up, running_poller

READ_BYTES = 64 << 10
SLICE_BYTES = 256 << 10  # copied, encrypted and written in about 0.2 ms

_SO_TIMESTAMPNS = 35  # Linux's, which the socket module has no name for
_TIMESPEC = struct.Struct("ll")
_STAMP_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)


class Receiver(Protocol):
    """What a link reports to."""

    def data_received(self, data: bytes, arrived: float, overdue_s: float) -> None:
        """Take bytes, the monotonic time of the last, and how overdue a look at them was then."""

    def connection_lost(self, exc: Exception | None) -> None:
        """Learn that the other side has closed."""


class ProxyError(OSError):
    """The proxy is the obstacle. The text says what it did, as in "wants a login"."""


class Tls:
    """TLS between memory buffers, which leaves the socket and its timestamps to the link.

    It runs inside the `outer` session, if there is one with a proxy.
    """

    def __init__(self, context: ssl.SSLContext, host: str, outer: "Tls | None" = None) -> None:
        self._outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.closed = False  # by the other side

    async def shake_hands(self, sock: socket.socket) -> None:
        """Raises `OSError`, or its subclass `ssl.SSLError`."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                self._session.do_handshake()
                break
            except ssl.SSLWantReadError:
                await loop.sock_sendall(sock, self.encrypt(b""))
            if not (data := await loop.sock_recv(sock, READ_BYTES)):
                raise ConnectionResetError("it closed during the TLS handshake")
            self._incoming.write(self._outer.decrypt(data) if self._outer else data)
        await loop.sock_sendall(sock, self.encrypt(b""))

    def encrypt(self, data: bytes) -> bytes:
        """Return the bytes to send, after any that TLS itself has to say."""
        if data:
            self._session.write(data)
        return self._outer.encrypt(self._outgoing.read()) if self._outer else self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        """Return the content of the records that these bytes complete."""
        self._incoming.write(self._outer.decrypt(data) if self._outer else data)
        parts: list[bytes] = []
        with contextlib.suppress(ssl.SSLWantReadError):
            while self._incoming.pending and not self.closed:
                parts.append(self._session.read(READ_BYTES))
                self.closed = not parts[-1]
        return b"".join(parts)


class Link:
    """A connected socket. Nothing is read until `report_to` is called."""

    def __init__(self, sock: socket.socket, tls: Tls | None) -> None:
        self.closed = False
        self.kernel_stamped = False  # the latest read
        self.held_up_s = 0.0  # the loop's lateness when the latest request had to wait for it
        self._socket, self._tls, self._poller = sock, tls, running_poller()
        self._arrived = 0.0
        self._slices: Iterator[bytes] = iter(())
        self._unsent: Piece = b""
        self._blocked = False

    def report_to(self, receiver: Receiver) -> None:
        """Start reading."""
        self._receiver = receiver
        self._poller.add(self._socket, self._read)

    @property
    def writing(self) -> bool:
        """Whether the kernel has yet to take some of the request."""
        return bool(self._unsent)

    def load(self, pieces: Iterable[Piece], *, just_connected: bool) -> None:
        """Do all that comes before a request's first write, and await its reply."""
        self.held_up_s = self._poller.late_s if just_connected else 0.0
        self._slices = _in_slices(pieces)
        self._unsent = self._next_slice()
        self._poller.start_awaiting(self._socket)

    def write(self) -> None:
        """Write as much as the kernel takes, and the rest once it has room."""
        while self._unsent:
            try:
                sent = self._socket.send(self._unsent)
            except BlockingIOError:
                self._blocked = True
                self._poller.loop.add_writer(self._socket.fileno(), self._write_on)
                return
            except OSError as error:
                self._read()  # a server that refuses a large request may have said why
                self._lose(error)
                return
            self._unsent = memoryview(self._unsent)[sent:] or self._next_slice()
            if self._unsent:
                keep_up()

    def rest(self) -> None:
        """Note that no reply is awaited."""
        self._poller.stop_awaiting(self._socket)

    def close(self) -> None:
        """Drop the socket at once, with whatever is unsent."""
        if not self.closed:
            self.closed, self._unsent, self._slices = True, b"", iter(())
            self._unblock()
            self._poller.remove(self._socket)
            self._socket.close()

    def _next_slice(self) -> bytes:
        data = next(self._slices, b"")
        return self._tls.encrypt(data) if self._tls else data

    def _write_on(self) -> None:
        self.held_up_s = max(self.held_up_s, self._poller.late_s)
        self._unblock()
        self.write()

    def _unblock(self) -> None:
        if self._blocked:
            self._blocked = False
            self._poller.loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        poller, tls = self._poller, self._tls
        try:
            packed, stamps, _, _ = self._socket.recvmsg(READ_BYTES, _STAMP_BYTES)
            arrived = monotonic()
            data = tls.decrypt(packed) if tls else packed
        except BlockingIOError:
            return
        except OSError as error:
            self._lose(error)
            return
        if data:
            self.kernel_stamped = False
            if stamps:
                seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2])
                stamp = seconds - poller.wall_clock_lead_s + nanoseconds * 1e-9
                if stamp < arrived:
                    # An older one waited for a lost packet, or the wall clock has been set.
                    in_order = poller.looked_before < stamp > self._arrived
                    arrived = stamp if in_order else max(poller.looked_before, self._arrived)
                    self.kernel_stamped = True
            self._arrived, poller.has_stamps = arrived, self.kernel_stamped
            self._receiver.data_received(data, arrived, arrived - poller.due)
        if not packed or (tls and tls.closed):
            self._lose(None)

    def _lose(self, error: Exception | None) -> None:
        if not self.closed:
            self._receiver.connection_lost(error)
            self.close()


class Destination(NamedTuple):
    """A server, and the way to it."""

    host: str
    port: int
    secure: bool
    proxy: Proxy | None
    context: ssl.SSLContext | None  # if the server or the proxy needs TLS


async def open_link(to: Destination, timeout_s: float) -> Link:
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
        link = Link(sock, tls)
        unless_open.pop_all()
        return link


def reason_of(error: OSError, timeout_s: float) -> str:
    """Say why `open_link` failed."""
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
            _ask_for_timestamps(sock)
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


def _ask_for_timestamps(sock: socket.socket) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a sandbox may have none
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def _in_slices(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """Join small pieces and cut large ones, so that no large body is ever copied whole."""
    taken: list[Piece] = []
    room = SLICE_BYTES
    for piece in pieces:
        left = piece
        while len(left) >= room:
            view = memoryview(left)
            yield b"".join([*taken, view[:room]])
            taken, left, room = [], view[room:], SLICE_BYTES
        taken.append(left)
        room -= len(left)
    yield b"".join(taken)
