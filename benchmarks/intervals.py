"""Print how often the 95% interval holds a known overhead: uv run benchmarks/intervals.py"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.drift import simulate_intervals

if __name__ == "__main__":
    print("rounds  covers the truth  detects 5 ms")
    for rounds in (2, 4, 8):
        coverage, power = simulate_intervals(rounds)
        print(f"{rounds:6}  {coverage:16.1%}  {power:12.1%}")
