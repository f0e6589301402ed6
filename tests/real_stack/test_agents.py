"""Codex and opencode work through `abreast record`, which must agree with their own logs."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.command import Run, read_lines
from support.needs import ONLY_LOOPBACK, unavailable
from support.real_stack import STACK
from support.simulated import running_simulator

import abreast
from abreast.workload.traces.sources import CorpusReader

pytestmark = pytest.mark.real_stack


def calls_by_agent(folder):
    [(_, trace)] = CorpusReader(folder, 1, "auto")
    return [
        [(call.model, call.input_tokens, call.output_tokens, call.cache) for call in agent.calls]
        for agent in (trace, *trace.subagents)
    ]


@pytest.mark.parametrize(
    ("agent", "logs", "calls"),
    [("codex", ".codex/sessions", [5, 2]), ("opencode", ".local/share/opencode", [4, 2])],
)
def test_a_recording_agrees_with_the_agents_own_log_and_both_replay(tmp_path, agent, logs, calls):
    if not (program := STACK / "bin" / agent).exists():
        unavailable("run examples/real-stack/setup --agents first")
    done = subprocess.run(
        [*ONLY_LOOPBACK, sys.executable, "-m", "support.agents_task", agent, program, tmp_path],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "zebrafinch/third").read_text().strip() == "300"  # each tool call was run

    recorded, imported = tmp_path / "recorded", tmp_path / "imported"
    abreast.import_traces(tmp_path / "home" / logs, out=imported)
    assert list(map(len, seen := calls_by_agent(recorded))) == calls
    assert seen == calls_by_agent(imported)
    assert "zebrafinch" not in (recorded / "calls-1.jsonl").read_text()

    # The blocks come from the text, and must allow what the simulator's cache really served.
    lines, stats = read_lines(recorded / "calls-1.jsonl"), abreast.trace_stats(recorded)
    served = sum(line["cache"].get("read", 0) for line in lines) / stats.total_input_tokens
    assert 0.5 < served < stats.ideal_cache_hit_rate + 0.02
    assert stats.hidden_chains == 0

    with running_simulator(gateway_delay_ms=0) as url:
        for traces in (recorded, imported):
            out = tmp_path / f"{traces.name}-run"
            urls = {"direct": f"{url}/v1", "gateway": f"{url}/streaming/v1"}
            abreast.compare(
                urls, model="sim-small", traces=traces, owned=True, rounds=1, sessions=1, out=out
            )
            records = Run(out).records(arm="gateway", phase="measure")
            assert all(record["ok"] for record in records)
            assert len(records) == sum(calls)
