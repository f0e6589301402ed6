"""A forward proxy that takes every host for 127.0.0.1, and certificates for such hosts."""

import base64
import contextlib
import select
import socket
import socketserver
import ssl
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import trustme

HOST = "models.example.invalid"  # which only a proxy of ours can reach
PASSWORD = "pl@nted/pa55-w0rd"
LOGIN = f"ada:{quote(PASSWORD, safe='')}"
SENT_LOGIN = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()


def certified(folder):
    """Return a server's TLS context, and the file of the authority behind it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", HOST).configure_cert(context)
    authority.cert_pem.write_to_path(path := folder / "ca.pem")
    return context, str(path)


@dataclass
class Forwarded:
    port: int = 0
    scheme: str = "http"
    asked: list = field(default_factory=list)  # each connection's method and target

    def url(self, login=LOGIN):
        return f"{self.scheme}://{login and f'{login}@'}127.0.0.1:{self.port}"


@contextlib.contextmanager
def forward_proxy(tls=None, answer=None, delay_s=0.0):
    """Serve those who give `LOGIN`, or else say `answer` to all. `delay_s` precedes a tunnel."""
    seen = Forwarded(scheme="https" if tls else "http")

    def converse(peer, *_):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if tls:
                peer = stack.enter_context(tls.wrap_socket(peer, server_side=True))
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += peer.recv(1) or b"- - -\r\n\r\n"
            method, target = head.decode().split()[:2]
            seen.asked.append((method, target))
            if answer is not None or SENT_LOGIN.encode() not in head:
                peer.sendall(
                    b"HTTP/1.1 407 Who?\r\ncontent-length: 0\r\n\r\n" if answer is None else answer
                )
                return
            port = urlsplit(target if "://" in target else f"//{target}").port
            server = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            if method == "CONNECT":
                time.sleep(delay_s)
                peer.sendall(b"HTTP/1.0 200 Connection established\r\nvia: tests\r\n\r\n")
            else:
                server.sendall(head)  # a server has to accept a whole URL as the target
            _join(peer, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), converse) as listener:
        listener.daemon_threads, seen.port = True, listener.server_address[1]
        threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield seen
        finally:
            listener.shutdown()


def _join(peer, server):
    for end in (peer, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        decrypted = isinstance(peer, ssl.SSLSocket) and peer.pending()
        for end in [peer] if decrypted else select.select([peer, server], [], [])[0]:
            if not (data := end.recv(1 << 16)):
                return
            (server if end is peer else peer).sendall(data)
