"""Fold a stream of records into columns, so that a million of them fit in memory."""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from abreast.analysis.spend import Tally
from abreast.analysis.statistics import Floats
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.prices import PriceBook
from abreast.recipe.model import Recipe
from abreast.records import NO_ANSWER, PROBE_STREAM, Record

_BATCH = 2048
# Enough replies to choose a typical one from, spread over the rounds.
_MOST_ARRIVALS, _MOST_ARRIVALS_A_ROUND = 256, 32


class PointKey(NamedTuple):
    """A point's identity."""

    model: str
    arm: str
    concurrency: int


class RequestKey(NamedTuple):
    """A request's identity, which is the same on every arm."""

    round: int
    session: str
    stream: str
    turn: int


@dataclass(frozen=True)
class Requests:
    """Requests as columns, named as in `Record`. Unknown is NaN."""

    round: Floats
    turn: Floats
    lane: Floats
    ok: Floats
    session_requests: Floats
    due_s: Floats
    sent_s: Floats
    in_flight: Floats
    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats
    total_ms: Floats
    upstream_ttft_ms: Floats
    upstream_e2e_ms: Floats
    chunks: Floats
    bursts: Floats
    longest_stall_ms: Floats
    planned_input_tokens: Floats
    planned_output_tokens: Floats
    cacheable_tokens: Floats
    input_tokens: Floats
    cached_tokens: Floats
    output_tokens: Floats
    reasoning_tokens: Floats
    throttled_ms: Floats
    clock_lag_ms: Floats
    relay_ms: Floats
    reward: Floats
    # The rest are not fields of `Record`.
    play: Floats  # a number for each stream of each session
    session: Floats  # a number for each session
    served: Floats  # a number for each model that answered
    hidden_tokens: Floats  # reasoning that was not streamed
    cut_off: Floats
    cost_usd: Floats

    def __len__(self) -> int:
        return len(self.ok)

    def take(self, rows: NDArray[Any]) -> "Requests":
        """Return the rows that a mask or a list of indices selects."""
        return Requests(*(getattr(self, column.name)[rows] for column in fields(self)))

    def succeeded(self) -> "Requests":
        """Return the successful requests."""
        return self if self.ok.all() else self.take(self.ok == 1)

    def identities(self) -> NDArray[np.complex128]:
        """Return a sortable value for each request that is equal on every arm."""
        return self.play + 1j * (self.round * 2**32 + self.turn)

    @property
    def hop_ttft_ms(self) -> Floats:
        """The wait for the first token that the model server's own work does not explain."""
        return self.ttft_ms - self.upstream_ttft_ms

    @property
    def hop_e2e_ms(self) -> Floats:
        """The same for the last token."""
        return self.e2e_ms - self.upstream_e2e_ms

    def send_lag_ms(self) -> Floats:
        """Return how late each request left, a limit's doing aside, if abreast timed it."""
        lag_ms = np.maximum(0.0, (self.sent_s - self.due_s) * 1000 - self.throttled_ms)
        return np.where(np.isnan(self.clock_lag_ms), np.nan, lag_ms)

    def allowed_cache_reads(self) -> Floats:
        """Return what a perfect cache would have read, in the server's own tokens."""
        return self.input_tokens * self.cacheable_tokens / self.planned_input_tokens


_COLUMNS = [column.name for column in fields(Requests)]
_COPIED = operator.attrgetter(*_COLUMNS[: _COLUMNS.index("play")])


@dataclass
class PointData:
    """All that analysis needs to know about one point."""

    key: PointKey
    measured: Requests = field(init=False)
    # The first request of each session, warm-up included: no cache can honestly serve these.
    openers: Requests = field(init=False)
    failed_priming: int = 0
    cut_short: int = 0  # rollouts that reached the output limit without an answer
    tally: Tally = field(default_factory=Tally)
    errors: Counter[str] = field(default_factory=Counter)
    error_examples: dict[str, str] = field(default_factory=dict)
    served_models: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    arrivals: dict[RequestKey, list[float]] = field(default_factory=dict)  # of a few replies
    arrivals_by_round: Counter[int] = field(default_factory=Counter)


