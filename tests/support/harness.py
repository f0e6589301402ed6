"""What the tests of the official harness share: a server that keeps requests, and real traces."""

import contextlib
import functools
import json
import lzma
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic

from tokenizers import Tokenizer

from abreast.files.hub import download_tokenizer
from abreast.integrations.agentx.driver import DEFAULT_TOKENIZER
from support.scripted import DONE, event, stream


@dataclass
class Arrival:
    path: str
    headers: dict
    body: dict
    arrived: float
    answered: float | None = None  # just before the reply is written

    @property
    def is_from_harness(self):
        return self.headers["user-agent"].startswith("aiperf/")

    @property
    def limit(self):
        return self.body.get("max_completion_tokens") or self.body["max_tokens"]

    @property
    def roles(self):
        return [message["role"] for message in self.body["messages"]]

    @functools.cached_property
    def tokens(self):
        texts = (message["content"] for message in self.body["messages"])
        return sum(len(_tokenizer().encode(text, add_special_tokens=False).ids) for text in texts)


@functools.cache
def _tokenizer():
    return Tokenizer.from_file(str(download_tokenizer(DEFAULT_TOKENIZER))).compile()


def frame(finish=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return event({"id": "reply", "object": "chat.completion.chunk", "choices": choices})


def good_reply(request):
    counts = {"prompt_tokens": 9, "completion_tokens": request.limit}
    usage = event({"object": "chat.completion.chunk", "choices": [], "usage": counts})
    return stream(frame(content="REPLY-TEXT"), frame("length"), usage, DONE)


@contextlib.contextmanager
def keeping_requests(answer=good_reply, tls=None):
    """Yield a base URL and the requests to it by their id. `answer` returns raw bytes."""
    requests = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            arrived, headers = monotonic(), {k.lower(): v for k, v in self.headers.items()}
            body = json.loads(self.rfile.read(int(headers["content-length"])))
            request = requests[headers["x-request-id"]] = Arrival(self.path, headers, body, arrived)
            reply = answer(request)
            request.answered = monotonic()
            with contextlib.suppress(OSError):
                self.wfile.write(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def real_traces(shared, numbers):
    starts = tuple(b'{"id":"trace_%04d"' % number for number in numbers)
    with lzma.open(shared / "data/weka/corpus.jsonl.xz") as corpus:
        return [json.loads(line) for line in corpus if line.startswith(starts)]
