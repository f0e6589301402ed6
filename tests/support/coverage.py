"""Seeded runs whose true figures are known, to count how often each interval holds its own."""

import functools
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from abreast.analysis import statistics as stats
from abreast.analysis.precision import is_precise
from abreast.recipe.model import Load
from support.noise import DRIFTS, NOISES

UNEVEN = (2, 20)  # pairs in a round


class Run(NamedTuple):
    """A value for each pair. The noise moves the arm's time, its cache misses and its bill."""

    round: np.ndarray
    noise: np.ndarray
    size: np.ndarray
    failed: np.ndarray  # on the arm, less on the baseline

    def first(self, rounds):
        return Run(*(column[self.round < rounds] for column in self))

    @property
    def level(self):
        return np.clip(1 + self.noise / 50, 0.05, None)


def _ratio(parts, wholes):
    return lambda run: stats.ratio_interval(parts(run), wholes(run), run.round)


INTERVALS = {
    "median": lambda run: stats.median_estimate(run.noise, run.round),
    "mean": lambda run: stats.mean_estimate(run.noise, run.round),
    "tokens/s": _ratio(lambda run: run.size, lambda run: run.level * (1 + run.size)),
    "cache share": _ratio(lambda run: run.size / (1 + run.level / 10), lambda run: run.size),
    "cost": _ratio(lambda run: run.size * run.level, lambda run: run.size),
    "failures": lambda run: stats.share_estimate(run.failed, run.round),
}


def simulate(random, noise, drift, rounds, pairs=UNEVEN):
    of_round = np.repeat(np.arange(rounds), random.integers(*pairs, rounds, endpoint=True))
    levels, count = DRIFTS[drift](random, rounds)[of_round], len(of_round)
    failed = 1.0 * (random.random(count) < 0.1 * np.exp(levels / 6)) - (random.random(count) < 0.05)
    noises = NOISES[noise](random, count) + levels
    return Run(of_round.astype(float), noises, random.lognormal(0, 0.7, count), failed)


@functools.cache
def _truths(noise, drift):
    run = simulate(np.random.default_rng(0), noise, drift, 300_000, (1, 1))
    return {name: astuple(interval(run))[0] for name, interval in INTERVALS.items()}


def _stopped_runs(random, noise, drift, pairs):
    """Yield runs that end by `precision_ms`, which is set to what about 20 rounds give."""
    samples = (INTERVALS["median"](simulate(random, noise, drift, 20, pairs)) for _ in range(100))
    load = Load(rounds=48, precision_ms=np.median([(e.high - e.low) / 2 for e in samples]))
    while True:
        whole = simulate(random, noise, drift, load.rounds, pairs)
        runs = map(whole.first, load.looks)
        yield next((r for r in runs if is_precise([(r.noise, r.round)], load.precision_ms)), whole)


def coverage(noise, drift, rounds, *, pairs=UNEVEN, trials=1000, names=tuple(INTERVALS)):
    """Return the share of runs in which each interval holds. No `rounds` means `precision_ms`."""
    random, truths = np.random.default_rng(1), _truths(noise, drift)
    stopped, held = _stopped_runs(random, noise, drift, pairs), dict.fromkeys(names, 0)
    for _ in range(trials):
        run = simulate(random, noise, drift, rounds, pairs) if rounds else next(stopped)
        for name in names:
            found = INTERVALS[name](run)
            held[name] += found.low <= truths[name] <= found.high
    return {name: count / trials for name, count in held.items()}
