"""What the coordinator and a worker say to each other. Times are on the worker's clock."""

from typing import NamedTuple

from msgspec import Struct

from abreast.engine.outcome import Planned
from abreast.engine.terms import Terms
from abreast.engine.watch import Allowance
from abreast.engine.worst_case import Size, Streamed
from abreast.recipe.routes import Route
from abreast.recipe.target import Target
from abreast.records import Machine, Record
from abreast.wire.http import KeepAlive
from abreast.workload.protocol import Share

# Silence is counted in beats, not seconds, so that a side which was itself held up blames no one.
BEAT_S = 1.0
# A worker that is cut off gives up first, so it has stopped sending before its round is redone.
BEATS_UNTIL_WORKER_LEAVES, BEATS_UNTIL_WORKER_IS_LOST = 15, 20


class Hello(Struct, frozen=True, kw_only=True):
    """A worker's first words. They are JSON, which another version of abreast can read too."""

    abreast: str
    source_sha256: str
    host: str
    machine: Machine


# To a worker.


class Beat(NamedTuple):
    """The sender is alive. A worker says it back."""


class Clock(NamedTuple):
    """Answer with the monotonic time."""


class Prepare(NamedTuple):
    """Take on a share of an arm's round, and answer whether it has a warm-up."""

    share: Share
    route: Route
    target: Target
    certificates: bytes | None  # the content of the target's `ca_file`
    keep_alive: KeepAlive  # as the coordinator's probes found it
    may_hold_back: bool  # so each request has to wait for `Proceed`


class WarmUp(NamedTuple):
    """Play the warm-up from `origin` on."""

    terms: Terms
    origin: float


class Connect(NamedTuple):
    """Open a connection for each lane."""


class Measure(NamedTuple):
    """Play the measured phase from `origin` on, and answer with the report."""

    terms: Terms
    origin: float


class Halt(NamedTuple):
    """Send nothing more, and let the requests in flight finish."""


class Proceed(NamedTuple):
    """The request may leave."""

    ticket: int
    throttled_ms: float
    allowance: Allowance | None  # under a budget


# To the coordinator. A ticket is one request's number.


class Fetch(NamedTuple):
    """Answer with a trace's session."""

    trace: int


class Depart(NamedTuple):
    """The request is built, and leaves as soon as the limits and the budget let it."""

    ticket: int
    planned: Planned
    size: Size


class Extend(NamedTuple):
    """Answer whether the budget lets the reply run on to so many tokens."""

    ticket: int
    output_tokens: int


class Ended(NamedTuple):
    """The request has ended."""

    ticket: int
    record: Record
    streamed: Streamed
    pause_s: float | None


class Withdraw(NamedTuple):
    """The request never left, and will not."""

    ticket: int
