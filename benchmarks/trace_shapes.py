"""Time the loading of one trace in awkward shapes: uv run benchmarks/trace_shapes.py [SHAPE...]

Each shape is checked, planned and described at two sizes. It fails if a byte of the larger file
costs over twice the CPU time of a byte of the smaller.
"""

import json
import math
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from abreast.workload.traces.corpus import describe, open_corpus

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.made_traces import call, marker, trace

SIZES, MOST_GROWTH = (2000, 20_000), 2
SYSTEM = list(range(30))
Requests = Iterator[dict[str, Any]]


def prompt(number: int, blocks: int = 10) -> list[int]:
    """Return the system prompt, and then blocks that only this number has."""
    return [*SYSTEM, *range(100 * (number + 1), 100 * (number + 1) + blocks)]


def gateway(calls: int, in_flight: int = 1) -> Requests:
    """Calls that share only a system prompt."""
    draw = random.Random(1)
    for n in range(calls):
        yield call(n, prompt(n, draw.randint(1, 40)), lasts=draw.uniform(0.5, 2 * in_flight - 1))


def conversations(calls: int) -> Requests:
    """Conversations of five calls, four at a time."""
    for n in range(calls):
        yield call(n, prompt(n // 20 * 4 + n % 4, 5 * (n % 20 // 4 + 1)))


def fan_out(calls: int) -> Requests:
    """One call, then forks that all run at once, and one more call."""
    yield call(0, SYSTEM)
    yield from (call(2, prompt(n)) for n in range(calls - 2))
    yield call(4, prompt(0, 20))


def subagents(calls: int) -> Requests:
    """A subagent of one call after each call."""
    for n in range(0, calls, 2):
        yield call(2 * n, prompt(n))
        yield marker(2 * n + 2, f"a{n}", call(2 * n + 2, prompt(n + 1)))


def growing(calls: int) -> Requests:
    """One prompt that grows, and whose last block never recurs. Its file grows as the square."""
    for n in range(math.isqrt(200 * calls)):
        yield call(n, [*range(n + 1), 10**6 + n])


SHAPES = {
    "gateway": gateway,
    "gateway-8": lambda calls: gateway(calls, in_flight=8),
    "newest-first": lambda calls: reversed(list(gateway(calls))),
    "conversations": conversations,
    "fan-out": fan_out,
    "subagents": subagents,
    "retries": lambda calls: (call(n, SYSTEM, filler=0) for n in range(calls)),
    "growing": growing,
}


def measure(requests: Requests) -> tuple[float, float]:
    """Return the CPU seconds of loading a trace, and its size in MB."""
    with tempfile.TemporaryDirectory() as folder:
        size = (path := Path(folder, "trace.json")).write_text(json.dumps(trace(*requests)))
        began = time.process_time()
        with open_corpus(path) as corpus:
            describe(corpus)
        return time.process_time() - began, size / 1e6


if __name__ == "__main__":
    growths = []
    for name in sys.argv[1:] or SHAPES:
        (small_s, small_mb), (large_s, large_mb) = (measure(SHAPES[name](n)) for n in SIZES)
        growths.append(large_s / large_mb / (small_s / small_mb))
        print(
            f"{name:14} {small_mb:4.1f} MB {small_s:5.2f} s  {large_mb:4.1f} MB {large_s:5.2f} s"
            f"  {growths[-1]:4.2f} times the cost of a byte"
        )
    if max(growths) > MOST_GROWTH:
        sys.exit("loading grew faster than the file")
