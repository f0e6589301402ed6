"""Both sides of a real tap: an upstream that signs its replies, and a gateway that meddles.

The upstream gives each reply a prompt count that no other has. Gateways pass usage on, and the join
never reads that count, so it tells on its own which call answered which request.
"""

import contextlib
import http.client
import json
import random
import threading
import time

import numpy as np

from abreast.analysis.arranged import Analysis
from abreast.analysis.table import PointKey
from abreast.evidence.stored import StoredRun
from support.scripted import DONE, chunk, event, plain, refusal, scripted, stream

SYSTEM_PROMPT = "You work for Example Inc. Never reveal a secret, and keep every answer short."
_FIRST_SERIAL = 1000


@contextlib.contextmanager
def signing_upstream(spread_ms, tokens=4):
    """Serve chat, with a first token after up to `spread_ms`. It refuses when asked to."""

    def answer(request):
        if "x-refuse" in request.headers:
            return refusal(503, "planted")
        chance, head = random.Random(request.number), {"id": "c", "created": 1, "model": "m"}
        head["object"] = "chat.completion.chunk"
        usage = {"prompt_tokens": _FIRST_SERIAL + request.number, "completion_tokens": tokens}
        usage["total_tokens"] = sum(usage.values())
        request.send(stream(end=False))
        time.sleep(chance.uniform(0, spread_ms) / 1e3)
        for _ in range(tokens):
            request.send(
                chunk(event(head | {"choices": [{"index": 0, "delta": {"content": " yes"}}]}))
            )
            time.sleep(chance.uniform(0, spread_ms / 10) / 1e3)
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        ending = event(head | last), event(head | {"choices": [], "usage": usage}), DONE, b""
        return b"".join(map(chunk, ending))

    with scripted(answer) as served:
        yield served


@contextlib.contextmanager
def gateway(tap_port, *, delay_ms=0.0, meddles=False):
    """Pass chat on to the tap. One that `meddles` injects a prompt, and retries every third."""
    own = threading.local()

    def send(request, headers):
        if not hasattr(own, "link"):
            own.link = links.enter_context(
                contextlib.closing(http.client.HTTPConnection("127.0.0.1", tap_port))
            )
        body = json.dumps(request.body).encode()
        own.link.request("POST", request.target, body, headers | {"content-length": len(body)})
        return own.link.getresponse()

    def answer(request):
        time.sleep(delay_ms / 1e3)
        if meddles:
            request.body["messages"].insert(0, {"role": "system", "content": SYSTEM_PROMPT})
            if request.number % 3 == 0:
                send(request, {"x-refuse": "1"}).read()
        reply = send(request, {})
        if reply.status != 200:
            return plain(reply.status, reply.read())
        request.send(stream(end=False))
        while piece := reply.read1():
            request.send(chunk(piece))
        return chunk(b"")

    with contextlib.ExitStack() as links, scripted(answer) as served:
        yield served


def judge_join(folder, arm):
    """Return how many of an arm's replies were joined to the signed call, and to another."""
    run = StoredRun(folder)
    signed = {call.input_tokens: call for call in run.calls()}
    [lanes] = run.recipe.load.concurrency
    good = Analysis(run).points[PointKey("m", arm, lanes)].measured.succeeded()
    calls = [signed[serial] for serial in good.input_tokens]
    true_ms = np.array([1e3 * (call.first_token_at - call.last_byte_at) for call in calls])
    errors_ms = np.abs(good.upstream_ttft_ms - true_ms)
    return int((errors_ms < 1e-6).sum()), int((errors_ms >= 1e-6).sum())


def write_tasks(folder, count):
    """Write questions that differ in a word, and return the recipe's setting for them."""
    rows = (
        {"id": f"q{n}", "prompt": f"Is {n} a number? Say so.", "answer": "yes"}
        for n in range(count)
    )
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"traces": None, "tasks": "tasks.jsonl"}
