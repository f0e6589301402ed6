"""A provider whose every answer a test decides. As a script it is a service: PORT [HABIT...]."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from time import monotonic


@dataclass
class Request:
    number: int  # from 1
    path: str
    body: dict
    at: float

    @property
    def is_probe(self):
        return "Count from one to twenty" in str(self.body["messages"][-1])


@dataclass
class Answer:
    status: int = 200
    headers: dict = field(default_factory=dict)
    model: str | None = None
    service_tier: str | None = None
    prompt: int = 20
    cached: int = 0
    written: int = 0
    output: int = 4

    def stream(self, request):
        head = {"id": f"r{request.number}", "model": self.model or request.body["model"]}
        head["service_tier"] = self.service_tier
        details = {"cached_tokens": self.cached, "cache_write_tokens": self.written}
        output = 1 if request.body.get("max_completion_tokens") == 1 else self.output
        usage = {"prompt_tokens": self.prompt, "completion_tokens": output}
        events = [
            head | {"choices": [{"delta": {"content": "ok"}, "finish_reason": "length"}]},
            head | {"choices": [], "usage": usage | {"prompt_tokens_details": details}},
        ]
        return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"])


class Provider(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer, self.requests, self.lock = answer, [], threading.Lock()

    def url(self, name="arm"):
        return f"http://127.0.0.1:{self.server_port}/{name}/v1/chat/completions"

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        at, server = monotonic(), self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            server.requests.append(
                request := Request(len(server.requests) + 1, self.path, body, at)
            )
        answer = server.answer(request) or Answer()
        text = answer.stream(request) if answer.status == 200 else '{"error": "planted"}'
        self._reply(answer.status, text, answer.headers)

    def do_GET(self):
        if self.path == "/endless":
            self.send_response(200)
            self.end_headers()
            while True:
                self.wfile.write(b"x" * 2**20)
        stats = {"pid": os.getpid(), "requests": len(self.server.requests)}
        self._reply(500 if self.path == "/broken" else 200, json.dumps(stats), {})

    def _reply(self, status, text, headers):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(text)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def providing(answer=lambda request: None):
    """Serve in this process. `answer` may block, and returns an `Answer` or None for the usual."""
    with Provider(answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def service(*habits, **settings):
    """Return a recipe's table for this file as a service. It notes its processes in `pids`."""
    return {"command": ["{python}", __file__, "{port}", *habits]} | settings


def _note(*pids):
    with Path("pids").open("a") as file:
        file.write("".join(f"{pid}\n" for pid in pids))


def _start_family():
    """Start a grandchild, a daemon and a daemon that ignores SIGTERM."""
    note = "echo $! >> pids"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    parent = subprocess.Popen(
        ["sh", "-c", f"sleep 600 >&- & {note}; exec >&-; wait"], stdout=subprocess.PIPE
    )
    parent.stdout.read()
    _note(parent.pid)
    subprocess.run(["sh", "-c", f"sleep 600 & {note}"], start_new_session=True, **quiet)
    if "stubborn" in sys.argv:
        script = f"trap '' TERM; sleep 600 & {note}"
        subprocess.run(["sh", "-c", script], start_new_session=True, **quiet)


def _serve(port, *habits):
    options = dict(habit.partition("=")[::2] for habit in habits)

    def answer(request):
        if request.number == int(options.get("die", 0)) and not Path("died").exists():
            Path("died").touch()
            print("out of memory", flush=True)
            os._exit(9)
        if request.number >= int(options.get("refuse", 10**9)):
            return Answer(status=401)
        if "hang" in options and not request.is_probe:
            Path("hanging").touch()
            threading.Event().wait()
        return None

    def leave(*_):
        os.write(1, b"leaving in good order\n")
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    _note(os.getpid(), os.getppid())
    if "family" in options:
        _start_family()
    print(f"serving as {os.getpid()}", flush=True)
    Provider(answer, int(port)).serve_forever()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
