"""Lead a search for capacity. Each choice is journalled, and rests on the run folder alone."""

import asyncio
from collections.abc import Iterator

from abreast.analysis.arranged import Analysis
from abreast.analysis.bisection import next_load
from abreast.analysis.metrics import COMPARISON_METRICS, gates_on, metric_of
from abreast.analysis.summarise import summarise
from abreast.evidence.journal import Look
from abreast.evidence.stored import StoredRun
from abreast.recipe.routes import routes_of
from abreast.records import DropOut, RoundKey
from abreast.runner.progress import PacedRecorder


class Search:
    """Says which rounds come next, and who plays them."""

    def __init__(self, run: StoredRun, recorder: PacedRecorder) -> None:
        self._folder, self._recorder, self._looks = run.folder, recorder, [*run.looks]
        self._crashed: set[tuple[Look, str]] = {
            (self._look_of(crash.key), crash.arm) for crash in run.history.crashes.values()
        }

    def _look_of(self, key: RoundKey) -> Look:
        return next(look for look in self._looks if key in look.round_keys())

    def plays(self, key: RoundKey, arm: str) -> bool:
        """Tell whether an arm has a share of a round."""
        return arm in (look := self._look_of(key)).arms and (look, arm) not in self._crashed

    def crashed(self, key: RoundKey, arm: str, reason: str) -> None:
        """Note that an arm's service has ended under load. That load fails, and not the run."""
        if self.plays(key, arm):
            self._crashed.add((self._look_of(key), arm))
            self._recorder.crashed(DropOut(**key._asdict(), arm=arm, stage="load", reason=reason))

    async def next_rounds(self) -> list[RoundKey]:
        """Choose the next look and return its rounds, or none if the search is over."""
        self._recorder.activity("choosing the next load")
        look = await asyncio.to_thread(lambda: next_look(StoredRun(self._folder)))
        self._recorder.look_chosen(look)
        self._looks += [look] if look else []
        return look.round_keys() if look else []


def next_look(run: StoredRun) -> Look | None:
    """Return the look that a run needs next. Arms that need the same one share it."""
    if not (wishes := sorted(_wishes(run))):
        return None
    _, _, lanes, model = wishes[0][0]
    arms = {arm for wish, arm in wishes if wish[2:] == (lanes, model)}
    gates = (gate for arm in arms for gate in gates_on(run.recipe, model, arm))
    if any(metric_of(gate) in COMPARISON_METRICS for gate in gates):
        arms.add(run.recipe.arms[0].name)
    return Look(
        model=model,
        concurrency=lanes,
        arms=tuple(arm.name for arm in run.recipe.arms if arm.name in arms),
        first_round=sum(each.rounds for each in run.looks if each.rung == (model, lanes)),
        rounds=run.recipe.load.rounds,
    )


def _wishes(run: StoredRun) -> Iterator[tuple[tuple[int, bool, int, str], str]]:
    """Yield the load that each route needs, in a form that sorts into the order of play.

    Further looks come last, so that a slow spell is less likely to be in all of them.
    """
    routes = {route.key: route for route in routes_of(run.recipe)}
    models = [model.name for model in run.recipe.models]
    for found in summarise(Analysis(run)).capacity:
        highest = routes[found.model, found.arm].most_sessions(run.recipe.load)
        if lanes := next_load(found.trials, highest):
            is_second = any(trial.concurrency == lanes for trial in found.trials)
            yield (models.index(found.model), is_second, lanes, found.model), found.arm
