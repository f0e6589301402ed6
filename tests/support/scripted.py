"""Raw HTTP replies, and a loopback server that answers as a test's own function says."""

import contextlib
import json
import socket
import socketserver
import threading
from dataclasses import dataclass, field

STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
DONE = b"data: [DONE]\n\n"


def event(value):
    return b"data: %s\n\n" % json.dumps(value, ensure_ascii=False).encode()


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


def usage(**fields):
    return event({"choices": [], "usage": fields})


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def stream(*pieces, headers=b"", end=True):
    head = STREAM_HEAD + headers + b"transfer-encoding: chunked\r\n\r\n"
    return head + b"".join(map(chunk, pieces)) + (chunk(b"") if end else b"")


def plain(status, body, headers=b""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"HTTP/1.1 %d -\r\n%scontent-length: %d\r\n\r\n%s" % (status, headers, len(body), body)


def refusal(status, words, headers=b""):
    return plain(status, {"error": {"message": words}}, headers)


EVENTS = (delta(content="hi"), delta("stop"), usage(prompt_tokens=9, completion_tokens=1), DONE)
GOOD = stream(*EVENTS)


@dataclass
class Request:
    number: int  # from 0, over all connections
    connection: int
    target: str
    headers: dict
    body: dict
    socket: socket.socket

    def send(self, data):
        self.socket.sendall(data)

    def hang_up(self):
        self.socket.shutdown(socket.SHUT_RDWR)


@dataclass
class Served:
    port: int = 0
    scheme: str = "http"
    requests: list = field(default_factory=list)
    connections: int = 0

    def url(self, target="/v1/chat/completions"):
        return f"{self.scheme}://127.0.0.1:{self.port}{target}"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


@contextlib.contextmanager
def scripted(answer=lambda request: GOOD, tls=None):
    """Serve `answer`, which returns the bytes to send, or sends its own and returns None."""
    served, lock = Served(scheme="https" if tls else "http"), threading.Lock()

    def converse(peer, *_):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with lock:
            connection = served.connections
            served.connections += 1
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if tls:
                peer = stack.enter_context(tls.wrap_socket(peer, server_side=True))
            reader = stack.enter_context(peer.makefile("rb"))
            while (start := reader.read(5)) == b"POST ":
                target, headers = reader.readline().split()[0].decode(), {}
                while line := reader.readline().decode().strip():
                    name, _, value = line.partition(": ")
                    headers[name] = value
                length = headers.get("content-length") or headers["Content-Length"]
                body = json.loads(reader.read(int(length)))
                with lock:
                    request = Request(len(served.requests), connection, target, headers, body, peer)
                    served.requests.append(request)
                if reply := answer(request):
                    request.send(reply)
            if start:
                peer.sendall(refusal(400, "not a POST"))

    with _Server(("127.0.0.1", 0), converse) as server:
        served.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield served
        finally:
            server.shutdown()
