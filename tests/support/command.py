"""Run the real `abreast` command, and read what it leaves behind."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from support import warm

ABREAST = [sys.executable, "-m", "abreast"]


def abreast(*arguments, **options):
    """Run the command to its end. With `cold=True` it does its own imports: see `warm`."""
    done = warm.run([*ABREAST, *arguments], **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@dataclass
class Run:
    folder: Path
    status: int = 0
    stdout: str = ""
    stderr: str = ""

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def receipt(self):
        return json.loads((self.folder / "receipt.json").read_text())

    def records(self, **wanted):
        records = read_lines(self.folder / "records.jsonl")
        return [r for r in records if all(r[key] == value for key, value in wanted.items())]

    def point(self, arm, **wanted):
        return _only(self.summary["points"], arm=arm, **wanted)

    def comparison(self, arm, **wanted):
        return _only(self.summary["comparisons"], arm=arm, **wanted)

    def finding(self, code, arm, **wanted):
        return _only(self.summary["findings"], code=code, arm=arm, **wanted)

    def codes(self, arm):
        """Leave out those that depend on what else the machine is doing."""
        found = {f["code"] for f in self.summary["findings"] if f["arm"] == arm}
        return found - {"client_saturated", "simulator_late"}


def _only(rows, **wanted):
    [row] = [row for row in rows if all(row[key] == value for key, value in wanted.items())]
    return row


def small_trace(name="t", turns=3, out=8, pause_s=0.0, blocks=4):
    requests = [
        {
            "t": turn * (1 + pause_s),
            "type": "s",
            "model": "m",
            "in": 64 * (blocks + 2 * turn),
            "out": out,
            "hash_ids": list(range(blocks + 2 * turn)),
            "api_time": 1.0,
        }
        for turn in range(turns)
    ]
    head = {"id": name, "models": ["m"], "block_size": 64, "hash_id_scope": "local"}
    return head | {"requests": requests}


def with_subagents(count, **settings):
    trace = small_trace(turns=2, **settings)
    first, last = trace["requests"]
    agents = [
        {
            "type": "subagent",
            "t": 1.0,
            "agent_id": f"agent{n}",
            "duration_ms": 1000,
            "requests": [first | {"t": 1.0, "hash_ids": [100 * (n + 1) + i for i in range(4)]}],
        }
        for n in range(count)
    ]
    return trace | {"requests": [first, *agents, last | {"t": 2.0}]}


def write_recipe(folder, urls, *, traces=None, **settings):
    """Write a short recipe. `urls` maps arms to a URL or a table; a setting of None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    traces = traces or [small_trace("a"), small_trace("b")]
    (folder / "traces.jsonl").write_text("".join(json.dumps(trace) + "\n" for trace in traces))
    arms = [
        {"name": name, "owned": True} | (arm if isinstance(arm, dict) else {"url": arm})
        for name, arm in urls.items()
    ]
    tables = {"workload": {"traces": "traces.jsonl"}, "load": {"rounds": 2, "sessions": 1}}
    for name, table in tables.items():
        tables[name] = {k: v for k, v in (table | settings.pop(name, {})).items() if v is not None}
    document = {"name": "test", "arms": arms, "models": [{"name": "m"}]} | tables | settings
    (folder / "recipe.toml").write_text(tomlkit.dumps(document))
    return folder / "recipe.toml"


def run_recipe(recipe, *arguments, out="run", **options):
    folder = recipe.parent / out
    done = abreast("run", recipe, "--out", folder, *arguments, **options)
    return Run(folder, done.returncode, done.stdout, done.stderr)
