"""Ollama and `transformers serve`, with nothing set on the arm but its URL.

Both call out by default, so each run has a network of its own, with loopback alone.
"""

import json
import subprocess

import pytest
from support.command import ABREAST, Run, small_trace, write_recipe
from support.needs import ONLY_LOOPBACK
from support.real_stack import STACK, require_stack

CONTEXT = 512
OLLAMA = f"""
{STACK}/bin/ollama serve &
until {STACK}/bin/ollama create smollm2 --file {{scratch}}/Modelfile 2>/dev/null; do sleep 0.1; done
wait
"""
MODELFILE = f"""
FROM {STACK}/models/smollm2-135m.gguf
PARAMETER num_thread 1
PARAMETER num_ctx {CONTEXT}
"""
QUESTIONS = [
    {"question": f"What is {n} + {n}?", "options": [str(2 * n), "100"], "answer": "A"}
    for n in range(1, 3)
]


def ollama(port=8000):
    require_stack("bin/ollama")
    return "smollm2", {
        "command": ["sh", "-c", OLLAMA],
        "files": {"Modelfile": MODELFILE},
        "env": {"OLLAMA_HOST": "127.0.0.1:{port}", "HOME": "{scratch}"},
        "port": port,
        "ready_url": "http://127.0.0.1:{port}/v1/models/smollm2",
    }


def transformers():
    require_stack("bin/transformers", "models/smollm2-135m")
    return f"{STACK}/models/smollm2-135m", {
        "command": f"{STACK}/bin/transformers serve --host 127.0.0.1 --port {{port}} --device cpu",
        "env": {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
        "port": 8000,
    }


SERVERS = [
    pytest.param(ollama, marks=pytest.mark.real_stack),
    pytest.param(transformers, marks=pytest.mark.long),
]


def run(folder, model, service, **settings):
    recipe = write_recipe(
        folder,
        {"direct": {"url": f"127.0.0.1:{service['port']}", "owned": "budget" not in settings}},
        models=[{"name": model}],
        services=[{"name": "server"} | service],
        **{"load": {"rounds": 1}} | settings,
    )
    command = [*ONLY_LOOPBACK, *ABREAST, "run", recipe, "--out", folder / "run"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    finished = Run(folder / "run")
    assert finished.records(phase="measure", ok=False) == []
    return finished


@pytest.mark.parametrize("server", SERVERS)
def test_a_replay_has_the_planned_lengths_as_limits(tmp_path, server):
    done = run(tmp_path, *server(), traces=[small_trace(turns=3, out=6, blocks=1)])
    records = done.records(phase="measure")
    assert [record["planned_output_tokens"] for record in records] == [6] * 3
    assert max(record["output_tokens"] for record in records) == 6
    assert all(record["ttft_ms"] for record in records)
    assert ("ignores `max_completion_tokens`" in str(done.summary["notes"])) == (server is ollama)
    assert done.point("direct")["cost_usd"] is None


@pytest.mark.parametrize("server", SERVERS)
def test_tasks_are_answered_within_their_limit(tmp_path, server):
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in QUESTIONS))
    workload = {"traces": None, "tasks": "tasks.jsonl", "max_output_tokens": 24}
    load = {"rounds": 1, "sessions": None}
    done = run(tmp_path, *server(), workload=workload, load=load)
    records = done.records(phase="measure")
    assert len(records) == 2
    assert all(r["reward"] in (0, 1) and 0 < r["output_tokens"] <= 24 for r in records)
    assert ("refuses `cache_prompt`" in str(done.summary["notes"])) == (server is transformers)


@pytest.mark.real_stack
def test_ollama_is_told_by_its_port_and_caught_cutting_prompts_short(tmp_path):
    traces, budget = [small_trace(turns=4, out=2, blocks=9)], {"tokens": 10**6}
    done = run(tmp_path, *ollama(11434), traces=traces, budget=budget)
    assert done.receipt["recipe"]["arms"][0]["profile"] == "ollama"
    assert len(done.records(stream="probe", planned_input_tokens=None)) == 2
    records = done.records(phase="measure")
    assert all(r["input_tokens"] <= CONTEXT < r["planned_input_tokens"] for r in records)
    assert "usage_ignores_prompt" in done.codes("direct")
