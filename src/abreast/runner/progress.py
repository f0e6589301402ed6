"""Follow a run as it is recorded: how far along it is, and whether it still reaches its arms."""

from collections import defaultdict
from collections.abc import Collection
from time import monotonic

from abreast.control import Stop
from abreast.evidence.folder import RunFolder
from abreast.evidence.recorder import Recorder
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.records import ArmRound, Record, RoundKey
from abreast.report.progress import Progress
from abreast.runner.outages import is_refused
from abreast.workload.protocol import Workload


class PacedRecorder(Recorder):
    """A recorder that also knows the share of work done: in seconds if timed, else in requests."""

    def __init__(
        self, folder: RunFolder, run: StoredRun, redactor: Redactor, stop: Stop, workload: Workload
    ) -> None:
        super().__init__(folder, run, redactor, stop)
        self._round_s, arms = run.recipe.load.round_s, len(run.recipe.arms)
        self._entrants = run.recipe.entrants
        self._left = {
            key: (self._round_s or workload.requests_in(key)) * arms for key in run.every_round()
        }
        self._total = sum(self._left.values())
        self._forget([finished.key for finished in run.history.rounds])
        self._left_at_start = sum(self._left.values())
        self._activity, self._requests, self._failed = "starting", 0, 0
        self._began: float | None = None
        self._begin_round()

    def _begin_round(self) -> None:
        self._in_round, self._arm, self._arms_done = 0.0, "", 0
        self._reached: defaultdict[str, bool] = defaultdict(bool)

    def _forget(self, keys: Collection[RoundKey]) -> None:
        for key in keys:
            self._left.pop(key, None)

    def activity(self, words: str) -> None:
        """Keep the step for the progress line too."""
        super().activity(words)
        self._activity = words

    def record(self, record: Record) -> None:
        """Count the request too."""
        super().record(record)
        if record.phase == "warmup":
            return
        self._reached[record.arm] |= not is_refused(record)
        self._requests += 1
        self._failed += not record.ok
        elapsed_s = record.sent_s + record.total_ms / 1000
        self._began = self._began or monotonic() - elapsed_s
        if (round_s := self._round_s) is None:
            self._in_round += 1
            return
        if record.arm != self._arm:
            self._arms_done += bool(self._arm)
            self._arm = record.arm
        self._in_round = self._arms_done * round_s + min(round_s, elapsed_s)

    def round_finished(self, key: RoundKey, arms: list[ArmRound]) -> None:
        """Strike the round off too; or stop, if an arm's server was down for all of it."""
        needed = (arm for arm in self._reached if arm not in self._entrants)
        if down := [arm for arm in needed if not self._reached[arm]]:
            self._stop.request(f"arm `{down[0]}` could not be reached in round {key.round + 1}")
            return
        super().round_finished(key, arms)
        self._forget([key])
        self._begin_round()

    def precision_reached(self, key: RoundKey) -> None:
        """Take the rung's other rounds out of the work too."""
        super().precision_reached(key)
        spared = sum(self._left.pop(later) for later in [*self._left] if later[:2] == key[:2])
        self._total -= spared
        self._left_at_start -= spared

    def round_voided(self, key: RoundKey, reason: str, salt: str) -> None:
        """Take the round's progress back too."""
        super().round_voided(key, reason, salt)
        self._begin_round()

    def progress(self) -> Progress:
        """Return where the run stands, assuming that it goes on as it has gone."""
        left = max(0.0, sum(self._left.values()) - self._in_round)
        done = self._left_at_start - left
        seconds_left = left if self._round_s else None
        if self._began and done > (0.05 * self._left_at_start if seconds_left else 0):
            seconds_left = left * (monotonic() - self._began) / done
        share_done = 1 - left / self._total if self._total else 0.0
        return Progress(self._activity, self._requests, self._failed, share_done, seconds_left)
