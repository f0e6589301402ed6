"""Print how often each 95% interval holds the truth: uv run benchmarks/intervals.py

A star marks a miss of the aim, which is 93 to 97% from 8 rounds.
"""

import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.coverage import INTERVALS, coverage
from support.noise import DRIFTS, NOISES

TRIALS = 2000

if __name__ == "__main__":
    print(f"{'drift':10}{'rounds':14}{'noise':13}", *(f"{name:>12}" for name in INTERVALS))
    for drift, rounds, noise in itertools.product(DRIFTS, (4, 8, 30, None), NOISES):
        shares = coverage(noise, drift, rounds, trials=TRIALS).values()
        cells = (f"{s:11.1%}{' ' if rounds == 4 or 0.93 <= s <= 0.97 else '*'}" for s in shares)
        print(f"{drift:10}{rounds or 'precision_ms':<14}{noise:13}", *cells, flush=True)
