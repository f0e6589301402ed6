"""A run's records and rounds, arranged by point."""

import itertools
from collections.abc import Iterator

from abreast.analysis.quality.rewards import ExpectedTasks, expected_tasks_of
from abreast.analysis.table import PointData, PointKey, tabulate
from abreast.errors import EvidenceError
from abreast.evidence import layout
from abreast.evidence.stored import StoredRun
from abreast.records import ArmRound


class Analysis:
    """A run's records, read once and arranged by point."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        records = run.records()
        self.points, self.warmup, self.names = tabulate(records, run.recipe, run.prices)
        self.torn = records.torn
        self.expected_tasks = self._expected_tasks() if run.recipe.workload.tasks else None
        self.finished: dict[PointKey, dict[int, ArmRound]] = {key: {} for key in self.points}
        for finished in run.history.rounds_within(records.whole_bytes):
            for report in finished.arms:
                key = PointKey(finished.model, report.arm, finished.concurrency)
                self.finished.setdefault(key, {})[finished.round] = report

    def rungs(self) -> Iterator[list[PointData]]:
        """Yield each model's arms at each concurrency: the baseline first, the lightest first."""
        recipe = self.run.recipe
        for model, lanes in itertools.product(recipe.models, sorted(recipe.load.concurrency)):
            yield [self.points[PointKey(model.name, arm.name, lanes)] for arm in recipe.arms]

    def _expected_tasks(self) -> ExpectedTasks:
        tasks = self.run.receipt.dataset.tasks
        if not tasks or not all(tasks.values()):
            place = str(self.run.folder / layout.RECEIPT)
            raise EvidenceError("lists no tasks", place=place, fix="Restore it from a copy.")
        return expected_tasks_of(tasks, self.run.recipe.workload.repeats, self.names)
