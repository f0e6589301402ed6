import contextlib
import gzip
import json
import re
import sqlite3
import tempfile
from datetime import date, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import made_logs as made
from support.command import abreast as command
from support.command import read_lines
from support.made_logs import FORMATS, NOON, Made, conversation, write

import abreast
from abreast.workload.traces import blocks
from abreast.workload.traces.calls import LoggedCall
from abreast.workload.traces.model_names import ModelNames
from abreast.workload.traces.reuse import infer_blocks
from abreast.workload.traces.trace import CacheUse

DAY = 86_400
CALLS = conversation()
DATED = [name for name in FORMATS if name != "mooncake"]


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def imported(logs, **options):
    """Return the account, what was skipped by kind, and the traces."""
    out = Path(tempfile.mkdtemp(dir=logs.parent))
    result = abreast.import_traces(logs, out=out, **options)
    skipped = {each.kind: each.count for each in result.skipped}
    return result, skipped, read_lines(out / "traces.jsonl")


def shape(trace):
    """Return each call's input tokens, with a list for each subagent."""
    return [each.get("in") or shape(each) for each in trace["requests"]]


@pytest.mark.parametrize("name", DATED)
def test_each_format_keeps_times_tokens_and_reuse_and_a_copy_counts_once(logs, name):
    text = write(logs / "a.log", FORMATS[name](CALLS)).read_bytes()
    (logs / "copy").write_bytes(gzip.compress(text))
    result, skipped, [trace] = imported(logs)
    assert (list(result.formats), skipped) == ([name], {"repeated": 3})
    assert (trace["reuse"], trace["span_s"]) == ("inferred", 22)
    rows = [
        (
            c["t"],
            c["api_time"],
            c["model"],
            c["in"],
            c["out"],
            c["cache"].get("read"),
            c["hash_ids"],
        )
        for c in trace["requests"]
    ]
    assert rows == [
        (0, 2, "gpt-5", 1024, 5, None, [*range(16)]),
        (10, 2, "gpt-5", 1280, 6, 1024, [*range(20)]),
        (20, 2, "gpt-5", 1536, 7, 1280, [*range(24)]),
    ]


@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode", "pi", "otel"])
def test_a_record_of_a_new_kind_is_counted(logs, name):
    novel = {"type": "novel", "timestamp": made.stamp(NOON), "payload": {}}
    write(logs / "a.jsonl", [*FORMATS[name](CALLS), novel])
    result, skipped, _ = imported(logs)
    assert (result.calls, skipped) == (3, {"unknown": 1})


def test_mooncake_keeps_its_own_prefixes_and_its_equal_lines(logs):
    def line(tokens, *ids):
        return {"timestamp": 500, "input_length": tokens, "output_length": 1, "hash_ids": ids}

    lines = [line(1100, 7, 3, 9), line(1600, 7, 3, 4, 5), *[line(1024, 7, 8)] * 2, line(64, 1, 2)]
    write(logs / "m.jsonl", lines)
    _, skipped, [one, other] = imported(logs)
    assert (one["reuse"], shape(other), skipped) == ("observed", [1024] * 2, {"other_blocks": 1})
    assert [c["hash_ids"] for c in one["requests"]] == [[*range(17)], [*range(16), *range(17, 26)]]


def test_a_mixed_folder_with_faults_is_reported_and_gives_sound_traces(logs, tmp_path):
    for name, records in FORMATS.items():
        write(logs / name / "log.jsonl", records(CALLS))
    with (logs / "claude-code/log.jsonl").open("ab") as file:
        file.write(b'{"type":"user","message":{"content":"half \\ud83d, \xff"},"x":NaN}\n\n')
        file.write(b'{"type":"novel"}\nnot JSON\n{"type":"user","message":"\xe2\x82')
    (logs / "notes.md").write_text('A "call" is a request.')
    (logs / "image.png").write_bytes(bytes(range(256)))
    (logs / "circle").symlink_to(logs)
    done = command("traces", "import", logs, logs / "pi", "--out", tmp_path / "ours", "--json")
    result = json.loads(done.stdout)
    assert {name: each["calls"] for name, each in result["formats"].items()} == dict.fromkeys(
        FORMATS, 3
    )
    assert [(each["kind"], each["count"], each["first"]) for each in result["skipped"]] == [
        ("unrelated", 2, str(logs / "image.png")),
        ("unfinished", 1, f"{logs}/claude-code/log.jsonl, line 14"),
        ("damaged", 1, f"{logs}/claude-code/log.jsonl, line 13"),
        ("unknown", 1, f"{logs}/claude-code/log.jsonl, line 12"),
    ]
    stats = abreast.trace_stats(tmp_path / "ours")
    assert (stats.total_model_requests, stats.total_input_tokens) == (21, 7 * 3840)
    assert stats.notes == [
        "Traces whose prefix reuse is inferred from logged token counts: 6 (first in session-1)."
    ]
    assert abreast.distill(tmp_path / "ours", out=tmp_path / "mini").stats.traces == 7


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_reads_like_lines(logs, indent):
    text = json.dumps(list(made.litellm(CALLS)), indent=indent)
    (logs / "batch.json").write_text(text, "utf-16", newline="\r\n")
    assert imported(logs)[0].input_tokens == 3840


