"""What a run asks of its workload, whether that is traces or tasks."""

from dataclasses import dataclass
from typing import Protocol

from abreast.recipe.model import Load, WorkloadSettings
from abreast.records import Dataset, RoundKey
from abreast.workload.text import Vocabulary


@dataclass(frozen=True)
class Share:
    """The lanes of a round that one process plays. It is the same for every arm."""

    key: RoundKey
    lanes: range
    settings: WorkloadSettings
    load: Load
    seed: int
    vocabulary: Vocabulary
    run_salt: str

    def salt(self, arm: str, session: str) -> str:
        """Return the salt that keeps this session's cache apart from every other."""
        return self.vocabulary.salt(repr((self.run_salt, *self.key, arm, session)))


class Workload(Protocol):
    """A recipe's data, opened and checked."""

    vocabulary: Vocabulary

    def describe(self) -> Dataset:
        """Return what the receipt says about the data."""

    def share(self, key: RoundKey, salt: str, worker: int = 0, workers: int = 1) -> Share:
        """Return one worker's part of a round."""

    def requests_in(self, key: RoundKey) -> float:
        """Estimate an arm's requests in a round that is not timed."""

    def without_prompts(self, text: str) -> str:
        """Take out of a server's words whatever they echo of a prompt."""
