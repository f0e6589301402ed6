"""Stands in for `gym eval run`, without Gym or Ray: gym_standin.py PLAN.json ARGUMENTS...

It notes how it was started beside the plan, and writes the results that the plan gives it.
"""

import json
import os
import sys
import time
from pathlib import Path

plan_path = Path(sys.argv[1])
plan, config = json.loads(plan_path.read_text()), json.loads(Path("abreast.yaml").read_text())
out = Path(config["output_jsonl_fpath"]).parent
start = {
    "arguments": sys.argv[2:],
    "variables": dict(os.environ),
    "config": config,
    "tasks": Path("benchmarks/mmlu-redux/data/mmlu-redux_benchmark.jsonl").read_text(),
    "home": {path.name: path.read_text() for path in Path.home().iterdir()},
    "pid": os.getpid(),
}
with plan_path.with_name("starts.jsonl").open("a") as file:
    print(json.dumps(start), file=file)
for name, rows in plan["files"].items():
    (out / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
print(plan.get("says", ""), flush=True)
time.sleep(plan.get("sleep_s", 0))
sys.exit(plan.get("status", 0))