@dataclass
class Names:
    """What the numbers in the columns `session` and `served` stand for."""

    sessions: dict[str, int] = field(default_factory=dict)
    served: dict[str | None, int] = field(default_factory=dict)


class _Rows:
    def __init__(self) -> None:
        self._blocks: list[Floats] = []
        self._batch: list[tuple[Any, ...]] = []

    def add(self, row: tuple[Any, ...]) -> None:
        self._batch.append(row)
        if len(self._batch) == _BATCH:
            self._pack()

    def _pack(self) -> None:
        self._blocks.append(np.array(self._batch, dtype=np.float64).reshape(-1, len(_COLUMNS)))
        self._batch = []

    def finish(self) -> Requests:
        self._pack()
        blocks, self._blocks = self._blocks, []
        return Requests(*np.concatenate(blocks).T)


def tabulate(
    records: Iterable[Record], recipe: Recipe, prices: PriceBook
) -> tuple[dict[PointKey, PointData], Tally, Names]:
    """Return the data of every point that the recipe asks for, the warm-up's totals, and names."""
    keys = [
        PointKey(model.name, arm.name, concurrency)
        for model in recipe.models
        for concurrency in recipe.load.concurrency
        for arm in recipe.arms
    ]
    building = {tuple(key): (PointData(key), _Rows(), _Rows()) for key in keys}
    plays: dict[tuple[str, str], int] = {}
    names = Names()
    warmup = Tally()
    for record in records:
        found = building.get((record.model, record.arm, record.concurrency))
        if found is None:
            problem = (
                f"a record of {record.model} on {record.arm} belongs to no point of the recipe"
            )
            raise EvidenceError(problem, place=layout.RECORDS, fix="Restore the run from a copy.")
        point, measured, openers = found
        is_measured = record.phase == "measure"
        price = prices.price(record.model, record.arm, record.served_model)
        cost = (point.tally if is_measured else warmup).add(record, price)
        row = (
            *_COPIED(record),
            plays.setdefault((record.session, record.stream), len(plays)),
            names.sessions.setdefault(record.session, len(names.sessions)),
            names.served.setdefault(record.served_model, len(names.served)),
            (record.reasoning_tokens or 0) * ("hidden_reasoning" in record.notes),
            record.error_kind == "cut_off",
            None if cost is None else float(cost),
        )
        if record.cacheable_tokens == 0:
            openers.add(row)
        if is_measured:
            measured.add(row)
            _count_words(record, point)
            if record.arrivals_ms and record.ok and len(point.arrivals) < _MOST_ARRIVALS:
                _keep_arrivals(record, record.arrivals_ms, point)
        elif not record.ok and record.stream != PROBE_STREAM:
            point.failed_priming += 1
    for point, measured, openers in building.values():
        point.measured, point.openers = measured.finish(), openers.finish()
    return {point.key: point for point, _, _ in building.values()}, warmup, names


def _keep_arrivals(record: Record, arrivals_ms: list[float], point: PointData) -> None:
    point.arrivals_by_round[record.round] += 1
    if point.arrivals_by_round[record.round] <= _MOST_ARRIVALS_A_ROUND:
        key = RequestKey(record.round, record.session, record.stream, record.turn)
        point.arrivals[key] = arrivals_ms


def _count_words(record: Record, point: PointData) -> None:
    if not record.ok:
        kind = record.error_kind or "unknown"
        point.errors[kind] += 1
        point.error_examples.setdefault(kind, (record.error or "").partition(":")[2].strip())
    elif record.served_model is not None:
        point.served_models[record.served_model] += 1
    for note in record.notes:
        point.notes[note] += 1
        point.cut_short += note == NO_ANSWER and record.finish_reason == "length"
