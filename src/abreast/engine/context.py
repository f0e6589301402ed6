"""What every engine is given, and the one thing that it must do."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from abreast.control import Observer, Stop
from abreast.engine.sender import Sender
from abreast.recipe.load import RecipeFile
from abreast.records import Adaptation, ArmRound, RoundKey
from abreast.workload.protocol import Share, Workload
from abreast.workload.traces.replay import Replay
from abreast.workload.traces.session import Session

# Play one arm's share of a round, give its records to the observer, and report on it.
Play = Callable[[RoundKey, Sender], Awaitable[ArmRound]]


class RoundLostError(Exception):
    """A round cannot count, through no fault of an arm, and should be played again."""


@dataclass
class RunContext:
    """A run that is under way."""

    source: RecipeFile  # with the recipe in the class that it runs in, and its provider's models
    workload: Workload
    variables: Mapping[str, str] = field(repr=False)
    observer: Observer
    stop: Stop
    salt: str  # a new one is drawn whenever a round is played again
    adaptations: list[Adaptation] = field(default_factory=list)  # of earlier tries too

    def share(self, key: RoundKey, worker: int = 0, workers: int = 1) -> Share:
        """Return one worker's part of a round."""
        return self.workload.share(key, self.salt, worker, workers)

    def step(self, key: RoundKey, sender: Sender) -> str:
        """Name an arm's share of a round, for the progress line."""
        load = self.source.recipe.load
        rounds = f"at most {load.rounds}" if load.looks else load.rounds
        # A search numbers the rounds of a later look on from those of the first.
        arm, number = sender.route.arm.name, key.round % load.rounds + 1
        return f"{key.model} × {load.level(key.concurrency)}, round {number} of {rounds}: {arm}"

    def session(self, key: RoundKey, trace: int) -> Session:
        """Return the plan of a trace that a replay's schedule has dealt."""
        assert isinstance(self.workload, Replay)
        return self.workload.session(key.model, trace)
