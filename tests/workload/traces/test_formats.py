"""A new trace format is one module and one row."""

import gzip
import hashlib
import json
from collections import defaultdict

import pytest
from support.made_traces import call, jsonl, trace, write

import abreast
from abreast.workload.traces.formats import FORMATS
from abreast.workload.traces.trace import Document


class CallLog:
    """One call to a line. A session's calls may lie in several files, and a line may be torn."""

    def recognises(self, head):
        return head.startswith(b'{"session"')

    def read(self, files):
        calls, starts, torn = defaultdict(list), {}, 0
        for file in files:
            for number, line in enumerate(b"".join(file.chunks).splitlines(), 1):
                if not line.endswith(b"}"):
                    torn += 1
                    continue
                row = json.loads(line)
                starts.setdefault(row["session"], (file.name, number))
                calls[row["session"]].append(call(row["at"], range(row["blocks"])))
        for name, start in starts.items():
            yield Document(json.dumps(trace(*calls[name], id=name)).encode(), *start)
        if torn:
            yield f"Torn lines: {torn}."


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FORMATS, "call-log", CallLog())


def log(*calls):
    return jsonl(*({"session": name, "at": at, "blocks": blocks} for name, at, blocks in calls))


def test_a_registered_format_is_told_by_content_and_can_be_described_and_distilled(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    first, second = log(("a", 0, 1), ("b", 0, 2)), log(("a", 2, 3)) + '{"session": "b", "a\n'
    (logs / "1.jsonl").write_bytes(first.encode("utf-16"))
    (logs / "2.json.gz").write_bytes(gzip.compress(second.encode()))
    stats = abreast.trace_stats(logs)
    assert (stats.traces, stats.total_input_tokens) == (2, 6 * 64 + 3 * 5)
    assert (stats.ideal_cache_hit_rate, stats.notes) == (69 / 399, ["Torn lines: 1."])
    assert stats.sha256 == hashlib.sha256((first + second).encode()).hexdigest()
    made = abreast.distill(logs, out=tmp_path / "mini", scale=1)
    assert (made.stats.total_input_tokens, made.notes) == (399, ["Torn lines: 1."])


def test_weka_traces_are_still_read_as_weka(tmp_path):
    assert abreast.trace_stats(write(tmp_path, trace(call(0, [1])))).total_input_tokens == 69


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (log(("a", 0, 1), ("b", -1, 1)), r"log, line 2, trace b, field `requests\[0\]\.t`"),
        ('{"session": "a', r"log: there are no traces here\. Torn lines: 1\. Check"),
    ],
)
def test_what_a_format_yields_is_checked(tmp_path, text, message):
    (tmp_path / "log").write_text(text)
    with pytest.raises(abreast.InputError, match=message):
        abreast.trace_stats(tmp_path / "log")
