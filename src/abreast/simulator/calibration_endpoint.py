"""The endpoint of `abreast calibrate`: it streams at a set pace, and tells its true times.

Run this file with TTFT_MS and TPOT_MS. It prints its port and serves until its input is closed.
Each reply's `usage` holds a `truth` object. It must cost less than the client that it measures,
so it is bare sockets, and understands no more than that client's streamed chat requests.
"""

import contextlib
import heapq
import itertools
import json
import re
import resource
import selectors
import socket
import struct
import sys
import time

# Linux notes when bytes arrive, so this process's own delays stay out of the truth.
_SO_TIMESTAMPNS = 35 if sys.platform == "linux" else None
_TIMESPEC = struct.Struct("@ll")
_WRITES_BETWEEN_READS = 32
_MOST_FILES = 65_536
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_LIMIT = re.compile(rb'"max_(?:completion_)?tokens": *(\d+)')
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def _frame(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _chunk(delta: dict[str, str], finish_reason: str | None = None, **more: object) -> bytes:
    head = {"id": "chatcmpl-0", "object": "chat.completion.chunk", "model": "calibration_endpoint"}
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return _frame(json.dumps(head | {"choices": choices} | more, separators=(",", ":")))


_OPENING = _HEAD + _chunk({"role": "assistant"})
_TOKEN = _chunk({"content": " tick"})
_CLOSING = _frame("[DONE]") + b"0\r\n\r\n"


class _Link:
    """A connection, and its one request. Times are monotonic seconds."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._request = connection, bytearray()
        self.began = self._first = 0.0
        self._prompt_tokens = self._tokens = self._sent = 0

    def read(self) -> bool:
        """Take what has arrived, and return whether that completes a request."""
        data, extras, _, _ = self.socket.recvmsg(65_536, socket.CMSG_SPACE(_TIMESPEC.size))
        if not data:
            raise ConnectionResetError
        if not self._request:
            self.began = time.monotonic() - (_age_s(extras[0][2]) if extras else 0.0)
        self._request += data
        head, gap, body = self._request.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not gap or len(body) < (int(length[1]) if length else 0):
            return False
        if not (limit := _LIMIT.search(body)):
            raise ConnectionAbortedError
        self._prompt_tokens, self._tokens, self._sent = body.count(b" "), int(limit[1]), 0
        self._request.clear()
        self.socket.sendall(_OPENING)
        return True

    def write_token(self, due: float) -> bool:
        """Send the next token, and return whether more follow."""
        self._sent += 1
        now = time.monotonic()
        if self._sent == 1:
            self._first = now
        self.socket.sendall(_TOKEN)
        if self._sent < self._tokens:
            return True
        truth = {
            "ttft_ms": 1000 * (self._first - self.began),
            "e2e_ms": 1000 * (now - self.began),
            "late_ms": 1000 * (now - due),
        }
        usage = {"prompt_tokens": self._prompt_tokens, "completion_tokens": self._sent}
        self.socket.sendall(_chunk({}, "length", usage=usage | {"truth": truth}) + _CLOSING)
        return False


def _age_s(stamp: bytes) -> float:
    seconds, nanoseconds = _TIMESPEC.unpack(stamp)
    return float(time.time_ns() - seconds * 10**9 - nanoseconds) / 1e9


class _Server:
    def __init__(self, listener: socket.socket, ttft_s: float, tpot_s: float) -> None:
        self._listener, self._ttft_s, self._tpot_s = listener, ttft_s, tpot_s
        self._selector = selectors.DefaultSelector()
        self._due: list[tuple[float, int, _Link]] = []
        self._numbers = itertools.count()

    def serve(self) -> None:
        for source in (self._listener, sys.stdin):
            self._selector.register(source, selectors.EVENT_READ)
        while True:
            wait_s = self._due[0][0] - time.monotonic() if self._due else None
            for key, _ in self._selector.select(wait_s):
                if key.fileobj is sys.stdin:
                    return
                if key.data:
                    self._read(key.data)
                else:
                    self._accept()
            self._write_what_is_due()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # none is left
            while True:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._selector.register(connection, selectors.EVENT_READ, _Link(connection))

    def _read(self, link: _Link) -> None:
        try:
            if link.read():
                heapq.heappush(self._due, (link.began + self._ttft_s, next(self._numbers), link))
        except OSError:
            self._drop(link)

    def _write_what_is_due(self) -> None:
        now = time.monotonic()
        for _ in range(_WRITES_BETWEEN_READS):
            if not self._due or self._due[0][0] > now:
                return
            due, number, link = heapq.heappop(self._due)
            try:
                if link.write_token(due):
                    heapq.heappush(self._due, (due + self._tpot_s, number, link))
            except OSError:
                self._drop(link)

    def _drop(self, link: _Link) -> None:
        if link.socket.fileno() >= 0:
            self._selector.unregister(link.socket)
            link.socket.close()


def _main(ttft_ms: str, tpot_ms: str) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = hard if 0 < hard < _MOST_FILES else _MOST_FILES
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        listener.setblocking(False)
        if _SO_TIMESTAMPNS:
            with contextlib.suppress(OSError):  # its connections inherit this
                listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, True)
        print(listener.getsockname()[1], flush=True)
        _Server(listener, float(ttft_ms) / 1000, float(tpot_ms) / 1000).serve()


if __name__ == "__main__":
    _main(*sys.argv[1:])