CHILD = conversation(2, NOON + 3, first=512, step=64)
SPAWN = {"subagent": {"thread_spawn": {"parent_thread_id": "s"}}}


@pytest.mark.parametrize(
    ("name", "child"),
    [
        ("claude-code", {"agent": "a"}),
        ("codex", {"name": "a", "source": SPAWN}),
        ("opencode", {"name": "a", "parent": "s"}),
        ("otel", {"parent": "a"}),
    ],
)
def test_a_subagent_joins_its_parent_from_another_file(logs, name, child):
    write(logs / "1.jsonl", FORMATS[name](CHILD, **child))
    write(logs / "2.jsonl", FORMATS[name](CALLS))
    assert list(map(shape, imported(logs)[2])) == [[1024, [512, 576], 1280, 1536]]


def test_a_subagent_that_starts_first_does_not_become_the_main_agent(logs):
    early = conversation(1, NOON - 5, first=512)
    write(logs / "s.jsonl", [*made.claude_code(early, agent="a"), *made.claude_code(CALLS)])
    result, _, [trace] = imported(logs)
    assert shape(trace) == [1024, [512], 1280, 1536]
    assert abreast.trace_stats(result.folder).subagent_inner_requests == 1


def test_claude_code_prefers_a_calls_own_record_and_finds_those_in_progress_reports(logs):
    reports = [
        {"parentUuid": None, "type": "progress", "sessionId": "s", "timestamp": each["timestamp"]}
        | {"data": {"agentId": "b", "message": each}}
        for each in made.claude_code(CHILD)
    ]
    write(logs / "aside.jsonl", made.claude_code(CALLS, agent="a"))
    write(logs / "s.jsonl", [*made.claude_code(CALLS), *reports])
    assert list(map(shape, imported(logs)[2])) == [[1024, [512, 576], 1280, 1536]]


def test_claude_code_counts_each_iteration_and_each_lifetime_of_cache_writes(logs):
    *records, last = made.claude_code(CALLS[:1])
    writes = {
        "cache_creation_input_tokens": 100,
        "cache_creation": {"ephemeral_1h_input_tokens": 70},
    }
    advice = {"input_tokens": 900, "output_tokens": 50, "model": "claude-opus-4-5"}
    last["message"]["usage"]["iterations"] = [{"input_tokens": 200, **writes}, advice]
    write(logs / "s.jsonl", [*records, last])
    calls = imported(logs)[2][0]["requests"]
    assert [(c["model"], c["in"], c.get("cache")) for c in calls] == [
        ("gpt-5", 300, {"write_5m": 30, "write_1h": 70}),
        ("claude-opus-4-5", 900, None),
    ]


@pytest.mark.parametrize("has_parent", [True, False])
def test_codex_drops_what_forks_copy_and_keeps_equal_calls_of_strangers(logs, has_parent):
    for name, out in ("a", 1), ("b", 2):
        restamped = [*conversation(start=NOON + 99), Made(NOON + 200, NOON + 201, 2000, 0, out)]
        write(logs / f"{name}.jsonl", made.codex(restamped, name, forked_from_id="s"))
    if has_parent:
        write(logs / "s.jsonl", made.codex(CALLS, records=False))
    write(logs / "stranger.jsonl", made.codex(CALLS, "stranger"))
    result = imported(logs)[0]
    assert (result.calls, result.input_tokens) == (8, 2 * 3840 + 2 * 2000)


def test_codex_counts_a_compaction_that_only_has_a_usage_record(logs):
    records = list(made.codex(CALLS))
    write(logs / "s.jsonl", records[:-2])
    assert imported(logs)[0].input_tokens == 3840


@pytest.mark.parametrize("version", [1, 2])
def test_opencodes_database_files_and_forks_agree(logs, version):
    records = [*made.opencode(CALLS), *made.opencode(CHILD, "a", parent="s")]
    made.opencode_database(logs / "a?.db", [*records, *made.opencode(CALLS, "fork")], version)
    for number, record in enumerate(records):
        (logs / f"b{number}.json").write_text(json.dumps(record, indent=2))
    before = sorted(logs.iterdir())
    result, skipped, [trace] = imported(logs)
    assert (shape(trace), skipped) == ([1024, [512, 576], 1280, 1536], {"repeated": 8})
    assert (result.output_tokens, trace["requests"][0]["api_time"]) == (29, 2)
    assert (result.models, sorted(logs.iterdir())) == ({"gpt-5": "gpt-5"}, before)


