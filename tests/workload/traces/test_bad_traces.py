"""Every mistake gives one message that says where it is and what to do."""

import gzip
import json
import lzma
import tarfile

import pytest
from support.made_traces import call, jsonl, marker, trace, write

from abreast.errors import InputError
from abreast.workload.traces import blocks, formats, weka
from abreast.workload.traces.corpus import open_corpus

FIRST = call(0, [1])
GOOD = trace(FIRST, id="good")


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        open_corpus(source, **options)
    assert caught.value.place
    assert caught.value.fix
    assert "\n" not in str(caught.value)
    return str(caught.value)


def without(fields, name):
    return {key: value for key, value in fields.items() if key != name}


@pytest.mark.parametrize(
    ("written", "field", "words"),
    [
        (trace(FIRST | {"t": -1}), "requests[0].t", ">= 0"),
        (trace(FIRST | {"t": float("nan")}), "t", "NaN is not a number"),
        (trace(FIRST | {"t": "nan"}), "requests[0].t", "start in seconds"),
        (trace(FIRST | {"t": "2026-01-01"}), "requests[0].t", "start in seconds"),
        (trace(FIRST | {"api_time": float("-inf")}), "api_time", "-Infinity is not"),
        (trace(FIRST | {"in": -5}), "requests[0].in", "whole number of tokens"),
        (trace(FIRST | {"in": 10**12}), "requests[0].in", "from 0 to 10,000,000"),
        (trace(FIRST | {"out": 1.5}), "requests[0].out", "whole number of tokens"),
        (trace(FIRST | {"out": None}), "requests[0].out", "got `null`"),
        (trace(without(FIRST, "in")), "requests[0].in", "missing"),
        (trace(FIRST | {"type": "x"}), "requests[0].type", '"n" or "s"'),
        (trace(FIRST | {"hash_ids": [1, "ab"]}), "requests[0].hash_ids", "integers"),
        (trace(FIRST, FIRST | {"hash_ids": 7}), "requests[1].hash_ids", "integers"),
        (trace(FIRST, 7), "requests[1]", "a call or a subagent marker"),
        (trace(), "requests", "no top-level call"),
        (trace(marker(0, "a", FIRST)), "requests", "no top-level call"),
        (trace(FIRST, marker(1, "a", FIRST | {"t": -2})), "requests[1].requests[0].t", ">= 0"),
        (trace(FIRST, marker(1, "a", marker(1, "b"))), "requests[1].requests[0]", "nested"),
        (trace(FIRST, marker(1, "a"), marker(1, "a")), "requests[2].agent_id", "two subagents"),
        (trace(FIRST, marker(1, "a", lasts=-1)), "requests[1].duration_ms", "milliseconds"),
        (trace(FIRST, block_size=0), "block_size", "such as 64"),
        (without(trace(FIRST), "block_size"), "block_size", "missing"),
        (trace(FIRST, hash_id_scope="global"), "hash_id_scope", 'Set it to "local"'),
    ],
)
def test_a_wrong_field_is_named(tmp_path, written, field, words):
    path = write(tmp_path, GOOD, written)
    message = refusal(path)
    assert message.startswith(f"{path}, line 2, trace t, field `{field}`: ")
    assert words in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no traces"),
        (b"[]", "no traces"),
        (b"id,in,out\n", "line 1: expected a trace, but found 'id,in,out'"),
        (b"[[1]]", "expected a trace"),
        (b'{"messages": []}', "not a Weka trace"),
        (f"[{json.dumps(GOOD)},".encode(), "ends inside a JSON array"),
        (jsonl(GOOD).encode()[:-20], "ends in the middle"),
        (jsonl(GOOD).encode()[:12] + b"\n" + jsonl(GOOD).encode(), "line 1"),
        (
            b'{\n"id": "a",\n"requests": [],\n}',
            "line 4, trace a: JSON is malformed: trailing comma",
        ),
        (jsonl(GOOD, GOOD).encode(), "line 2, trace good, field `id`: this id was already used"),
        (b'{"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "limit of 64 levels"),
        ('{"id": "größer"}'.encode("latin-1"), "not UTF-8"),
        (lzma.compress(jsonl(GOOD).encode())[:-20], "damaged or cut short"),
        (gzip.compress(jsonl(GOOD).encode())[:-8] + bytes(8), "damaged or cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04", "zip archive"),
        (b"PAR1", "Parquet"),
        (b"\n<!DOCTYPE html>", "saved web page"),
        (tarfile.TarInfo("a.json").tobuf(), "tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_explained(tmp_path, content, words):
    path = tmp_path / "traces.json"
    path.write_bytes(content)
    message = refusal(path)
    assert message.startswith(str(path))
    assert words in message


def test_brackets_in_strings_are_not_nesting(tmp_path):
    with open_corpus(write(tmp_path, GOOD | {"note": '\\"' + "[" * 100})) as corpus:
        assert len(corpus.traces) == 1


def test_a_wrong_source_is_explained(tmp_path):
    assert "No such file or directory" in refusal(tmp_path / "absent")
    assert "has no trace files" in refusal(tmp_path)
    (tmp_path / "inner").mkdir()
    assert "has no trace files, only inner" in refusal(tmp_path)
    (tmp_path / "loop.json").symlink_to("loop.json")
    assert "loop.json: cannot be read" in refusal(tmp_path)
    assert "Did you mean `builtin:demo`?" in refusal("builtin:dmeo")


def test_options_that_contradict_a_trace_name_it(tmp_path):
    path = write(tmp_path, trace(FIRST, marker(5, "a", FIRST)))
    assert "line 1, trace t: scale 5 does not divide" in refusal(path, scale=5)
    assert "look relative" in refusal(path, subagent_time="absolute")


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (formats.weka, "MAX_TRACE_BYTES", "larger than the limit"),
        (weka, "MAX_CALLS", "3 calls are more than the limit of 2"),
        (blocks, "MAX_IDS", "expected a list of at most"),
    ],
)
def test_limits_are_enforced(tmp_path, monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 2)
    assert words in refusal(write(tmp_path, trace(FIRST, FIRST, call(4, [1, 2, 3]))))


@pytest.mark.parametrize(
    ("sound", "broken"),
    [("[1, 2, 3]", "[1, 2,]"), ("[1, 2, 3]", "[1, 2, 03]"), ("[7]", "[7 8]"), ("[7]", "[[7]")],
)
def test_broken_json_in_an_id_list_is_found_even_where_the_list_is_unused(tmp_path, sound, broken):
    written = trace(call(0, [1, 2, 9]), call(1, [1, 2, 3]), totals={"hash_ids": [7]})
    path = write(tmp_path, written)
    with open_corpus(path) as corpus:
        assert corpus.traces[0].cacheable_tokens == 2 * 64
    path.write_text(path.read_text().replace(sound, broken))
    assert "line 1, trace t: JSON is malformed" in refusal(path)
