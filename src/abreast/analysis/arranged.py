"""Fold a run's records into columns and exact totals, so that a million of them fit in memory."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from abreast.analysis.endings import HIDDEN_FAILURE, fail, hidden_failures, judge_ending
from abreast.analysis.statistics import Floats
from abreast.analysis.summary import Spend
from abreast.analysis.table import COLUMNS, UNNAMED, PointKey, Requests, identity, key_of
from abreast.analysis.usage import CacheCounting, Departure, miscounted
from abreast.endings import ENDED_BADLY, is_known
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.prices import PriceBook
from abreast.evidence.receipt import Proxied
from abreast.evidence.stored import StoredRun
from abreast.pricing import Price, Rates, Usage
from abreast.recipe.routes import Route, routes_of
from abreast.records import NO_ANSWER, OVER_BUDGET, PROBE_STREAM, ArmRound, Dataset, Record

_BATCH = 2048
# Enough replies to choose a typical one from, spread over the rounds.
_MOST_ARRIVALS, _MOST_ARRIVALS_A_ROUND = 256, 32
_MANY = 0.1  # of an arm's replies
_COPIED = operator.attrgetter(*COLUMNS[: COLUMNS.index("play")])

_Answerer = tuple[str, str, str | None]  # a route, and the model that answered on it


class Tally:
    """Running totals. One successful request without usage or price makes a total unknown."""

    def __init__(self) -> None:
        self.cost_is_upper_bound = False
        self.contradictions = 0  # replies with more cache reads and writes than input
        self._requests = self._failed = self._without_usage = self._input = self._output = 0
        self._written = self._written_long = 0
        self._tokens_known = self._cost_known = True
        self._cost, self._claimed, self._claims = Decimal(0), Decimal(0), 0

    def add(self, record: Record, price: Price | None) -> Decimal | None:
        """Count a request, and return its own cost if that is known."""
        self._requests += 1
        self._failed += not record.ok and OVER_BUDGET not in record.notes
        if record.claimed_cost_usd is not None:
            self._claimed += record.claimed_cost_usd
            self._claims += 1
        if record.input_tokens is None or record.output_tokens is None:
            self._without_usage += 1
            if record.ok:
                self._tokens_known = self._cost_known = False
            return None
        self._input += record.input_tokens
        self._output += record.output_tokens
        usage = record.usage
        self.contradictions += usage is None
        if usage:
            self._written += usage.cache_write
            self._written_long += usage.long_cache_write
        if price is None or usage is None or not price.covers(record.service_tier, usage):
            self._cost_known = False
            return None
        if record.cached_tokens is None and price.cached_input not in (None, price.input):
            self.cost_is_upper_bound = True
        cost = price.cost(usage, record.service_tier)
        self._cost += cost
        return cost

    def disbelieve(self) -> None:
        """Make the totals unknown, because the counts that they rest on are not true."""
        self._tokens_known = self._cost_known = self.cost_is_upper_bound = False

    @property
    def claimed_usd(self) -> Decimal | None:
        """What the gateway says these requests cost, if it says so for every one with usage."""
        complete = self._claims and self._claims >= self._requests - self._without_usage
        return plain(self._claimed) if complete else None

    def write_premium(self, rates: Rates) -> float:
        """Return the USD that cache writes add to the average input token, at some rates."""
        as_written = Usage(0, 0, self._written, 0, self._written_long)
        premium = rates.bill(as_written) - rates.bill(Usage(sum(as_written), 0, 0, 0))
        return float(premium) / max(1, self._input)

    def spend(self) -> Spend:
        """Return the totals."""
        seen_any = not self._requests or self._without_usage < self._requests
        tokens_known = seen_any and self._tokens_known
        return Spend(
            requests=self._requests,
            failed=self._failed,
            requests_without_usage=self._without_usage,
            input_tokens=self._input if tokens_known else None,
            output_tokens=self._output if tokens_known else None,
            cost_usd=plain(self._cost) if seen_any and self._cost_known else None,
        )


def cost_of(record: Record, prices: PriceBook) -> Decimal | None:
    """Return what one request cost, if that is known."""
    usage, price = record.usage, prices.price(record.model, record.arm, record.served_model)
    is_priced = price and price.covers(record.service_tier, usage)
    return price.cost(usage, record.service_tier) if usage and price and is_priced else None


def plain(amount: Decimal) -> Decimal:
    """Return an amount without trailing zeros or an exponent."""
    return Decimal(f"{amount.normalize():f}")


class RequestKey(NamedTuple):
    """A request's identity, which is the same on every arm."""

    round: int
    session: str
    stream: str
    turn: int


