"""Write result folders in the harness's format, with figures that a test chooses."""

import itertools
import json
import random

EPOCH_NS = 1_800_000_000 * 10**9


def row(stream="t", turn=0, at_s=0.0, *, play=None, ttft=50.0, gaps=(10, 10, 10), **changes):
    """One request. A change is an `error`, a `phase`, or a metric's value; None leaves it out."""
    error, phase = changes.pop("error", None), changes.pop("phase", "profiling")
    trace, start, latency = (
        stream.partition("::")[0],
        EPOCH_NS + round(at_s * 1e9),
        ttft + sum(gaps),
    )
    times = {
        "time_to_first_token": ttft,
        "time_to_first_output_token": ttft,
        "inter_chunk_latency": list(gaps),
        "request_latency": latency,
    }
    counts = {
        "input_sequence_length": 1000,
        "output_sequence_length": 11,
        "usage_prompt_tokens": 1000,
        "usage_completion_tokens": 11,
        "osl_mismatch_diff_pct": 0.0,
    }
    metrics = {
        name: {"value": value, "unit": "ms" if name in times else "tokens"}
        for name, value in (times | counts | changes).items()
        if value is not None and not error
    }
    metadata = {
        "session_num": 0,
        "x_request_id": f"id-{stream}-{turn}-{at_s}",
        "x_correlation_id": f"{play or trace}-{stream}",
        "root_correlation_id": play or trace,
        "conversation_id": stream,
        "turn_index": turn,
        "request_start_ns": start,
        "request_end_ns": start + (0 if error else round(latency * 1e6)),
        "benchmark_phase": phase,
    }
    return {"metadata": metadata, "metrics": metrics} | ({"error": error} if error else {})


def chunk(text=None, finish=None, **fields):
    delta = {} if text is None else {"content": text}
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "reply-1", "model": "m", "choices": choices} | fields


def raw_row(of, events, **fields):
    """The raw twin of a row. Its events come 10 ms apart, from 50 ms on."""
    data = [event if isinstance(event, str) else json.dumps(event) for event in events]
    return {
        "metadata": of["metadata"],
        "start_perf_ns": 10**9,
        "status": 200,
        "payload": {
            "messages": [{"content": "a private prompt"}],
            "stream": True,
            "max_tokens": 11,
        },
        "responses": [
            {"perf_ns": 10**9 + (50 + 10 * n) * 10**6, "packets": [{"name": "data", "value": text}]}
            for n, text in enumerate(data)
        ],
    } | fields


def session(trace="t", turns=5, at_s=0.0, **changes):
    return [row(trace, turn, at_s + turn, **changes) for turn in range(turns)]


def varied_rows():
    """Return six sessions of twenty unlike replies, and the values that were planted in them."""
    draw, rows = random.Random(0), []
    truth = {"ttft_ms": [], "tpot_ms": [], "e2e_ms": [], "output_tokens": []}
    for trace, turn in itertools.product("abcdef", range(20)):
        ttft, tokens = draw.lognormvariate(4, 0.6), draw.randint(12, 60)
        gaps = [draw.uniform(4, 16) for _ in range(tokens - 1)]
        counts = {"output_sequence_length": tokens, "usage_completion_tokens": tokens}
        rows.append(row(trace, turn, 2.0 * len(rows), ttft=ttft, gaps=gaps, **counts))
        planted = ttft, sum(gaps) / len(gaps), ttft + sum(gaps), tokens
        for values, value in zip(truth.values(), planted, strict=True):
            values.append(value)
    return rows, truth


def write_export(folder, rows, *, raw=None, seed=42, config=None, **summary):
    """`config` replaces tables of the config, and `summary` keys of the summary."""
    folder.mkdir(parents=True)
    for name, lines in (("profile_export.jsonl", rows), ("profile_export_raw.jsonl", raw)):
        if lines is not None:
            (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    measured = [line for line in rows if line["metadata"]["benchmark_phase"] == "profiling"]
    failed = sum("error" in line for line in measured)
    document = {
        "aiperf_version": "1.0.12",
        "benchmark_id": folder.name,
        "request_count": {"avg": len(measured) - failed},
        "error_request_count": {"avg": failed},
        "run_info": {"random_seed": seed},
        "input_config": {
            "models": {"items": [{"name": "m"}]},
            "endpoint": {"urls": ["http://127.0.0.1:9"], "streaming": True},
            "datasets": [{"type": "file", "format": "weka_trace", "path": "traces"}],
            "phases": [{"name": "profiling", "type": "concurrency", "sessions": 1}],
            "artifacts": {"dir": str(folder)},
        }
        | (config or {}),
    }
    (folder / "profile_export_aiperf.json").write_text(json.dumps(document | summary))
    return folder
