"""Small result folders in the shape that NeMo Gym 0.7.0 and Switchyard 0.3.0 give them."""

import json
from collections import Counter

from support.command import read_lines

INPUTS = "rollouts_materialized_inputs.jsonl"
ROLLOUTS = "rollouts.jsonl"
FAILURES = "rollouts_failures.jsonl"
CONDITION = "switchyard-condition.json"
STATS = "switchyard-stats-raw.json"
METRICS = "switchyard-metrics.prom"

REPLY = "The lighthouse keeper would surely pick \\boxed{A}"
ROUTES = """\
schema_version = 1
[llm_clients.local]
base_url = "http://127.0.0.1:9/v1"
"""


def question(task):
    return f"Which of the harbour's {task + 2} pilots steered the ferry through the fog?"


def key_of(task, repeat):
    return {"_ng_task_index": task, "_ng_rollout_index": repeat}


def input_row(task, repeat, prompt=None):
    request = {"input": [{"role": "user", "content": prompt or question(task)}]}
    return key_of(task, repeat) | {
        "question": question(task),
        "expected_answer": "A",
        "subcategory": ("ships", "weather")[task % 2],
        "responses_create_params": request | {"temperature": 0, "max_output_tokens": 32},
    }


def rollout_row(task, repeat, reward, model, began, reply=REPLY):
    call = {"status_code": 200, "started_at": began, "model": model, "response_id": f"r{task}"}
    totals = {"tokens_in": 100, "tokens_out": 10, "cached_tokens": 0, "latency_total_ms": 500.0}
    message = {"type": "message", "content": [{"type": "output_text", "text": reply}]}
    return key_of(task, repeat) | {
        "reward": reward,
        "extracted_answer": "A" if reward else "B",
        "response": {"output": [message]},
        "ng_model_call_capture": {"metrics": totals, "calls": [call]},
    }


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def edit_lines(path, change):
    change(rows := read_lines(path))
    write_lines(path, rows)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def use(calls, tokens_in=100, tokens_out=10, errors=0):
    tokens = {"prompt_tokens": calls * tokens_in, "completion_tokens": calls * tokens_out}
    return {"calls": calls, "errors": errors, "cached_tokens": 0} | tokens


def write_folder(folder, rewards, models=("big",), judged=False, words="too long"):
    """`rewards` has a string for each task, and in it each repeat: 1, 0, F for failed, or -."""
    inputs, rollouts, failures, answered = [], [], [], Counter()
    for task, outcomes in enumerate(rewards):
        for repeat, outcome in enumerate(outcomes):
            began, model = 1_700_000_000.0 + len(inputs), models[task % len(models)]
            inputs.append(input_row(task, repeat))
            if outcome in "01":
                rollouts.append(rollout_row(task, repeat, float(outcome), model, began))
                answered[model] += 1
            elif outcome == "F":
                blame = {"_ng_failure_class": "agent_run_error", "_ng_failure_http_status": 500}
                failures.append(key_of(task, repeat) | blame)
                body = json.dumps({"error": {"message": words}})
                call = {"status_code": 400, "started_at": began, "latency_ms": 7.0}
                capture = folder / f"model-calls/{task}-{repeat}.capture.jsonl"
                write_lines(capture, [call | {"response_raw": body}])
    for name, rows in ((INPUTS, inputs), (ROLLOUTS, rollouts), (FAILURES, failures)):
        write_lines(folder / name, rows)
    judges = {"judge": use(answered.total(), 200, 20)} if judged else {}
    stats = {
        "models": {model: use(calls) for model, calls in answered.items()},
        "classifier": {"models": judges, "total_errors": 0},
    }
    provenance = {"gym_revision": "0.7.0", "switchyard_revision": "0.3.0"}
    condition = {"route": folder.name, "mode": "attached", "proxy_provenance": provenance}
    (folder / STATS).write_text(json.dumps(stats))
    (folder / CONDITION).write_text(json.dumps(condition))
    (folder / METRICS).write_text(f"switchyard_total_requests {answered.total()}\n")
    (folder / "routes.toml").write_text(ROUTES)
    return folder


def text_under(folder):
    return "\n".join(path.read_text() for path in folder.rglob("*") if path.is_file())
