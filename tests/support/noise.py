"""Seeded noise of the kinds that servers show, in ms: within a round, and from round to round."""

import numpy as np

NOISES = {
    "normal": lambda random, shape: random.normal(0, 5, shape),
    "skewed": lambda random, shape: random.lognormal(2.5, 1, shape),
    "two humps": lambda random, shape: (
        random.normal(0, 2, shape) + 100 * (random.random(shape) < 0.3)
    ),
    "heavy tails": lambda random, shape: 5 * random.standard_t(3, shape),
}
DRIFT_MS, CARRIED = 3.0, 0.5


def _lasting(random, rounds):
    levels = random.normal(0, DRIFT_MS, rounds)
    for index in range(1, rounds):
        levels[index] = CARRIED * levels[index - 1] + np.sqrt(1 - CARRIED**2) * levels[index]
    return levels


# One arm's level in each round. A lasting drift keeps half of its level from one to the next.
DRIFTS = {
    "none": lambda random, rounds: np.zeros(rounds),
    "by round": lambda random, rounds: random.normal(0, DRIFT_MS, rounds),
    "lasting": _lasting,
}
