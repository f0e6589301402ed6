"""Traces as a run's workload."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abreast.files.hub import Fetched
from abreast.recipe.model import Recipe
from abreast.recipe.places import SettingError
from abreast.records import CorpusTotals, Dataset, RoundKey
from abreast.workload.echoes import without_generated_text
from abreast.workload.protocol import Share
from abreast.workload.schedule import Schedule
from abreast.workload.text import Vocabulary
from abreast.workload.traces.corpus import REAL_BLOCK_SIZE, Corpus
from abreast.workload.traces.entries import schedule_of
from abreast.workload.traces.month import month_of
from abreast.workload.traces.session import Session

_MOST_DRAWS_COUNTED = 1000  # the rest of a round's sessions are taken to be like these


@dataclass(frozen=True)
class TraceShare(Share):
    """A share of a replay. Its sessions are fetched as the schedule deals them."""

    schedule: Schedule


@dataclass
class Replay:
    """A corpus, dealt to each model's lanes from the traces that fit its context."""

    corpus: Corpus
    location: Path | Fetched | str  # on this machine, or a built-in name
    _address: str
    _recipe: Recipe
    vocabulary: Vocabulary

    def __post_init__(self) -> None:
        corpus, recipe = self.corpus, self._recipe
        self._fitting = {model.name: corpus.within(model.max_context) for model in recipe.models}
        self._notes = [*corpus.notes, *self._left_out_by_model()]
        self._schedules = {model: schedule_of(recipe, own) for model, own in self._fitting.items()}

    def describe(self) -> Dataset:
        """Return what the receipt says about the traces."""
        scale, sessions = self._recipe.workload.scale, self._recipe.workload.sessions_per_month
        everything = self.corpus.traces + self.corpus.left_out
        months = {m: month_of(own, everything, scale, sessions) for m, own in self._fitting.items()}
        return Dataset(
            source=self._address,
            sha256=self.corpus.sha256,
            traces=len(self.corpus.traces),
            left_out=[trace.id for trace in self.corpus.left_out],
            peak_by_scale=self._peak_by_scale(),
            totals={model: _totals_of(own, scale) for model, own in self._fitting.items()},
            months={model: month for model, month in months.items() if month},
            notes=self._notes,
        )

    def share(self, key: RoundKey, salt: str, worker: int = 0, workers: int = 1) -> TraceShare:
        """Return one worker's lanes of a round."""
        recipe, schedule = self._recipe, self._schedules[key.model]
        lanes = range(worker, schedule.lanes(key.concurrency, key.round), workers)
        settings = recipe.workload, recipe.load, recipe.seed
        return TraceShare(key, lanes, *settings, self.vocabulary, salt, schedule)

    def session(self, model: str, trace: int) -> Session:
        """Return the plan of a trace that the model's schedule has dealt."""
        return self._fitting[model].session(trace)

    def requests_in(self, key: RoundKey) -> float:
        """Estimate an arm's requests in a round of so many `sessions` or `requests`."""
        if requests := self._recipe.load.requests:
            return requests
        traces, schedule = self._fitting[key.model].traces, self._schedules[key.model]
        lanes = (schedule.draws(key.concurrency, key.round, n) for n in self.share(key, "").lanes)
        draws = itertools.islice(itertools.chain.from_iterable(lanes), _MOST_DRAWS_COUNTED)
        sizes = [traces[draw.trace].requests * (1 - draw.start_ratio) for draw in draws]
        return sum(sizes) / len(sizes) * (self._recipe.load.sessions or 0)

    def without_prompts(self, text: str) -> str:
        """Take out of a server's words whatever they echo of a prompt."""
        return without_generated_text(text)

    def _peak_by_scale(self) -> dict[int, int]:
        """A scale must divide every block size, and a higher one lets traces back in."""
        traces, scale = self.corpus.traces + self.corpus.left_out, self._recipe.workload.scale
        block = scale * math.gcd(*(trace.block_size for trace in traces))
        peak = scale * max(trace.peak_context for trace in traces)
        return {n: math.ceil(peak / n) for n in range(scale, block + 1) if block % n == 0}

    def _left_out_by_model(self) -> Iterator[str]:
        traces = self.corpus.traces
        for model in self._recipe.models:
            fitting = len(self._fitting[model.name].traces)
            limit = f"the context of `{model.name}`, {model.max_context} tokens"
            if not fitting:
                smallest = min(trace.peak_context for trace in traces)
                fix = f"The smallest needs {smallest:,}: raise `scale`, or leave the model out."
                raise SettingError(("models",), f"no trace fits {limit}", fix)
            if left_out := len(traces) - fitting:
                yield f"{left_out:,} of {len(traces):,} traces are over {limit}, and left out."


def _totals_of(corpus: Corpus, scale: int) -> CorpusTotals:
    traces, sizes = corpus.traces, corpus.turns()["input_tokens"]
    p50, p90, p99 = np.percentile(sizes, [50, 90, 99]).round(1).tolist()
    is_shrunk = scale > 1 or any(info.block_size < REAL_BLOCK_SIZE for info in traces)
    return CorpusTotals(
        traces=len(traces),
        requests=len(sizes),
        input_tokens=sum(info.input_tokens for info in traces),
        cacheable_tokens=sum(info.cacheable_tokens for info in traces),
        output_tokens=sum(info.output_tokens for info in traces),
        input_p50=p50,
        input_p90=p90,
        input_p99=p99,
        input_max=int(sizes.max()),
        idle_s=None if is_shrunk else round(sum(info.idle_s for info in traces), 3),
    )
