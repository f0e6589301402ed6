"""Follow a run as it is recorded: how far along it is, and whether it still reaches its arms."""

from collections import defaultdict
from collections.abc import Collection
from time import monotonic

from abreast.control import Stop
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import Look
from abreast.evidence.recorder import Recorder
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.records import ArmRound, DropOut, Record, RoundKey
from abreast.report.progress import Progress
from abreast.runner.grading import Replies
from abreast.runner.outages import is_refused
from abreast.workload.protocol import Workload


class PacedRecorder(Recorder):
    """A recorder that also knows the share of work done: in seconds if timed, else in requests."""

    def __init__(
        self,
        folder: RunFolder,
        run: StoredRun,
        redactor: Redactor,
        stop: Stop,
        workload: Workload,
        replies: Replies,
    ) -> None:
        super().__init__(folder, run, redactor, stop)
        self._replies = replies
        self._round_s, self._workload = run.recipe.load.round_s, workload
        self._entrants, self._is_search = run.recipe.entrants, bool(run.recipe.capacity)
        self._left = self._work_of(run.every_round(), len(run.recipe.arms))
        self._total = sum(self._left.values())
        self._forget([finished.key for finished in run.history.rounds])
        self._left_at_start = sum(self._left.values())
        self._activity, self._requests, self._failed = "starting", 0, 0
        self._began: float | None = None
        self._begin_round()

    def _work_of(self, rounds: list[RoundKey], arms: int) -> dict[RoundKey, float]:
        return {key: (self._round_s or self._workload.requests_in(key)) * arms for key in rounds}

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
        """Count the request now, and write it once it is graded."""
        self._replies.take(record, super().record)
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

    def look_chosen(self, look: Look | None) -> None:
        """Begin the count anew: how many looks are to come is not known."""
        super().look_chosen(look)
        if look:
            self._left = self._work_of(look.round_keys(), len(look.arms))
            self._total = sum(self._left.values())

    def crashed(self, dropout: DropOut) -> None:
        """Do not take it for an outage."""
        super().crashed(dropout)
        self._reached.pop(dropout.arm, None)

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
        seconds_left = None if self._is_search else seconds_left
        return Progress(self._activity, self._requests, self._failed, share_done, seconds_left)