@dataclass
class PointData:
    """What the evidence holds about one point."""

    key: PointKey
    route: Route
    price: Price | None  # of the route's own model
    dataset: Dataset
    proxy: Proxied | None
    run_points: int  # how many the run has: each is one more chance of a false alarm
    finished: dict[int, ArmRound] = field(default_factory=dict)  # this arm's reports, by round
    measured: Requests = field(init=False)
    # The first request of each session, warm-up included: no cache can honestly serve these.
    openers: Requests = field(init=False)
    failed_priming: int = 0
    cut_short: int = 0  # rollouts that reached the output limit without an answer
    tally: Tally = field(default_factory=Tally)
    errors: Counter[str] = field(default_factory=Counter)
    error_examples: dict[str, str] = field(default_factory=dict)
    overflow: str | None = None  # the server's words on a request that was too long for it
    served_models: Counter[str] = field(default_factory=Counter)
    unknown_endings: Counter[str] = field(default_factory=Counter)
    hidden: dict[complex, str] = field(default_factory=dict)  # those failures' words, by identity
    miscounted: tuple[Requests, Floats] | None = None  # replies, and their prompts' true sizes
    omits_reasoning: bool = False  # from both the stream and the usage
    notes: Counter[str] = field(default_factory=Counter)  # how many records have each
    arrivals: dict[RequestKey, list[float]] = field(default_factory=dict)  # of a few replies
    arrivals_by_round: Counter[int] = field(default_factory=Counter)


class Subject(NamedTuple):
    """The tasks of one subject, which every arm was to be asked."""

    rollouts: int  # tasks times repeats
    sessions: list[int]  # the tasks' numbers in the column `session`, where they have records

    def among(self, rollouts: Requests) -> Requests:
        """Return the rollouts of these tasks."""
        return rollouts.take(np.isin(rollouts.session, self.sessions))


class Analysis:
    """A run's records, read once and arranged by point."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.routes = {route.key: route for route in routes_of(run.recipe)}
        self._departures: dict[_Answerer, Departure] = {}
        self._arrange()
        # A route's way of counting shows only in all its replies, so an odd one takes two passes.
        self._departures = {
            key: odd for key, counting in self._counting.items() if (odd := counting.departure())
        }
        if self._departures:
            self._arrange()
        for rung in self.rungs():
            _doubt(rung, own_words=run.recipe.engine == "native")

    def records(self) -> Iterator[Record]:
        """Yield the run's records, with their endings and counts as the figures take them."""
        for record in map(self._mended, self.run.records()):
            data = self.points[key_of(record)]
            if data.hidden and record.phase == "measure":
                play = self.plays.get((record.session, record.stream), -1)
                if error := data.hidden.get(identity(play, record.round, record.turn)):
                    fail(record, HIDDEN_FAILURE, error)
            yield record

    def believed_cost(self, record: Record) -> Decimal | None:
        """Return what a request cost, unless that is unknown or its point's counts are false."""
        return None if self.points[key_of(record)].miscounted else cost_of(record, self.run.prices)

    def _mended(self, record: Record) -> Record:
        judge_ending(record)
        if departure := self._departures.get((record.model, record.arm, record.served_model)):
            departure.mend(record)
        return record

    def _arrange(self) -> None:
        run, recipe = self.run, self.run.recipe
        self._counting: dict[_Answerer, CacheCounting] = {}
        self.points: dict[PointKey, PointData] = {}
        proxies = {(each.model, each.arm): each for each in run.receipt.proxies}
        count = len(self.routes) * len(recipe.load.concurrency)
        for model, lanes in itertools.product(recipe.models, recipe.load.concurrency):
            for arm in recipe.arms:
                key = PointKey(model.name, arm.name, lanes)
                price = run.prices.price(model.name, arm.name, None)
                route, proxy = self.routes[key[:2]], proxies.get(key[:2])
                self.points[key] = PointData(key, route, price, run.receipt.dataset, proxy, count)
        self.warmup = Tally()
        self.served: dict[str | None, int] = {None: UNNAMED}  # the numbers in that column
        self.plays: dict[tuple[str, str], int] = {}  # those in `play`, by session and stream
        records = run.records()
        sessions = self._fold(map(self._mended, records))
        self.sessions = list(sessions)  # their names, by the numbers in that column
        self.torn = records.torn
        self.subjects = self._subjects(sessions) if recipe.workload.tasks else {}  # none: a replay
        for finished in run.history.rounds_within(records.whole_bytes):
            for report in finished.arms:
                key = PointKey(finished.model, report.arm, finished.concurrency)
                if key in self.points:
                    self.points[key].finished[finished.round] = report

    def rungs(self) -> list[list[PointData]]:
        """Return each model's arms at each concurrency: the baseline first, the lightest first."""
        recipe = self.run.recipe
        return [
            [self.points[PointKey(model.name, arm.name, lanes)] for arm in recipe.arms]
            for model, lanes in itertools.product(recipe.models, sorted(recipe.load.concurrency))
        ]

    def _fold(self, records: Iterable[Record]) -> dict[str, int]:
        """Add each record to its point, and return the number that each session got."""
        building = {tuple(key): (data, _Rows(), _Rows()) for key, data in self.points.items()}
        plays = self.plays
        sessions: dict[str, int] = {}
        for record in records:
            found = building.get((record.model, record.arm, record.concurrency))
            if found is None:
                raise EvidenceError(
                    f"a record of {record.model} on {record.arm} belongs to no point of the recipe",
                    place=layout.RECORDS,
                    fix="Restore the run from a copy.",
                )
            data, measured, openers = found
            if (answerer := (record.model, record.arm, record.served_model)) not in self._counting:
                self._counting[answerer] = CacheCounting(data.route.arm.api == "messages")
            self._counting[answerer].see(record)
            is_measured = record.phase == "measure"
            price = self.run.prices.price(*answerer)
            cost = (data.tally if is_measured else self.warmup).add(record, price)
            if OVER_BUDGET in record.notes:  # abreast closed it, so it says nothing of the arm
                continue
            if (
                record.input_tokens is not None
                and (record.cached_tokens or 0) > record.input_tokens
            ):
                record.cached_tokens = None
            row = (
                *_COPIED(record),
                plays.setdefault((record.session, record.stream), len(plays)),
                sessions.setdefault(record.session, len(sessions)),
                self.served.setdefault(record.served_model, len(self.served)),
                (record.reasoning_tokens or 0) * ("hidden_reasoning" in record.notes),
                (kind := record.error_kind) == "cut_off",
                kind in ENDED_BADLY or record.finish_reason == "error",
                None if cost is None else float(cost),
            )
            if record.cacheable_tokens == 0:
                openers.add(row)
            if is_measured:
                measured.add(row)
                _keep_the_rest(record, data)
            elif not record.ok and record.stream != PROBE_STREAM:
                data.failed_priming += 1
        for data, measured, openers in building.values():
            data.measured, data.openers = measured.finish(), openers.finish()
        return sessions

    def _subjects(self, sessions: dict[str, int]) -> dict[str, Subject]:
        tasks, repeats = self.run.receipt.dataset.tasks, self.run.recipe.workload.repeats
        if not tasks or not all(tasks.values()):
            place = str(self.run.folder / layout.RECEIPT)
            raise EvidenceError("lists no tasks", place=place, fix="Restore it from a copy.")
        return {
            name: Subject(repeats * len(ids), [sessions[task] for task in ids if task in sessions])
            for name, ids in tasks.items()
        }


