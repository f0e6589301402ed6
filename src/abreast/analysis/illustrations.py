"""The parts of a summary that its page shows beside the figures. None grows with the records."""

from datetime import datetime

from msgspec import Struct

from abreast.evidence.receipt import Revision, Tokenizer
from abreast.records import Machine


class Spread(Struct, frozen=True, kw_only=True):
    """The percentiles of a point's TTFT that its `ttft_ms` lacks. Each needs a sample to match."""

    model: str
    arm: str
    concurrency: int
    p10: float | None
    p25: float | None
    p75: float | None


class TypicalReply(Struct, frozen=True, kw_only=True):
    """One request, and when its reply's chunks arrived on each arm that kept them."""

    model: str
    concurrency: int
    round: int
    session: str
    stream: str
    turn: int
    arrivals_ms: dict[str, list[float]]


class Illustrations(Struct, frozen=True, kw_only=True):
    """What the charts need and no figure holds."""

    ttft_ms: list[Spread] = []
    typical_replies: list[TypicalReply] = []  # at most one for each model


class ReceiptFacts(Struct, frozen=True, kw_only=True):
    """The gist of `receipt.json` and the recipe, for a report that travels without them."""

    started_at: datetime
    command: list[str]
    reproduces: str | None
    seed: int
    rounds: int
    dataset: str
    dataset_sha256: str
    dataset_size: int  # traces or tasks
    tokenizer: Tokenizer | None
    price_sources: list[str]
    abreast: str
    python: str
    services: dict[str, str | None]
    tools: list[str]
    git: Revision | None
    machine: Machine
