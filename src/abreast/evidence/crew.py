"""Write down who the workers are, and which rounds the loss of one has voided."""

from abreast.engine.control import RoundKey, Stop
from abreast.engine.host import Machine
from abreast.evidence import layout
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import RoundVoided, WorkerJoined
from abreast.evidence.recorder import Recorder
from abreast.evidence.redaction import Redactor
from abreast.evidence.stored import StoredRun
from abreast.records import ArmRound


class CrewRecorder(Recorder):
    """A recorder that also hears about workers."""

    def __init__(self, folder: RunFolder, run: StoredRun, redactor: Redactor, stop: Stop) -> None:
        super().__init__(folder, run, redactor, stop)
        self._attempt = run.history.attempt
        self._kept_bytes = max((each.records_bytes for each in run.history.rounds), default=0)

    def round_finished(self, key: RoundKey, arms: list[ArmRound]) -> None:
        """Remember where the records that count now end."""
        super().round_finished(key, arms)
        self._kept_bytes = self._write(self._folder.sync, layout.RECORDS) or 0

    def worker_joined(self, worker: int, node: int | None, machine: Machine) -> None:
        """Note a worker's machine."""
        self._note(WorkerJoined(worker=worker, node=node, machine=machine))

    def round_voided(self, key: RoundKey, reason: str, salt: str) -> None:
        """Set the round's records aside, as resuming would."""
        self._write(self._folder.set_aside, self._attempt, self._kept_bytes)
        self._attempt += 1
        self._note(RoundVoided(**key._asdict(), reason=reason, salt=salt))
        self._write(self._folder.sync, layout.JOURNAL)
        self.remark(
            f"Round {key.round + 1} of {key.model} × {key.concurrency} was set aside, because "
            f"{reason}. The run went on with new salts."
        )
