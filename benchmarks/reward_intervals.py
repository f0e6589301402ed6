"""Print how often the reward's 95% interval misses: uv run benchmarks/reward_intervals.py"""

import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.graded import simulate_misses

CHANCES = [(0, 0.03), (0, 0.25), (0.02, 0.05), (0.1, 0.1), (0.2, 0.5)]  # of a win, and of a loss
REPEATS = [(1, 1.0), (3, 1.0), (3, 0.5)]  # how many, and how alike

if __name__ == "__main__":
    print("tasks  least coverage  most often too high")
    for tasks in (8, 30, 100, 500):
        misses = [
            simulate_misses(tasks, *chances, repeats=repeats, alike=alike)
            for chances, (repeats, alike) in itertools.product(CHANCES, REPEATS)
        ]
        print(f"{tasks:5}  {1 - max(map(sum, misses)):14.1%}  {max(misses)[0]:19.1%}")