def test_opencodes_database_is_read_while_it_is_open(logs):
    path = made.opencode_database(logs / "opencode.db", made.opencode(CALLS))
    with contextlib.closing(sqlite3.connect(path)) as running:
        running.executescript("PRAGMA journal_mode = WAL; DELETE FROM message WHERE rowid = 1")
        running.execute("DELETE FROM message")  # not committed
        assert shape(imported(logs)[2][0]) == [1280, 1536]


def test_litellm_joins_requests_without_a_session_by_their_opening(logs):
    payloads = [*made.litellm(CALLS, None, "one"), *made.litellm(CHILD, None, "other")]
    others = [{"status": "failure"}, {"cache_hit": True}, {"call_type": "aembedding"}]
    write(logs / "l.jsonl", payloads + [payloads[0] | {"id": "x"} | each for each in others])
    _, skipped, traces = imported(logs)
    assert (list(map(shape, traces)), skipped) == (
        [[1024, 1280, 1536], [512, 576]],
        {"no_usage": 3},
    )


def test_dates_are_whole_local_days_and_no_calls_is_an_error(logs, tmp_path):
    midnight = datetime(2026, 3, 10).timestamp()
    times = [midnight + offset for offset in (-1, 0, DAY - 1, DAY)]
    write(logs / "s.jsonl", made.pi([Made(t, t + 1, 100 + n, 0, 1) for n, t in enumerate(times)]))
    day = date(2026, 3, 10)
    _, skipped, [trace] = imported(logs, since=day, until=day)
    assert (shape(trace), skipped, trace["span_s"]) == ([101, 102], {"other_date": 2}, DAY)
    assert imported(logs, since=date.min, until=date.max)[0].calls == 4
    with pytest.raises(abreast.InputError, match=r"chosen dates.*: 4\. Choose other dates"):
        abreast.import_traces(logs, out=tmp_path / "none", since=date(2027, 1, 1))
    with pytest.raises(abreast.InputError, match="absent: cannot be read"):
        abreast.import_traces([logs, logs / "absent"], out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_a_tool_that_prunes_its_logs_has_its_own_span(logs):
    for name, days in ("codex", 300), ("claude-code", 40), ("pi", 0):
        write(logs / name, FORMATS[name](conversation(1, NOON - days * DAY)))
    shares = []
    formats = imported(logs, on_progress=lambda share, _: shares.append(share))[0].formats
    days = {name: round(each.span_s / DAY) for name, each in formats.items()}
    assert days == {"codex": 301, "claude-code": 41, "pi": 30}
    assert (shares, shares[-1]) == (sorted(shares), 1)


def daily(logs, name, days):
    """Write a session for each of these days, counted from noon on Monday, 2 March 2026."""
    for day in days:
        calls = conversation(1, datetime(2026, 3, 2, 12).timestamp() + day * DAY)
        write(logs / f"{name}{day}", FORMATS[name](calls, f"s{day}"))


def days_of(logs, **options):
    return {name: each.span_s / DAY for name, each in imported(logs, **options)[0].formats.items()}


def test_a_session_a_day_is_30_a_month(logs):
    daily(logs, "claude-code", range(7))
    assert abreast.trace_cost(imported(logs)[0].folder).sessions_per_month == 30


@pytest.mark.parametrize(
    ("since", "until", "days"),
    [
        (date(2026, 3, 2), date(2026, 3, 8), 7),  # its weekend has no calls
        (date(2026, 3, 7), date(2026, 3, 15), 9),  # and the logs end on the Friday
        (date(2026, 3, 7), None, 7),
        (date(2025, 1, 1), date(2026, 9, 1), 12),  # nothing says that those days were logged
    ],
)
def test_chosen_days_count_without_calls_as_far_as_the_logs_reach(logs, since, until, days):
    daily(logs, "codex", [*range(5), *range(7, 12)])
    assert days_of(logs, since=since, until=until) == {"codex": days}


def test_a_resumed_session_does_not_stretch_logs_whose_old_sessions_were_deleted(logs):
    daily(logs, "claude-code", range(30))
    write(
        logs / "old", made.claude_code(conversation(1, NOON - 90 * DAY) + conversation(1, NOON + 9))
    )
    assert days_of(logs) == {"claude-code": 31}  # 32 calls, at 31 in 30 days


def test_an_export_covers_only_its_own_period(logs):
    daily(logs, "codex", [0, 59])
    daily(logs, "litellm", range(3, 10))
    daily(logs, "otel", [58, 59])
    assert days_of(logs) == {"codex": 60, "litellm": 7, "otel": 2}
    assert abreast.trace_cost(imported(logs)[0].folder).sessions_per_month is None


def test_the_draft_of_a_killed_import_does_not_block_the_next(logs, tmp_path):
    write(logs / "s", made.pi(CALLS))
    write(tmp_path / "out/.draft-0/traces.jsonl", [{}])
    abreast.import_traces(logs, out=tmp_path / "out")
    with pytest.raises(abreast.InputError, match="nothing is overwritten"):
        abreast.import_traces(logs, out=tmp_path / "out")
    assert abreast.trace_stats(tmp_path / "out").main_turns == 3


@pytest.mark.parametrize(
    ("pause_s", "tokens", "read", "kept"),
    [
        (5, 8000, 6272, 100),  # all but the last page was read
        (5, 8000, 1280, 20),  # the prompt was edited
        (900, 8000, 1280, 100),  # the cache expired
        (5, 8000, 0, 100),  # there is no cache
        (5, 3200, 1280, 20),  # a compaction
        (5, 3200, 0, 1),
    ],
)
def test_reuse_follows_the_cache_unless_a_miss_has_another_cause(pause_s, tokens, read, kept):
    first = LoggedCall(session="s", start_s=0, input_tokens=6400, output_tokens=1)
    second = LoggedCall(
        session="s", start_s=pause_s, input_tokens=tokens, output_tokens=1, cache=CacheUse(read)
    )
    prompts = infer_blocks([first, second])
    assert (blocks.common_prefix(*prompts), blocks.length(prompts[1])) == (kept, tokens // 64)


@pytest.mark.parametrize(
    ("logged", "shown"),
    [
        ("claude-sonnet-4-5-20250929[1m]", "claude-sonnet-4-5-20250929"),
        ("openrouter/acme/GPT-5.1-codex", "gpt-5.1-codex"),
        ("arn:aws:bedrock:us-east-1:123456789012:inference-profile/gpt-5", "gpt-5"),
        ("arn:aws:bedrock:us-east-1:123456789012:provisioned-model/a1b2c3d4e5f6", "model-1"),
        (r"C:\Users\ann\gpt-5", "gpt-5"),
        ("ft:gpt-4o:acme::9xYz", "model-1"),
        ("gpt-5-2031-07-19", "gpt-5"),
        ("Qwen/Qwen2.5-72B-Instruct", "qwen2.5-72b-instruct"),
        ("gpt-5-07-19-31", "model-1"),
        ("gpt-5-10.20.30.40", "model-1"),
        ("gpt-5-123456789012", "model-1"),
        ("gpt-5 秘密", "model-1"),
    ],
)
def test_only_a_public_model_name_is_kept(logged, shown):
    assert ModelNames()(logged) == shown
    assert ModelNames({logged: "mine"})(logged) == "mine"


_WORDS = st.text("bcdfghjkqvwxz", min_size=8, max_size=12)
_HIDING = ["{}", "{}/gpt-5", "gpt-5-{}", "ft:gpt-4o:{}::1", "/home/{0}/{0}.gguf", "arn:{0}:1/{0}"]
_KNOWN = """
    id block_size hash_id_scope local reuse inferred observed span_s requests type s t model in out
    api_time cache read write_5m hash_ids subagent agent_id gpt-5 unknown
"""


@settings(max_examples=10)
@given(_WORDS, _WORDS, st.sampled_from(_HIDING), st.integers(-999, 999))
def test_nothing_but_numbers_depends_on_a_logs_words_or_dates(words, name, hiding, days):
    def traces(words, name, start):
        calls = conversation(2, start, hiding.format(words))
        undated = Made(0, 1, 99, 0, 3)  # would make the others' times count from 1970
        with tempfile.TemporaryDirectory(words) as scratch:
            logs = Path(scratch, words)
            for kind, records in FORMATS.items():
                extra = [undated] * (kind in DATED)
                write(logs / kind / f"{words}.jsonl", records(calls + extra, name, words))
            child = conversation(1, start + 3)
            write(logs / f"{name}.jsonl", made.claude_code(child, name, words, agent=words))
            made.opencode_database(logs / f"{name}.db", made.opencode(child, name, words))
            result = abreast.import_traces(logs, out=Path(scratch, "out"))
            assert result.calls == 16
            [file] = Path(result.folder).iterdir()
            return file.read_text()

    text = traces(words, name, NOON + days * DAY + days)
    assert text == traces("planted", "another", NOON)  # so no hash of them is there either
    for string in set(re.findall('"(.*?)"', text)) - set(_KNOWN.split()):
        assert re.fullmatch(r"(session|agent|model)-\d", string)
    assert max(map(float, re.findall(r"\d+", text))) < 2000
