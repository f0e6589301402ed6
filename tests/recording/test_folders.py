"""What a folder of recordings means, beside each other and beside other traces."""

import json

import pytest
from support.command import read_lines
from support.made_traces import call, trace, write

import abreast
from abreast.workload.traces.calls import DAY_S, LoggedCall
from abreast.workload.traces.formats.journal import Journal


def record_a_week(path, model="gpt-5"):
    journal, tokens = Journal(0), {"input_tokens": 9, "output_tokens": 1, "model": model}
    calls = (LoggedCall(session=str(day), start_s=day * DAY_S + 9, **tokens) for day in range(7))
    path.write_bytes(b"".join(map(journal.line, calls)))


def test_two_recorded_weeks_are_not_taken_for_one_with_twice_the_traffic(tmp_path):
    record_a_week(tmp_path / "calls-1.jsonl", "acme-coder")
    (tmp_path / "calls-2.jsonl").touch()  # as a full disk leaves it
    assert abreast.trace_cost(tmp_path).sessions_per_month == 30
    record_a_week(tmp_path / "calls-3.jsonl", "acme-writer")
    cost = abreast.trace_cost(tmp_path)
    assert (cost.sessions, cost.sessions_per_month) == (14, None)
    assert "several cover together is unknown" in cost.notes[0]
    assert cost.unpriced == ["model-1", "model-1.2"]


def test_a_recording_never_hides_other_traces(tmp_path):
    other = write(tmp_path, trace(call(0, [1])))
    with pytest.raises(abreast.InputError, match="folder of its own"):
        abreast.record("localhost:1", out=tmp_path, port=0)
    record_a_week(tmp_path / "calls-1.jsonl")
    with pytest.raises(abreast.InputError, match=f"calls-1.jsonl and {other.name} are in diff"):
        abreast.trace_cost(tmp_path)


def test_sorted_keys_and_blank_lines_change_nothing(tmp_path):
    record_a_week(path := tmp_path / "calls-1.jsonl")
    total = abreast.trace_cost(path).total
    path.write_text("".join(f"\n{json.dumps(c, sort_keys=True)}\n" for c in read_lines(path)))
    cost = abreast.trace_cost(path)
    assert (cost.total, cost.notes) == (total, [])
