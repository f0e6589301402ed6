"""A server of all three APIs that keeps its own bill, and can run it up in many ways."""

import contextlib
import json
import math
import select
import threading
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer

from abreast.serving import neutral
from abreast.serving.dialects import DIALECTS
from support.scripted import STREAM_HEAD, chunk, plain, scripted

# Millionths of a dollar for a token of input, and for one of output.
RATES = {"m": (1, 2), "dear": (10, 20), "judge": (1, 2)}
PRICES = {name: {"input": rates[0], "output": rates[1]} for name, rates in RATES.items()}


@dataclass
class Habit:
    """What the server does to those requests for which `when(number, words, limit)` holds."""

    when: Callable[[int, int, int], bool] = lambda *_: True
    runs_to: int | None = None  # whatever the limit
    reads: str | None = None  # the one limit field that keeps it from `runs_to`
    model: str = "m"
    adds_input: int = 0
    times_input: int = 1
    hidden: int = 0  # reasoning that it bills on top of the limit, and does not stream
    bills_on: bool = False  # after a hang-up
    classifier_adds: int | None = None  # to each prompt that its router's classifier reads
    tokens_per_s: float = math.inf
    chunk_tokens: int = 1
    gzip: bool = False


@dataclass
class Item:
    model: str
    input: int
    output: int = 0


@dataclass
class Bill:
    url: Callable[[str], str] = str
    items: list[Item] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    open: int = 0
    most_open: int = 0

    @property
    def tokens(self):
        return sum(item.input + item.output for item in self.items)

    @property
    def usd(self):
        rated = ((item, *RATES[item.model]) for item in self.items)
        return sum(item.input * fresh + item.output * out for item, fresh, out in rated) / 1e6


@contextlib.contextmanager
def billing(habit, *, first_token_s=0.03):
    """Serve, and yield the bill. It is complete after the block."""
    bill, lock = Bill(), threading.Condition()

    def answer(request):
        [dialect] = [each for each in DIALECTS.values() if request.target.endswith(each.PATH)]
        asked = dialect.read(json.dumps(request.body).encode(), request.headers)
        prompt = " ".join(message.text for message in asked.messages)
        words = len(prompt.split())
        now = habit if habit.when(request.number, words, asked.limit) else Habit()
        length = asked.limit if now.reads in request.body else now.runs_to or asked.limit
        item = Item(now.model, words * now.times_input + now.adds_input, now.hidden)
        usage = neutral.Usage(item.input, length + now.hidden, 0, {}, now.hidden or None)
        with lock:
            bill.items.append(item)
            if now.classifier_adds is not None:
                bill.items.append(Item("judge", words + now.classifier_adds, 10))
            bill.prompts.append(prompt)
            bill.open += 1
            bill.most_open = max(bill.most_open, bill.open)
        try:
            time.sleep(first_token_s)
            _reply(request, dialect, asked, now, item, usage)
        finally:
            with lock:
                item.output = usage.output if now.bills_on else item.output
                bill.open -= 1
                lock.notify_all()

    with scripted(answer) as served:
        bill.url = lambda api="chat": served.url(f"/v1{DIALECTS[api].PATH}")
        yield bill
        with lock:
            assert lock.wait_for(lambda: not bill.open, 60)


@contextlib.contextmanager
def router_pages(bill):
    """Serve the classifier's part of a bill as Switchyard's statistics, and yield their root."""

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            calls = [item for item in bill.items if item.model == "judge"]
            judge = {"calls": len(calls), "errors": 0}
            judge["prompt_tokens"] = sum(item.input for item in calls)
            judge["completion_tokens"] = sum(item.output for item in calls)
            self.wfile.write(plain(200, {"models": {}, "classifier": {"models": {"judge": judge}}}))

    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _reply(request, dialect, asked, habit, item, usage):
    length, step = usage.output - habit.hidden, habit.chunk_tokens
    sizes = [min(step, length - start) for start in range(0, length, step)]
    reply = neutral.Reply([neutral.Part("text", [" tok" * n for n in sizes])], "end", usage)
    asked = neutral.Request(**vars(asked) | {"model": habit.model})
    if not asked.stream:
        item.output = usage.output
        request.send(plain(200, dialect.whole(asked, reply)))
        return
    packer = zlib.compressobj(wbits=31) if habit.gzip else None
    encoding = b"content-encoding: gzip\r\n" if packer else b""
    request.send(STREAM_HEAD + encoding + b"transfer-encoding: chunked\r\n\r\n")
    batch, in_batch, left = b"", 0, iter(sizes)

    def send(data):
        request.send(
            chunk(packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else data)
        )

    for event in (*dialect.opening(asked), *dialect.events(asked, reply)):
        batch += event.data
        in_batch += next(left) if event.is_piece else 0
        if in_batch >= 10:
            time.sleep(in_batch / habit.tokens_per_s)
            if select.select([request.socket], [], [], 0)[0]:  # the client has hung up
                return
            item.output += in_batch
            send(batch)
            batch, in_batch = b"", 0
    item.output += in_batch
    send(batch)
    request.send(chunk(b""))
