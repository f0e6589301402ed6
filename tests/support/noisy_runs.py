"""Faithful runs with a real server's noise, made up in memory so that thousands can be judged."""

import copy
import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.analysis.table import Requests
from abreast.evidence.stored import StoredRun
from support.made_up import PRICE, arm, made_up_evidence
from support.noise import DRIFTS, NOISES

TURNS, LANES, HOP_MS = 5, 8, 10.0
MISSES, FAILURES = 0.15, 0.02  # on every arm alike, in a run with mishaps
_FOLDERS = tempfile.TemporaryDirectory()


class Design(NamedTuple):
    rounds: int
    requests: int  # in a round
    arms: int
    noise: str
    drift: str
    mishaps: bool = False
    ladder: bool = False


@functools.cache
def _template(rounds, requests, arms, ladder):
    folder = Path(tempfile.mkdtemp(dir=_FOLDERS.name)) / "run"
    load = {"rounds": rounds, "sessions": LANES, "concurrency": [2, LANES] if ladder else [LANES]}
    routes = [arm("direct"), *(arm(f"proxy{number}") for number in range(1, arms))]
    made_up_evidence(folder, sessions=requests // TURNS, turns=TURNS, load=load, arms=routes)
    return Analysis(StoredRun(folder))


def noisy_run(design, seed, luck, harm=None):
    """Return a run's analysis and summary. Runs of one `seed` do the same work.

    `harm(columns, random)` edits the last arm's delay, pace, failures or markup.
    """
    analysis = copy.copy(_template(design.rounds, design.requests, design.arms, design.ladder))
    random, points = np.random.default_rng([seed, luck]), {}
    for key, data in analysis.points.items():
        columns = data.measured.columns | _work(data.measured, seed)
        columns |= _luck(design, key, columns["round"].astype(int), random)
        if harm and key.arm == analysis.run.recipe.arms[-1].name:
            harm(columns, np.random.default_rng([seed, luck, 1]))
        points[key] = dataclasses.replace(data)
        points[key].openers = data.openers
        points[key].measured = Requests(_outcomes(columns), data.measured.rows)
    analysis.points = points
    return analysis, summarise(analysis)


def _work(requests, seed):
    """Sessions of unlike sizes, entered in the middle, whose prompts grow by a tenth a turn."""
    random, count = np.random.default_rng(seed), len(requests)
    starts = np.repeat(random.lognormal(9, 0.7, count // TURNS), TURNS)
    prompts, replies = np.round(starts * 1.1**requests.turn), 4 + random.geometric(1 / 40, count)
    return {
        **dict.fromkeys(("planned_input_tokens", "input_tokens"), prompts),
        **dict.fromkeys(
            ("planned_output_tokens", "output_tokens", "chunks", "bursts"), replies * 1.0
        ),
        "cacheable_tokens": np.round(prompts / 1.1),
    }


def _luck(design, key, rounds, random):
    def noise_ms():
        drift = DRIFTS[design.drift](random, design.rounds)[rounds]
        return NOISES[design.noise](random, len(rounds)) + drift

    return {
        "delay_ms": noise_ms() + HOP_MS * (key.arm != "direct"),
        "tpot_ms": 10 * np.exp(np.clip(noise_ms(), -200, 200) / 200),
        "in_flight": 1.0 + random.integers(key.concurrency, size=len(rounds)),
        "missed": random.random(len(rounds)) < MISSES * design.mishaps,
        "failed": random.random(len(rounds)) < FAILURES * design.mishaps,
        "markup": 1.0,
    }


def _outcomes(columns):
    """A request takes 40 ms, 2 ms for 1,000 fresh tokens, and 10 ms for each token of its reply."""
    failed, tokens = columns.pop("failed"), columns["output_tokens"]
    cached = np.where(columns.pop("missed"), 0, columns["cacheable_tokens"])
    fresh = columns["input_tokens"] - cached
    ttft_ms = np.maximum(1, 40 + fresh / 500 + columns.pop("delay_ms"))
    e2e_ms = ttft_ms + columns["tpot_ms"] * (tokens - 1)
    usd = fresh * PRICE["input"] + cached * PRICE["cached_input"] + tokens * PRICE["output"]
    seen = {
        "ttft_ms": ttft_ms,
        "e2e_ms": e2e_ms,
        "cached_tokens": cached,
        "cost_usd": columns.pop("markup") * usd / 1e6,
        **{name: columns[name] for name in ("tpot_ms", "input_tokens", "output_tokens")},
    }
    by_session = e2e_ms.reshape(-1, TURNS)
    sent_s = (by_session.cumsum(axis=1) - by_session).ravel() / 1e3
    columns |= {name: np.where(failed, np.nan, values) for name, values in seen.items()}
    return columns | {"ok": 1.0 - failed, "total_ms": e2e_ms, "sent_s": sent_s}
