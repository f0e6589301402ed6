"""The journal: what happened to a run as a whole, one event to a line."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from abreast.evidence.prices import Quote
from abreast.evidence.receipt import Build
from abreast.records import Adaptation, ArmRound, Checks, DropOut, Machine, RoundKey


class _Event(Struct, frozen=True, kw_only=True, tag_field="event"):
    pass


class RoundFinished(_Event, frozen=True, kw_only=True, omit_defaults=True, tag="round_finished"):
    """Every arm has played a round, and `records_bytes` of `records.jsonl` are safely on disk."""

    model: str
    concurrency: int
    round: int
    arms: list[ArmRound]
    records_bytes: int
    calls_bytes: int = 0  # likewise of `calls.jsonl`

    @property
    def key(self) -> RoundKey:
        """The round's identity."""
        return RoundKey(self.model, self.concurrency, self.round)


class PrecisionReached(_Event, frozen=True, kw_only=True, tag="precision_reached"):
    """After this round every overhead was known to within `precision_ms`, so its rung ended."""

    model: str
    concurrency: int
    round: int


class RoundVoided(_Event, frozen=True, kw_only=True, tag="round_voided"):
    """A worker was lost, so a round's records were set aside and the run took a new salt."""

    model: str
    concurrency: int
    round: int
    reason: str
    salt: str


class WorkerJoined(_Event, frozen=True, kw_only=True, tag="worker_joined"):
    """A worker started. Of N workers, it plays the lanes whose number is `worker` modulo N."""

    worker: int
    node: int | None  # on a Ray cluster: counted from 0 in each try, and not named
    machine: Machine


class DroppedOut(_Event, frozen=True, kw_only=True, tag="dropped_out"):
    """A league's gateway failed, and the run went on without it."""

    dropout: DropOut


class Look(_Event, frozen=True, kw_only=True, tag="look"):
    """A search chose to play some rounds at one load, on the arms that need it."""

    model: str
    concurrency: int
    arms: tuple[str, ...]
    first_round: int  # earlier looks at this load have the numbers before it
    rounds: int

    @property
    def rung(self) -> tuple[str, int]:
        """Its model and load."""
        return self.model, self.concurrency

    def round_keys(self) -> list[RoundKey]:
        """Return its rounds."""
        return [RoundKey(*self.rung, self.first_round + n) for n in range(self.rounds)]


class SearchEnded(_Event, frozen=True, kw_only=True, tag="search_ended"):
    """A search needed no further look."""


class Crashed(_Event, frozen=True, kw_only=True, tag="crashed"):
    """In a search an arm's service ended under load, and the rest of the look went without it."""

    dropout: DropOut


class Checked(_Event, frozen=True, kw_only=True, tag="checked"):
    """A league's gateway was put through the checks."""

    checks: Checks


class Stopped(_Event, frozen=True, kw_only=True, omit_defaults=True, tag="stopped"):
    """The run ended early."""

    reason: str
    by_budget: bool = False


class Resumed(Build, frozen=True, kw_only=True, tag_field="event", tag="resumed"):
    """The run went on with a new salt, after `records.jsonl` was cut back to `records_bytes`."""

    at: datetime
    command: list[str]
    salt: str
    records_bytes: int


class Quoted(_Event, frozen=True, kw_only=True, tag="quoted"):
    """A model answered that the receipt has no price for, and one was looked up."""

    quote: Quote


class Adapted(_Event, frozen=True, kw_only=True, tag="adapted"):
    """A probe showed that a server wants its requests written otherwise, and from here they are."""

    adaptation: Adaptation


class Committed(_Event, frozen=True, kw_only=True, tag="committed"):
    """How much of the budget is spent or reserved so far. Only a dollar budget counts dollars."""

    tokens: int
    usd: Decimal | None


class Noted(_Event, frozen=True, kw_only=True, tag="noted"):
    """A provider learned something that a reader should know."""

    words: str


Event = (
    RoundFinished
    | PrecisionReached
    | RoundVoided
    | WorkerJoined
    | DroppedOut
    | Look
    | SearchEnded
    | Crashed
    | Checked
    | Stopped
    | Resumed
    | Quoted
    | Adapted
    | Committed
    | Noted
)


class History:
    """What a journal adds up to."""

    def __init__(self) -> None:
        self.rounds: list[RoundFinished] = []
        self.precise_after: set[RoundKey] = set()
        self.quotes: list[Quote] = []
        self.adaptations: list[Adaptation] = []
        self.dropouts: dict[str, DropOut] = {}  # by arm
        self.checks: dict[str, Checks] = {}
        self.looks: dict[Look, int] = {}  # each with the number of rounds that its choice rests on
        self.search_ended = self.stopped_by_budget = False
        self.crashes: dict[tuple[str, str, int], DropOut] = {}  # the first of each point
        self.committed = Committed(tokens=0, usd=None)
        self.stop_reason: str | None = None
        self.resumptions = 0
        self.attempt = 1  # one more each time that a round is set aside
        self.notes: dict[str, None] = {}  # in order, each once
        self.last_resumed: Resumed | None = None

    def add(self, event: Event) -> None:
        """Take the next event."""
        match event:
            case RoundFinished():
                self.rounds.append(event)
            case PrecisionReached():
                self.precise_after.add(RoundKey(event.model, event.concurrency, event.round))
            case RoundVoided():
                self.attempt += 1
            case DroppedOut():
                self.dropouts[event.dropout.arm] = event.dropout
            case Checked():
                self.checks[event.checks.arm] = event.checks
            case Look():
                self.looks[event] = len(self.rounds)
            case SearchEnded():
                self.search_ended = True
            case Crashed(dropout=out):
                self.crashes.setdefault((out.model, out.arm, out.concurrency), out)
            case Stopped():
                self.stop_reason, self.stopped_by_budget = event.reason, event.by_budget
            case Resumed():
                self.rounds = self.rounds_within(event.records_bytes)
                kept = {finished.key for finished in self.rounds}
                self.precise_after &= kept
                # A gateway gets another try at a round that is played again, if it is installed.
                self.dropouts = {
                    arm: out
                    for arm, out in self.dropouts.items()
                    if out.key in kept or out.stage == "install"
                }
                self.looks = {look: n for look, n in self.looks.items() if n <= len(self.rounds)}
                self.crashes = {at: out for at, out in self.crashes.items() if out.key in kept}
                self.search_ended = self.stopped_by_budget = False
                self.stop_reason = None
                self.resumptions += 1
                self.attempt += 1
                self.last_resumed = event
            case Quoted():
                self.quotes.append(event.quote)
            case Adapted():
                self.adaptations.append(event.adaptation)
            case Noted():
                self.notes[event.words] = None
            case Committed():
                self.committed = event

    def rounds_within(self, records_bytes: int) -> list[RoundFinished]:
        """Return the finished rounds whose records all lie in so many bytes."""
        return [finished for finished in self.rounds if finished.records_bytes <= records_bytes]
