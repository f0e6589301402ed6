"""Does the hop alone read a known delay truly, through a real model's noise?

    examples/real-stack/setup
    uv run benchmarks/planted_hop.py

The canonical recipe's small model is reached direct, direct again, and through a relay that holds
each connection back. llama-server takes one streamed request on a connection, so each is delayed.
"""

import contextlib
import socket
import socketserver
import tempfile
import threading
import time
import tomllib
from pathlib import Path

import tomlkit

import abreast
from abreast.analysis.numbers import with_interval

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/real-stack"
PLANTED_MS = 10


def pour(source: socket.socket, sink: socket.socket) -> None:
    """Pass bytes on until either side hangs up."""
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def delaying_relay(upstream_port: int) -> socketserver.TCPServer:
    """Return a server that waits once a request has begun to arrive, and then only copies."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            if not self.request.recv(1, socket.MSG_PEEK):
                return
            time.sleep(PLANTED_MS / 1000)
            with socket.create_connection(("127.0.0.1", upstream_port)) as upstream:
                threading.Thread(target=pour, args=(self.request, upstream), daemon=True).start()
                pour(upstream, self.request)

    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    relay.daemon_threads = True
    return relay


def main() -> None:
    """Print both kinds of overhead for the control and for the planted delay."""
    canonical = tomllib.loads((EXAMPLES / "canonical.toml").read_text())
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with delaying_relay(port) as relay, tempfile.TemporaryDirectory() as scratch:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        ports = {"direct": port, "control": port, "planted": relay.server_address[1]}
        recipe = {
            "workload": canonical["workload"],
            "load": {"rounds": 6, "duration_s": 36},
            "services": [canonical["services"][0] | {"port": port}],
            "arms": [
                canonical["arms"][0] | {"name": name, "url": f"http://127.0.0.1:{number}/v1"}
                for name, number in ports.items()
            ],
            "models": [{"name": canonical["models"][0]["name"]}],
        }
        for name in (".stack", "llama-version"):
            Path(scratch, name).symlink_to(EXAMPLES / name)
        (path := Path(scratch, "recipe.toml")).write_text(tomlkit.dumps(recipe))
        summary = abreast.run(path, out=Path(scratch, "run")).summary
        relay.shutdown()
    print("| Arm | Pairs | TTFT overhead, ms | The hop alone, ms |\n|---|--:|--:|--:|")
    for found in summary.comparisons:
        assert found.hop_ttft_ms, "llama-server sent no timings"
        figures = " | ".join(map(with_interval, (found.ttft_ms, found.hop_ttft_ms)))
        print(f"| {found.arm} | {found.pairs} | {figures} |")


if __name__ == "__main__":
    main()
