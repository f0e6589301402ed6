"""A seeded simulation of paired runs whose true overhead is known."""

import numpy as np

from abreast.analysis.statistics import difference

SESSIONS, TURNS = 4, 12


def simulate_intervals(rounds, overhead_ms=5.0, trials=2000, seed=1):
    """Return the shares of intervals that hold the true overhead, and that lie above zero."""
    random = np.random.default_rng([seed, rounds])
    round_of = np.repeat(np.arange(rounds, dtype=float), SESSIONS * TURNS)
    covered = detected = 0
    for _ in range(trials):
        baseline, arm = (
            random.normal(0, 2, (2, rounds, 1, 1))
            + random.normal(0, 3, (2, rounds, SESSIONS, 1))
            + 5 * random.standard_t(3, (2, rounds, SESSIONS, TURNS))
        )
        found = difference((arm + overhead_ms - baseline).ravel(), round_of)
        covered += found.low <= overhead_ms <= found.high
        detected += found.low > 0
    return covered / trials, detected / trials
