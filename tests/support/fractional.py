"""Made-up differences in fractional reward, shaped as graders give them."""

import numpy as np

from abreast.analysis.reward_interval import reward_estimate


def _skills(random, shape, gap):
    """How well the baseline and the arm do. Both share the task's difficulty and their own luck."""
    tasks, repeats = shape
    task = 0.6**0.5 * random.normal(size=(tasks, 1))
    own = (0.3**0.5 * random.normal(size=(2, tasks, 1))) + task
    baseline, arm = own + 0.1**0.5 * random.normal(size=(2, tasks, repeats))
    return baseline, arm - gap


def _share(skill):
    return 1 / (1 + np.exp(-skill))


def _scale(random, shape, *, steps, centre, gap):
    baseline, arm = (np.clip(centre + each / 4, 0, 1) for each in _skills(random, shape, gap))
    return (np.round(arm * steps) - np.round(baseline * steps)) / steps


def _some(random, shape, share):
    return random.random((shape[0], 1)) < share


def five_steps(random, shape):
    return _scale(random, shape, steps=4, centre=0.7, gap=0.3)


def ten_steps_near_the_top(random, shape):
    return _scale(random, shape, steps=9, centre=0.9, gap=0.3)


def similarity(random, shape):
    baseline, arm = _skills(random, shape, 0.3)
    return _share(1 + 1.2 * arm) - _share(1 + 1.2 * baseline)


def tests_passed(random, shape):
    baseline, arm = (random.binomial(8, _share(2 + 3 * s)) for s in _skills(random, shape, 0.4))
    return (arm - baseline) / 8


def mostly_ties(random, shape):
    """A router that sends 70% of the tasks to the baseline's own model."""
    return _scale(random, shape, steps=4, centre=0.75, gap=0.6) * _some(random, shape, 0.3)


def half_right_or_wrong(random, shape):
    baseline, arm = _skills(random, shape, 0.3)
    whole = 1.0 * (arm > -0.7) - (baseline > -0.7)
    return np.where(_some(random, shape, 0.5), whole, five_steps(random, shape))


def some_collapse(random, shape):
    usual = _scale(random, shape, steps=9, centre=0.8, gap=0)
    return np.where(_some(random, shape, 0.05), -random.uniform(0.7, 1, shape), usual)


def nearly_equal(random, shape):
    return random.normal(0, 0.03, shape)


def nearly_equal_but_for_a_rare_collapse(random, shape):
    """Two in five samples of 30 hold no collapse, and look just like `nearly_equal`."""
    return np.where(_some(random, shape, 0.03), -0.9, nearly_equal(random, shape))


SHAPES = [
    five_steps,
    ten_steps_near_the_top,
    similarity,
    tests_passed,
    mostly_ties,
    half_right_or_wrong,
    some_collapse,
    nearly_equal,
]


def coverage(draw, tasks, *, repeats=1, trials=4000, whole=None):
    """Return how often the interval holds the true mean difference."""
    random = np.random.default_rng([tasks, repeats])
    truth, task_of = draw(random, (200_000, 1)).mean(), np.repeat(np.arange(tasks), repeats)
    if trials > 1000:
        truth = np.mean([draw(random, (500_000, 1)).mean() for _ in range(8)])
    samples = (draw(random, (tasks, repeats)).ravel() for _ in range(trials))
    found = (reward_estimate(deltas, task_of, whole=whole) for deltas in samples)
    return np.mean([each.low <= truth <= each.high for each in found])
