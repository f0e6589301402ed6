"""Time `report` and `verify` on a million made-up records: uv run benchmarks/million_records.py

Each is set beside plainly parsing the same file with `json`, which takes the machine out of it.
With `--tap`, each record has a call to be joined, and 32 are in flight.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def write_run(folder: Path, with_tap: bool) -> None:
    """Write one model, two arms and one rung, which puts the most records into one pairing."""
    from support.made_up import delay, made_up_run
    from support.pages import stream
    from support.tapped import TAP, tapped

    noise = random.Random(1)

    def change(record):
        delay(record, round(noise.expovariate(0.1), 4))
        record.lane = int(record.session.rpartition("#")[2]) % 16
        if not record.lane:
            stream(record)
        record.raw_usage = {
            "prompt_tokens": record.input_tokens,
            "completion_tokens": record.output_tokens,
            "prompt_tokens_details": {"cached_tokens": record.cached_tokens},
        }

    size = {"sessions": 1250, "turns": 50, "load": {"rounds": 8, "duration_s": 900}}
    if with_tap:
        made_up_run(folder, tapped(upstream=change, step_s=0.01), tap=TAP, **size)
    else:
        made_up_run(folder, change, **size)


def measure(*arguments: str | Path) -> tuple[float, float]:
    """Run Python, and return its seconds of CPU and its peak memory in MB."""
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        # In a process of its own, because a child's peak memory starts at its parent's.
        writer = multiprocessing.Process(target=write_run, args=(run, "--tap" in sys.argv))
        writer.start()
        writer.join()
        print(f"records.jsonl: {(run / 'records.jsonl').stat().st_size / 1e6:,.0f} MB")
        print(f"report.html: {(run / 'report.html').stat().st_size / 1e3:,.0f} KB")
        parse_s, _ = measure("-c", PARSE, run / "records.jsonl")
        print(f"json.loads  {parse_s:5.1f} CPU-s")
        for verb in ("report", "verify"):
            seconds, peak_mb = measure("-m", "abreast", verb, run)
            print(f"{verb:10}  {seconds:5.1f} CPU-s  {seconds / parse_s:.2f}x  {peak_mb:,.0f} MB")
