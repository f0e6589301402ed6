"""Pass a caller's connection on to the upstream, and keep each call's bytes and times.

Only HTTP's framing is read here. Each caller has a connection of its own to the upstream, which
opens and closes with it, so that a gateway's pooling and a server's hang-ups stay what they were.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from time import monotonic

import httptools
import msgspec

from abreast.proxy.ends import End
from abreast.recipe.proxies import authority
from abreast.records import CallEnding, TapCall
from abreast.wire.connecting import Destination, ProxyError, open_socket, reason_of
from abreast.wire.http import CONNECT_TIMEOUT_S, MAX_REPLY_BYTES

MOST_KEPT_BYTES = 2 * MAX_REPLY_BYTES  # of one call

_NOT_HTTP = (httptools.HttpParserError, httptools.HttpParserUpgrade)


class Seen(msgspec.Struct, gc=False):
    """A call as it passed. Until it is decoded, `call` has only what the framing tells."""

    call: TapCall
    method: bytes = b""
    target: bytes = b""
    headers: dict[str, str] = {}
    body: list[bytes] = []
    held_s: float = 0.0  # how long the request's bytes lay unread, which may hold its sender up
    reply_headers: dict[str, str] = {}
    reply: list[tuple[float, float, bytes]] = []  # when each piece left, and how long it was held
    size: int = 0
    is_too_large: bool = False  # so its bytes passed, and were not all kept


class Passage:
    """One caller's connection. The `on_` methods are httptools' callbacks for its requests."""

    def __init__(
        self,
        sock: socket.socket,
        to: Destination,
        on_end: Callable[[Seen], None],
        passages: set["Passage"],
    ) -> None:
        self._to, self._on_end, self._passages = to, on_end, passages
        self._calls: deque[Seen] = deque()  # unanswered, the oldest first
        self._requests = httptools.HttpRequestParser(self)
        self._replies = _Replies(self._calls, lambda: self._end("complete"))
        self._arrived, self._is_chunked, self._head = 0.0, False, list[bytes]()
        self._outgoing: list[bytes] = []
        self._upstream: End | None = None
        self._connecting: asyncio.Task[None] | None = asyncio.create_task(self._connect())
        self._caller = End(sock, None, self._from_caller, lambda: self.close("hung_up"))
        passages.add(self)

    def close(self, ending: CallEnding) -> None:
        """Close both connections, and end the calls that are under way."""
        self._passages.discard(self)
        if self._connecting:
            self._connecting.cancel()
        if self._upstream:
            self._upstream.close(at_once=True)
        self._caller.close(at_once=ending in ("hung_up", "open"))
        while self._calls:
            self._end(ending)

    def on_message_begin(self) -> None:
        """Begin a call."""
        call = TapCall(first_byte_at=self._arrived, ended_at=self._arrived, ending="open")
        self._request, self._head = Seen(call), []
        self._calls.append(self._request)

    def on_url(self, target: bytes) -> None:
        """Keep the path and query, which may come in pieces."""
        self._request.target += target

    def on_header(self, name: bytes, value: bytes) -> None:
        """Keep a header as it is spelled."""
        self._request.headers[key := name.decode("latin-1").lower()] = value.decode("latin-1")
        if key != "host":
            self._head.append(b"%s: %s\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        """Pass the head on, addressed to the upstream."""
        if self._requests.should_upgrade():
            return
        request, to, own = self._request, self._to, ""
        host = authority(to.host, to.port).removesuffix(":443" if to.secure else ":80")
        request.method, target = self._requests.get_method(), request.target
        if not target.startswith(b"/"):  # a caller that takes the tap for a forward proxy
            target = b"/" + b"".join(target.split(b"/", 3)[3:])
        if to.proxy and not to.secure:
            target = b"http://%s%s" % (host.encode(), target)
            own = "".join(f"{name}: {value}\r\n" for name, value in to.proxy.headers.items())
        rest = f"HTTP/{self._requests.get_http_version()}\r\nHost: {host}\r\n{own}".encode()
        self._outgoing += b"%s %s %s" % (request.method, target, rest), *self._head, b"\r\n"
        self._is_chunked, self._head = "transfer-encoding" in request.headers, []

    def on_body(self, data: bytes) -> None:
        """Pass a piece of the body on."""
        self._request.body.append(data)
        self._request.call.request_bytes += len(data)
        self._outgoing += (b"%x\r\n" % len(data), data, b"\r\n") if self._is_chunked else (data,)

    def on_message_complete(self) -> None:
        """Note the request's last byte."""
        if self._is_chunked:
            self._outgoing += b"0\r\n", *self._head, b"\r\n"
        self._request.call.last_byte_at = self._arrived

    def _from_caller(self, data: bytes, arrived: float) -> None:
        self._arrived = arrived
        try:
            self._requests.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
            return
        except httptools.HttpParserError:
            self._refuse(400, "speaks plain HTTP/1.1 only", "broken")
            return
        if self._calls:
            self._calls[-1].held_s += monotonic() - arrived
        self._pass_on()
        self._count(len(data))

    def _decline_upgrade(self, rest: bytes) -> None:
        """An offer of HTTP/2 is dropped, as a server may. At a 426, Codex gives up WebSockets."""
        if self._request.headers.get("upgrade") != "h2c":
            self._refuse(426, "speaks plain HTTP/1.1 only, without upgrades", "broken")
            return
        line = b"%s %s HTTP/1.1\r\n" % (self._requests.get_method(), self._calls.pop().target)
        offer = (b"upgrade:", b"http2-settings:", b"connection:")
        kept = (header for header in self._head if not header.lower().startswith(offer))
        self._requests = httptools.HttpRequestParser(self)
        self._from_caller(b"".join([line, *kept, b"\r\n", rest]), self._arrived)

    def _pass_on(self) -> None:
        if self._upstream and self._outgoing:
            self._upstream.write(b"".join(self._outgoing))
            self._outgoing.clear()
        elif not (self._upstream or self._connecting):
            self._connecting = asyncio.create_task(self._connect())

    def _from_upstream(self, data: bytes, arrived: float) -> None:
        left = monotonic()
        self._caller.write(data)
        self._count(len(data))
        try:
            self._replies.feed(data, left, left - arrived)
        except _NOT_HTTP:
            self.close("broken")

    def _count(self, size: int) -> None:
        """Bound what is kept of a call. It goes on, unless an end has stopped reading."""
        if not self._calls:
            return
        seen = self._calls[0]
        seen.size += size
        if seen.size > MOST_KEPT_BYTES:
            seen.size, seen.body, seen.reply, seen.is_too_large = 0, [], [], True
            if any(end and end.backlog > MOST_KEPT_BYTES for end in (self._caller, self._upstream)):
                self.close("broken")

    def _upstream_lost(self) -> None:
        if self._calls and self._calls[0].call.status:
            headers = self._calls[0].reply_headers
            if not ("content-length" in headers or "transfer-encoding" in headers):
                self._end("complete")
        self.close("broken")

    async def _connect(self) -> None:
        to = self._to
        try:
            sock, tls = await open_socket(to, CONNECT_TIMEOUT_S)
        except OSError as error:
            self._connecting = None
            reason = reason_of(error, CONNECT_TIMEOUT_S)
            reason = f"{to.proxy} {reason}" if isinstance(error, ProxyError) else reason
            if self._calls:  # otherwise the first request tries again
                self._refuse(502, f"cannot reach {to.host}:{to.port} ({reason})", "unreachable")
            return
        self._upstream = End(sock, tls, self._from_upstream, self._upstream_lost)
        self._pass_on()

    def _refuse(self, status: int, words: str, ending: CallEnding) -> None:
        body = msgspec.json.encode({"error": {"message": f"abreast's proxy {words}"}})
        head = b"HTTP/1.1 %d Proxy\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
        self._caller.write(head % (status, len(body)) + b"connection: close\r\n\r\n" + body)
        self.close(ending)

    def _end(self, ending: CallEnding) -> None:
        seen = self._calls.popleft()
        seen.call.ending, seen.call.ended_at = ending, monotonic()
        self._on_end(seen)


class _Replies:
    """Finds where each reply ends, after its bytes have left. httptools calls the `on_` methods."""

    def __init__(self, calls: deque[Seen], on_end: Callable[[], None]) -> None:
        self._calls, self._on_end = calls, on_end
        self._parser = httptools.HttpResponseParser(self)
        self._times = 0.0, 0.0

    def feed(self, data: bytes, left: float, held_s: float) -> None:
        """Raises `httptools.HttpParserError`, also for a reply that nobody asked for."""
        self._times = left, held_s
        self._parser.feed_data(data)
        if self._calls and self._calls[0].method == b"HEAD" and self._calls[0].call.status:
            self._parser = httptools.HttpResponseParser(self)  # the old one awaits a body
            self._on_end()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._calls[0].reply_headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._calls[0].call.status = status

    def on_body(self, data: bytes) -> None:
        self._calls[0].reply.append((*self._times, data))

    def on_message_complete(self) -> None:
        if self._calls[0].call.status:
            self._on_end()
        else:
            self._calls[0].reply_headers.clear()  # those of a 100 Continue
