"""Made-up runs whose pages are hard to draw, and a reader of pages."""

import html.parser
import random
from decimal import Decimal

from support.graded import cut, graded_run, router, use
from support.made_up import PRICE, arm, delay, fail, made_up_run

HOSTILE = '</text></svg><script>alert(1)</script><img src="//a.example/i">{{7*7}}&amp;'
LONG = "an-organisation/a-model-with-a-very-long-name-instruct-2507-q8"


def stream(record, *, buffered=False):
    """Give a typical record the arrivals of its 21 chunks."""
    if buffered:
        record.ttft_ms, record.bursts, record.tpot_ms = record.e2e_ms, 1, None
    gap = (record.e2e_ms - record.ttft_ms) / 20
    record.arrivals_ms = [round(record.ttft_ms + n * gap, 1) for n in range(21)]


def crowded_run(folder, models=2):
    """Five arms at four rungs, with long and hostile names, queueing and failures."""
    noise = random.Random(1)
    names = ["direct", "a-gateway-with-quite-a-long-name-too", "网关-nginx", HOSTILE, "litellm"]

    def change(record):
        hop, record.in_flight = names.index(record.arm), record.concurrency
        delay(record, hop**2 * (4 + record.turn) + record.concurrency**2 * noise.uniform(1, 1.2))
        record.tpot_ms += record.concurrency / 4 + hop / 2
        record.output_tokens *= record.concurrency
        record.planned_output_tokens = record.output_tokens
        record.planned_input_tokens = record.input_tokens = 200 * 6**record.turn
        record.cacheable_tokens = record.cached_tokens = (
            record.input_tokens // 2 * (record.turn > 0)
        )
        stream(record, buffered=hop == 2)
        if hop == 4 and (record.round, record.session[-1], record.turn) == (0, "0", 1):
            fail(record, f"http_500: {HOSTILE}{'x' * 100}")

    return made_up_run(
        folder,
        change,
        name=HOSTILE,
        description=HOSTILE,
        sessions=3,
        turns=5,
        arms=[arm(name) for name in names],
        models=[{"name": f"{LONG}-{n}", "price": PRICE} for n in range(models)],
        load={"concurrency": [1, 4, 16, 64], "rounds": 4, "sessions": 64},
    )


def routed_run(folder, **settings):
    """A router that sends every third task to the big model, beside its two models."""

    def big(task, repeat):
        return "big", float(task % 10 != 0)

    def small(task, repeat):
        return "small", float(task % 3 != 0)

    arms = {"strong": big, "routed": lambda t, r: (small if t % 3 else big)(t, r), "cheap": small}
    counts = router(
        answers={"big": use(10), "small": use(20)}, classifiers={"small": use(30, 3000)}
    )
    return graded_run(folder, arms, tasks=30, routers={"routed": counts}, **settings)


def lossy_run(folder):
    """The same with a judge and kept replies, one of them cut and one very long."""

    def small(task, repeat):
        return "small", float(task % 2 != 0)

    def routed(task, repeat):
        return small(task, repeat) if task % 3 == 0 else ("big", 1.0)

    def change(records):
        for record in records:
            record.reply_text = f"=SUM(1);@{record.served_model}\n{HOSTILE}"
            record.reply_text += "x" * 40_000 * (record.session == "q6")
            record.judge_calls, record.judge_cost_usd = 1, Decimal("0.002")
            record.judge_input_tokens, record.judge_output_tokens = 300, 20
        return cut("routed", [1])(records)

    return graded_run(
        folder,
        {"strong": lambda task, repeat: ("big", 1.0), "routed": routed, "cheap": small},
        tasks=60,
        routers={"routed": router(answers={"big": use(40), "small": use(20)})},
        change=change,
        question=lambda task: f"Question {task}? {HOSTILE}",
    )


class Page(html.parser.HTMLParser):
    """A page's tags, the names of their attributes, and its text."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags += [tag] * (tag != "wbr")  # which only lets a long name wrap
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data