def _doubt(rung: list[PointData], *, own_words: bool) -> None:
    """Take out of each arm's columns what its other replies, or another arm's, show to be false."""
    for data, other in itertools.permutations(rung, 2):
        if hidden := hidden_failures(data.measured, other.measured):
            hidden.overwrite(ok=0, tpot_ms=np.nan, e2e_ms=np.nan, reward=np.nan)
            data.errors[HIDDEN_FAILURE] += len(hidden)
            words = f"such replies end badly on {other.key.arm}"
            data.error_examples[HIDDEN_FAILURE] = words
            data.hidden |= dict.fromkeys(hidden.identities().tolist(), words)
    for data in rung:
        data.miscounted = miscounted(data.measured, rung[0].measured, own_words=own_words)
        if data.miscounted:
            data.measured.overwrite(cost_usd=np.nan, cached_tokens=np.nan)
            data.tally.disbelieve()
        # Shorter reasoning in its other replies would go unseen, and lower their TPOT.
        data.omits_reasoning = data.notes["uncounted_reasoning"] > _MANY * len(data.measured)
        if data.omits_reasoning:
            data.measured.overwrite(tpot_ms=np.nan)


class _Rows:
    def __init__(self) -> None:
        self._blocks: list[Floats] = []
        self._batch: list[tuple[Any, ...]] = []

    def add(self, row: tuple[Any, ...]) -> None:
        self._batch.append(row)
        if len(self._batch) == _BATCH:
            self._pack()

    def _pack(self) -> None:
        self._blocks.append(np.array(self._batch, dtype=np.float64).reshape(-1, len(COLUMNS)))
        self._batch = []

    def finish(self) -> Requests:
        self._pack()
        blocks, self._blocks = self._blocks, []
        table = np.empty((len(COLUMNS), sum(map(len, blocks))))  # each column in one piece
        np.concatenate(blocks, out=table.T)
        return Requests(dict(zip(COLUMNS, table, strict=True)), np.arange(table.shape[1]))


def _keep_the_rest(record: Record, data: PointData) -> None:
    """Keep what fits no column: errors, names, notes, and when a few replies' chunks arrived."""
    if not record.ok:
        kind = record.error_kind or "unknown"
        data.errors[kind] += 1
        data.error_examples.setdefault(kind, (record.error or "").partition(":")[2].strip())
        if "context_overflow" in record.notes:
            data.overflow = data.overflow or record.error
    elif record.served_model is not None:
        data.served_models[record.served_model] += 1
    if record.ok and record.finish_reason and not is_known(record.finish_reason):
        data.unknown_endings[record.finish_reason] += 1
    for note in record.notes:
        data.notes[note] += 1
        data.cut_short += note == NO_ANSWER and record.finish_reason == "length"
    if record.arrivals_ms and record.ok and len(data.arrivals) < _MOST_ARRIVALS:
        data.arrivals_by_round[record.round] += 1
        if data.arrivals_by_round[record.round] <= _MOST_ARRIVALS_A_ROUND:
            key = RequestKey(record.round, record.session, record.stream, record.turn)
            data.arrivals[key] = record.arrivals_ms
