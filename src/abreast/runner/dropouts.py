"""Keep a league's gateways running from one load to the next, and let those that fail drop out."""

import contextlib
from collections.abc import Collection

from abreast.control import Observer, Stop
from abreast.recipe.model import Recipe
from abreast.records import DropOut, RoundKey, Stage


class Entrants:
    """The arms that may drop out. What would stop another run stops only such an arm."""

    def __init__(
        self, recipe: Recipe, out: Collection[str], observer: Observer, stop: Stop
    ) -> None:
        self._observer, self._stop, self._out = observer, stop, set(out)
        self._stops = {arm: stop.branch() for arm in recipe.entrants}
        # Their services end with these: when they drop out, or with the run.
        self.stacks = {arm: contextlib.AsyncExitStack() for arm in recipe.entrants}
        for arm in out:
            self._stops[arm].request("it has dropped out")

    def stop_of(self, arm: str) -> Stop:
        """Return what ends an arm's part: a stop of its own, or else the run's."""
        return self._stops.get(arm, self._stop)

    @property
    def all_out(self) -> bool:
        """Whether there were any, and none is left."""
        return bool(self._out) and self._out == self._stops.keys()

    async def drop_failed(self, key: RoundKey, stage: Stage) -> None:
        """Journal those that have just failed, and end their services, which may still be busy."""
        for arm, stop in self._stops.items():
            if stop.reason and arm not in self._out and not self._stop.reason:
                self._out.add(arm)
                reason = stop.error.problem if stop.error else stop.reason
                self._observer.dropped_out(
                    DropOut(**key._asdict(), arm=arm, stage=stage, reason=reason)
                )
                await self.stacks[arm].aclose()
