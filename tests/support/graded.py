"""Runs of graded tasks from made-up rollouts, and a simulation of the reward's interval."""

import itertools

import numpy as np
from msgspec.structs import replace

from abreast.analysis.reward_interval import reward_estimate
from abreast.records import (
    NO_ANSWER,
    TASK_STREAM,
    ArmRound,
    Dataset,
    ModelUse,
    Record,
    RouterCounts,
)
from abreast.runner.importing import Imported, ImportedArm, save_import

# A rollout has 900 + 100 tokens, so it costs $0.01 on the big model and $0.001 on the small one.
PRICES = {"big": {"input": 10, "output": 10}, "small": {"input": 1, "output": 1}}


def rollout(arm, task, repeat, model, reward):
    record = Record(
        model="m",
        arm=arm,
        concurrency=1,
        round=0,
        phase="measure",
        session=f"q{task}",
        stream=TASK_STREAM,
        turn=repeat,
        ok=reward is not None,
        error="http_500: planted" if reward is None else None,
        reward=reward,
    )
    if record.ok:
        record.served_model, record.e2e_ms, record.total_ms = model, 100.0, 100.0
        record.input_tokens, record.cached_tokens, record.output_tokens = 900, 0, 100
    return record


def cut(arm, tasks):
    """Return a change by which an arm's replies to some tasks reach the limit without an answer."""
    return _spoiled(arm, tasks, finish_reason="length", notes=(NO_ANSWER,), reward=0.0)


def ungraded(arm, tasks):
    return _spoiled(arm, tasks, ungraded="judge: http_500", reward=None)


def _spoiled(arm, tasks, **fields):
    places = {(arm, f"q{task}") for task in tasks}
    return lambda records: [
        replace(each, **fields) if (each.arm, each.session) in places else each for each in records
    ]


def use(calls, tokens=0, errors=0):
    return ModelUse(
        calls=calls,
        errors=errors,
        input_tokens=tokens,
        cached_tokens=0,
        output_tokens=0,
        latency_ms=10.0 * calls,
    )


def router(**counts):
    nothing = {"answers": {}, "classifiers": {}, "classifier_errors": 0, "fail_opens": {}}
    rest = {"decisions": 10, "routing_ms": 50.0, "unusable_verdicts": 0}
    return RouterCounts(**nothing | rest | counts)


def graded_run(
    folder,
    arms,
    *,
    tasks,
    repeats=1,
    routers=None,
    change=None,
    chance=None,
    question=None,
    **settings,
):
    """Write a run and return its summary.

    Each arm is a function from task and repeat to the model that answers and its reward. A reward
    of None is a failure, and no pair at all a missing rollout. Even tasks are of subject `even`.
    """
    imported_arms = []
    for name, outcome in arms.items():
        keys = itertools.product(range(tasks), range(repeats))
        records = [rollout(name, *key, *outcome(*key)) for key in keys if outcome(*key)]
        report = ArmRound(arm=name, router=(routers or {}).get(name))
        imported_arms.append(ImportedArm(report, (change or list)(records), {}))
    recipe = {
        "workload": {"tasks": "tasks.csv", "repeats": repeats} | settings.pop("workload", {}),
        "load": {"rounds": 1},
        "arms": [{"name": name, "url": "http://127.0.0.1:1", "owned": True} for name in arms],
        "models": [{"name": "m"}],
        "prices": PRICES,
    } | settings
    ids = [f"q{task}" for task in range(tasks)]
    dataset = Dataset(
        source="tasks.csv",
        sha256="5" * 64,
        traces=tasks,
        tasks={"even": ids[::2], "odd": ids[1::2]},
        chance_reward=chance,
        places={id_: f"tasks.csv, line {n + 2}" for n, id_ in enumerate(ids)},
        questions={id_: question(n) for n, id_ in enumerate(ids)} if question else {},
    )
    imported = Imported("made-up", recipe, dataset, imported_arms)
    return save_import(imported, folder, []).summary


def simulate_misses(tasks, wins, losses, *, repeats=1, alike=1.0, trials=2000):
    """Return how often the interval lies above the true difference, and how often below.

    A task wins or loses with the given chances. Each repeat copies the task's outcome with chance
    `alike`, and is otherwise drawn afresh.
    """
    random, above, below = np.random.default_rng(0), 0, 0
    task_of = np.repeat(np.arange(tasks), repeats).astype(float)
    chances = [wins, 1 - wins - losses, losses]
    for _ in range(trials):
        own, fresh = (random.choice([1.0, 0, -1], n, p=chances) for n in (tasks, len(task_of)))
        deltas = np.where(random.random(len(task_of)) < alike, np.repeat(own, repeats), fresh)
        found = reward_estimate(deltas, task_of)
        above += found.low > wins - losses
        below += found.high < wins - losses
    return above / trials, below / trials


def simulate_passes(tasks, wins, losses, margin, trials=2000):
    """Return how often the whole interval lies above the margin, given each task's chances."""
    random, task_of = np.random.default_rng(0), np.arange(tasks)
    samples = random.choice([1.0, 0, -1], (trials, tasks), p=[wins, 1 - wins - losses, losses])
    return np.mean([reward_estimate(deltas, task_of).low >= -margin for deltas in samples])
