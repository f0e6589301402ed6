"""Fold a run's records into columns and exact totals, so that a million of them fit in memory."""

import operator
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from abreast.analysis.doubts import doubt
from abreast.analysis.endings import HIDDEN_FAILURE, fail, judge_cut, judge_ending, no_grade
from abreast.analysis.joining import NONE
from abreast.analysis.point_data import PointData
from abreast.analysis.statistics import Floats
from abreast.analysis.table import COLUMNS, UNNAMED, PointKey, Requests, identity, key_of
from abreast.analysis.tally import Tally, cost_of
from abreast.analysis.tapped import TapJoin
from abreast.analysis.usage import CacheCounting, Departure
from abreast.endings import ENDED_BADLY
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.stored import StoredRun
from abreast.recipe.routes import routes_of
from abreast.records import OVER_BUDGET, PROBE_STREAM, Record

_BATCH = 2048
_COPIED = operator.attrgetter(*COLUMNS[: COLUMNS.index("play")])

_Answerer = tuple[str, str, str | None]  # a route, and the model that answered on it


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
            doubt(rung, own_words=run.recipe.engine == "native")

    def records(self) -> Iterator[Record]:
        """Yield the run's records, with their endings and counts as the figures take them."""
        for record in map(self._mended, self.run.records()):
            data = self.points[key_of(record)]
            if data.hidden and record.phase == "measure":
                play = self.plays.get((record.session, record.stream), -1)
                if error := data.hidden.get(identity(play, record.round, record.turn)):
                    fail(record, HIDDEN_FAILURE, error)
            yield record

    def has_say(self, data: PointData) -> bool:
        """Tell whether what a point left unanswered is left out of the other arms' paired figures.

        A league's gateway that fails must not take its rivals' requests with it.
        """
        arm, run = data.key.arm, self.run
        is_whole = arm not in run.history.dropouts and bool(data.measured.answered.all())
        return is_whole or arm not in run.recipe.entrants

    def believed_cost(self, record: Record) -> Decimal | None:
        """Return what a request cost, unless that is unknown or its point's counts are false."""
        return None if self.points[key_of(record)].miscounted else cost_of(record, self.run.prices)

    def _mended(self, record: Record) -> Record:
        judge_ending(record)
        judge_cut(record, is_wrong=self.run.recipe.workload.cut_replies == "wrong")
        if departure := self._departures.get((record.model, record.arm, record.served_model)):
            departure.mend(record)
        return record

    def _arrange(self) -> None:
        run, recipe = self.run, self.run.recipe
        self._counting: dict[_Answerer, CacheCounting] = {}
        self.points: dict[PointKey, PointData] = {}
        proxies = {(each.model, each.arm): each for each in run.receipt.proxies}
        rungs = [(model, lanes) for model in recipe.models for lanes in run.loads_of(model.name)]
        count = len(rungs) * len(recipe.arms)
        for model, lanes in rungs:
            for arm in recipe.arms:
                key = PointKey(model.name, arm.name, lanes)
                price = run.prices.price(model.name, arm.name, None)
                route, proxy = self.routes[key[:2]], proxies.get(key[:2])
                pace = recipe.load.level(lanes).rate, recipe.load.round_s
                self.points[key] = PointData(
                    key, route, price, run.receipt.dataset, proxy, count, *pace
                )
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
            for model in recipe.models
            for lanes in sorted(self.run.loads_of(model.name))
        ]

    def _fold(self, records: Iterable[Record]) -> dict[str, int]:
        """Add each record to its point, and return the number that each session got."""
        building = {tuple(key): (data, _Rows(), _Rows()) for key, data in self.points.items()}
        plays = self.plays
        sessions: dict[str, int] = {}
        tap = TapJoin(self.run) if self.run.recipe.tap else None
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
            was_closed = OVER_BUDGET in record.notes  # by abreast, so it says nothing of the arm
            if tap:
                row_number = len(measured) if is_measured and not was_closed else NONE
                tap.see(record, row_number, streamed=data.route.arm.stream)
            if was_closed:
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
                no_grade(record),
                None if cost is None else float(cost),
            )
            if record.cacheable_tokens == 0:
                openers.add(row)
            if is_measured:
                measured.add(row)
                data.keep_the_rest(record)
            elif not record.ok and record.stream != PROBE_STREAM:
                data.failed_priming += 1
        for data, measured, openers in building.values():
            data.measured, data.openers = measured.finish(), openers.finish()
        if tap:
            for key, seen in tap.finish({k: d.measured for k, d in self.points.items()}).items():
                self.points[key].tap = seen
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


class _Rows:
    def __init__(self) -> None:
        self._blocks: list[Floats] = []
        self._batch: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return _BATCH * len(self._blocks) + len(self._batch)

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
