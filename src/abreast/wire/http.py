"""A small HTTP/1.1 client that stamps bytes as they arrive and leaves parsing for later.

It never retries, follows a redirect, uses a proxy or limits its pool.
"""

import asyncio
import ssl
from dataclasses import dataclass, field
from time import monotonic
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

MAX_REPLY_BYTES = 64 << 20
CONNECT_TIMEOUT_S = 10.0
# Common servers close an idle connection after 5 s; a request sent just then would be lost.
MAX_IDLE_S = 4.0
# How long a server may keep a response open after its last event.
LINGER_S = 1.0
# llama-server promises keep-alive and closes after every stream. A close this soon shows that.
HANG_UP_S = 0.5


@dataclass(slots=True)
class Response:
    """What has arrived so far, with monotonic times. It stays readable after a cancellation."""

    started: float = 0.0
    ended: float = 0.0
    connect_s: float | None = None
    reused: bool | None = None
    first_byte: float | None = None
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    pieces: list[tuple[float, bytes]] = field(default_factory=list)
    failure: tuple[str, str] | None = None  # a kind, and words for people


class Connection(asyncio.Protocol):
    """One socket. The `on_` methods are httptools' callbacks."""

    def __init__(self, last_event: bytes = b"") -> None:
        self.idle_since = monotonic()
        self.open = True
        self.kept_alive = False  # a response has ended and left the connection open
        self.hung_up = False  # the server then closed it at once, or instead of answering
        self._last_event = last_event
        self._parser = httptools.HttpResponseParser(self)
        self._response = Response()
        self._done: asyncio.Future[None] | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._now, self._received = 0.0, 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport."""
        self._transport = cast(asyncio.Transport, transport)

    def send(self, request: list[bytes], response: Response) -> asyncio.Future[None]:
        """Write a request, and return a future for the end of its response."""
        self._response, self._received = response, 0
        self._done = asyncio.get_running_loop().create_future()
        if self.open:
            self._transport.writelines(request)
        else:
            self.connection_lost(None)
        return self._done

    def data_received(self, data: bytes) -> None:
        """Stamp the bytes before anything else happens to them."""
        self._now = monotonic()
        if self._done is None or self._done.done():
            self.close()  # nothing was asked
            return
        if self._response.first_byte is None:
            self._response.first_byte = self._now
        self._received += len(data)
        if self._received > MAX_REPLY_BYTES:
            self._fail("too_large", f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB")
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail("bad_http", f"the reply is not HTTP/1.1 ({error})")

    def on_header(self, name: bytes, value: bytes) -> None:
        """Collect a header."""
        self._response.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        """Note the status, unless it is an interim one such as 100 Continue."""
        if (status := self._parser.get_status_code()) >= 200:
            self._response.status = status

    def on_body(self, data: bytes) -> None:
        """Keep a piece of the body with its time of arrival."""
        self._response.pieces.append((self._now, data))
        if self._last_event and not self._linger and data.rstrip().endswith(self._last_event):
            self._linger = asyncio.get_running_loop().call_later(LINGER_S, self.close)

    def on_message_complete(self) -> None:
        """End the response."""
        if self._response.status is None:
            self._response.headers.clear()
            return
        # A server that answers before it has read the whole request is out of step with us.
        if not self._parser.should_keep_alive() or self._transport.get_write_buffer_size():
            self.close()
        self.kept_alive = self.open
        self._finish()

    def connection_lost(self, exc: Exception | None) -> None:
        """End the response: well if closing is what delimits it, otherwise as a failure."""
        if self.open and self.kept_alive:
            idle = self._done is not None and self._done.done()
            at_once = monotonic() - self.idle_since < HANG_UP_S
            self.hung_up = at_once and (idle or self._response.first_byte is None)
        self.open = False
        headers = self._response.headers
        delimited = "content-length" in headers or "transfer-encoding" in headers
        if self._response.status is None:
            self._fail("connection", f"closed without an answer{f' ({exc})' if exc else ''}")
        elif delimited or exc:
            self._fail("truncated", "the connection closed in the middle of the reply")
        else:
            self._finish()

    def close(self) -> None:
        """Drop the socket at once, so that the server sees the disconnect."""
        self.open = False
        self._transport.abort()

    def _fail(self, kind: str, words: str) -> None:
        if self._done and not self._done.done():
            self._response.failure = kind, words
        self.close()
        self._finish()

    def _finish(self) -> None:
        if self._linger:
            self._linger.cancel()
            self._linger = None
        if self._done and not self._done.done():
            self._response.ended = self.idle_since = monotonic()
            self._done.set_result(None)


class Client:
    """Sends POST requests to one URL over kept-alive connections."""

    def __init__(
        self, url: str, headers: dict[str, str], *, ca_file: str | None, last_event: bytes
    ) -> None:
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        self._host, self._port = parts.hostname or "", parts.port or (443 if secure else 80)
        self._tls = ssl.create_default_context(cafile=ca_file) if secure else None
        self._last_event = last_event
        self._idle: list[Connection] = []
        self._keeps_alive = True
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        host = parts.netloc.rpartition("@")[2].encode("idna").decode()
        lines = [f"POST {quote(target, safe='%/?&=:@!$()*+,;[]')} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in ({"host": host} | headers).items()]
        self._head = "\r\n".join([*lines, ""]).encode()

    async def post(self, body: bytes, request_id: str, timeout_s: float, into: Response) -> None:
        """Send one request and fill in the response. Failures are stored there, not raised."""
        framing = b"x-request-id: %s\r\ncontent-length: %d\r\n\r\n"
        request = [self._head + framing % (request_id.encode(), len(body)), body]
        connection = self._take_idle()
        into.reused = connection is not None
        into.started = monotonic()
        try:
            async with asyncio.timeout(timeout_s):
                connection = connection or await self._connect(into)
                if connection:
                    await connection.send(request, into)
        except TimeoutError:
            into.failure = "timeout", f"no complete reply within timeout_s = {timeout_s:g}"
        finally:
            if connection and connection.open and into.ended and self._keeps_alive:
                self._idle.append(connection)
            elif connection:
                self._discard(connection)
            into.ended = into.ended or monotonic()

    async def open_connections(self, count: int) -> None:
        """Replace the pool with fresh connections, so that every arm starts a round alike."""
        self.close()
        opened = await asyncio.gather(*(self._connect(Response()) for _ in range(count)))
        self._idle = [connection for connection in opened if connection]

    def close(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._discard(self._idle.pop())

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.open and monotonic() - connection.idle_since < MAX_IDLE_S:
                return connection
            self._discard(connection)
        return None

    def _discard(self, connection: Connection) -> None:
        # Reusing such a server's connections would lose requests, and a retry would hide that.
        self._keeps_alive &= not connection.hung_up
        connection.close()

    async def _connect(self, into: Response) -> Connection | None:
        began = monotonic()
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                _, connection = await asyncio.get_running_loop().create_connection(
                    lambda: Connection(self._last_event), self._host, self._port, ssl=self._tls
                )
        except OSError as error:
            kind = "tls" if isinstance(error, ssl.SSLError) else "connect"
            reason = str(error) or f"no answer within {CONNECT_TIMEOUT_S:g} s"
            into.failure = kind, f"cannot reach {self._host}:{self._port} ({reason})"
            return None
        into.connect_s = monotonic() - began
        return connection
