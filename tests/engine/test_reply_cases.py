"""Scripted replies from public bug reports, written apart from this repository, end to end."""

import json
import subprocess
import sys
from statistics import median

import pytest
from support.command import Run, small_trace, write_recipe

import abreast

pytestmark = pytest.mark.real_data

# Any of these runs may have them, so they do not show that its fault was seen.
BESIDE_THE_POINT = {
    *("client_saturated", "upstream_saturated", "output_length_ignored"),
    *("cache_contamination", "cache_loss", "cache_unused"),
}


def settings_for(folder, workload):
    if questions := workload.get("questions"):
        (fewest, most), count = questions["words"], questions["count"]
        lengths = (fewest + (most - fewest) * n // (count - 1) for n in range(count))
        rows = ({"question": " ".join(["tide"] * words), "answer": "7"} for words in lengths)
        (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        workload = {"traces": None, "tasks": "tasks.jsonl"}
        return {"workload": workload, "load": {"rounds": 1, "sessions": None}}
    sizes = workload["planned_input_tokens"]
    trace = small_trace(turns=len(sizes), out=workload["planned_output_tokens"])
    for request, size in zip(trace["requests"], sizes, strict=True):
        request |= {"in": size, "hash_ids": list(range(size // 64))}
    return {"traces": [trace], "load": {"rounds": 1}}


def misses(run, expected):
    """Yield each expectation that the run does not meet, with what it gave."""
    records = run.records(phase="measure")
    assert len(records) >= 3
    for name, wanted in expected.items():
        if name == "told":
            values = [bool(run.codes("arm") - BESIDE_THE_POINT or any(r["notes"] for r in records))]
        else:
            rows = run.summary["points"] if name.startswith("point.") else records
            values = [row[name.removeprefix("point.")] for row in rows]
        if not isinstance(wanted, dict):
            is_met = set(values) == {wanted}
        elif None in values:
            is_met = wanted.get("or_null") and set(values) == {None}
        else:
            is_met = wanted["min"] <= median(values) <= wanted["max"]
        if not is_met:
            yield name, values


def test_every_case_gives_its_expected_result(shared, tmp_path):
    cases, missed = sorted((shared / "cases/replies").glob("*.json")), {}
    command = [sys.executable, shared / "cases/serve.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            base = server.stdout.readline().strip()
            for path in cases:
                case, folder = json.loads(path.read_text()), tmp_path / path.stem
                folder.mkdir()
                arm = {"url": f"{base}/{path.stem}/v1", "api": case["api"]}
                recipe = write_recipe(
                    folder, {"arm": arm}, **settings_for(folder, case["workload"])
                )
                run = Run(abreast.run(recipe, out=folder / "run").folder)
                ways = [
                    dict(misses(run, way)) for way in (case["expect"], *case.get("also_right", ()))
                ]
                if all(ways):
                    missed[path.stem] = ways[0]
        finally:
            server.terminate()
    assert len(cases) >= 14
    assert missed == {}
