"""Whole runs against an independent endpoint, checked against its own log."""

import itertools
import json
from collections import Counter
from statistics import median

import pytest
from support.agent_sessions import agent_session, calls_of
from support.command import Run, read_lines, run_recipe, small_trace, write_recipe
from support.made_traces import in_whole_blocks
from support.servers import YARDSTICK, running_yardstick

import abreast
from abreast.workload.text import SALT_TOKENS

WORKING = {
    "direct": (),
    "buffer": ("buffer",),
    "out": ("out=5",),
    "counts": ("prompt=1000", "cached=600"),
    "group": ("group=4",),
    "reasoning": ("reasoning",),
    "crlf": ("crlf",),
    "comments": ("comments",),
    "nousage": ("nousage",),
    "slow": ("tpot=8",),
}
BROKEN = {
    "429": "http_429: planted failure",
    "502": "http_502: planted failure",
    "cut": "truncated: the connection closed in the middle of the reply",
    "event": "stream_error: planted failure",
}


def run(folder, arms, **settings):
    return Run(abreast.run(write_recipe(folder, arms, **settings), out=folder / "run").folder)


def joined(done, yardstick, **wanted):
    """Return each measured record with the yardstick's row for it."""
    rows = {row["id"]: row for row in yardstick.log()}
    return [(r, rows[r["response_id"]]) for r in done.records(phase="measure", **wanted)]


def true_ms(row, token):
    return (row[token] - row["began"]) * 1000


@pytest.fixture(
    scope="module", params=["own", pytest.param("outside", marks=pytest.mark.real_data)]
)
def server(request, tmp_path_factory):
    """The outside one was written apart from this repository, and so checks our own as well."""
    script = YARDSTICK
    if request.param == "outside":
        script = request.getfixturevalue("shared") / "tools/yardstick.py"
    with running_yardstick(tmp_path_factory.mktemp("log") / "log.jsonl", script) as server:
        yield server


@pytest.fixture(scope="module")
def options(server, tmp_path_factory):
    arms = {name: server.url("tpot=4", *words) for name, words in WORKING.items()}
    arms |= {how: server.url("tpot=0", "fail=3", f"how={how}") for how in BROKEN}
    traces = [small_trace(name, turns=4, out=12) for name in "ab"]
    return run(tmp_path_factory.mktemp("options"), arms, traces=traces)


def test_a_planted_25_ms_is_reported_within_2(server, tmp_path):
    arms = {"direct": server.url("ttft=5"), "proxy": server.url("ttft=30")}
    done = run(tmp_path, arms, traces=[small_trace(turns=8, out=3)], load={"rounds": 4})
    comparison = done.comparison("proxy")
    assert comparison["pairs"] == 32
    assert comparison["ttft_ms"]["delta"] == pytest.approx(25, abs=2)
    assert comparison["e2e_ms"]["delta"] == pytest.approx(25, abs=2)


@pytest.mark.parametrize("arm", WORKING)
def test_times_and_counts_are_the_servers_own(options, server, arm):
    pairs = joined(options, server, arm=arm)
    assert [(record["ok"], record["notes"]) for record, _ in pairs] == [(True, [])] * 8
    for field, token in (("ttft_ms", "first"), ("e2e_ms", "last")):
        errors = [record[field] - true_ms(row, token) for record, row in pairs]
        assert 0 < min(errors) < 2
    for record, row in pairs:
        counts = (None, None) if arm == "nousage" else (row["prompt_tokens"], row["tokens"])
        assert (record["input_tokens"], record["output_tokens"]) == counts
        assert record["chunks"] == row["tokens"] // (4 if arm == "group" else 1)
    if arm not in ("buffer", "nousage"):
        first = 4 if arm == "group" else 1  # tokens, which took no time after the first chunk
        truth = [(row["last"] - row["first"]) * 1000 / (row["tokens"] - first) for _, row in pairs]
        assert options.point(arm)["tpot_ms"]["p50"] == pytest.approx(median(truth), abs=0.75)


def test_buffering_is_found_and_has_no_tpot(options):
    assert "whole body" in options.finding("buffering", "buffer")["message"]
    assert {record["tpot_ms"] for record in options.records(arm="buffer")} == {None}
    assert options.point("buffer")["tpot_ms"]["p50"] is None
    assert options.comparison("buffer")["tpot_ms"]["delta"] is None
    assert [arm for arm in WORKING if "buffering" in options.codes(arm)] == ["buffer"]


def test_what_a_server_does_to_usage_shows(options):
    assert "output_length_ignored" in options.codes("out")
    assert "usage_missing" in options.codes("nousage")
    assert options.point("nousage")["output_tokens_per_s"] is None
    assert options.point("nousage")["tpot_ms"]["p50"] is None
    counted = {(r["input_tokens"], r["cached_tokens"]) for r in options.records(arm="counts")}
    assert counted == {(1000, 600)}


def test_reasoning_is_the_first_token_but_not_the_first_answer(options):
    records = options.records(arm="reasoning", phase="measure")
    assert min(record["first_answer_ms"] for record in records) >= 5 + 6 * 4
    assert median(record["first_answer_ms"] - record["ttft_ms"] for record in records) > 12


@pytest.mark.parametrize("how", BROKEN)
def test_each_planted_failure_is_recorded_once_and_the_stream_goes_on(options, server, how):
    rows = [row for row in server.log() if f"/how={how}/" in row["path"]]
    errors = [record["error"] for record in options.records(arm=how)]
    assert errors == [row["fault"] and BROKEN[how] for row in rows]
    point, comparison = options.point(how), options.comparison(how)
    assert (point["requests"], point["failed"], point["ttft_ms"]["count"]) == (8, 3, 5)
    assert (comparison["pairs"], comparison["failed_pairs"]) == (5, 3)


def test_a_hang_is_cut_off_after_the_grace_period_and_has_a_record(server, tmp_path):
    load = {"rounds": 1, "sessions": None, "duration_s": 0.3, "grace_s": 0.2}
    done = run(tmp_path, {"hangs": server.url("fail=3", "how=hang")}, load=load)
    [record] = done.records(phase="measure")
    assert record["error"] == "cut_off: still running when the grace period ended"
    assert record["sent_s"] + record["total_ms"] / 1000 >= 0.49
    assert (record["ttft_ms"], done.point("hangs")["failed"]) == (None, 1)


def test_a_reply_that_ends_within_the_grace_period_counts_in_full(server, tmp_path):
    load = {"rounds": 1, "sessions": None, "duration_s": 0.2}
    done = run(tmp_path, {"a": server.url()}, traces=[small_trace(out=200)], load=load)
    [record] = done.records(phase="measure")
    assert (record["ok"], record["output_tokens"]) == (True, 200)


def test_lanes_recycle_until_the_time_is_up(server, tmp_path):
    load = {"rounds": 1, "sessions": None, "duration_s": 0.7, "concurrency": [2]}
    traces = [small_trace(name, turns=2, out=1) for name in "abc"]
    records = run(tmp_path, {"a": server.url()}, traces=traces, load=load).records(phase="measure")
    for lane in (0, 1):
        played = [(r["session"], r["turn"]) for r in records if r["lane"] == lane]
        numbered = [(int(session.split("#")[1]), turn) for session, turn in played]
        places = range(entry := numbered[0][1], entry + len(played))
        assert numbered == [(lane + 2 * (n // 2), n % 2) for n in places]
        assert len(played) > 6
    assert max(record["due_s"] for record in records) <= 0.7
    assert max(record["in_flight"] for record in records) == 2


@pytest.mark.parametrize("cap", ["idle_cap_s", "run_idle_cap_s"])
def test_an_idle_cap_shortens_an_hours_pause(server, tmp_path, cap):
    done = run(
        tmp_path,
        {"a": server.url()},
        traces=[small_trace(pause_s=3600)],
        workload={cap: 0.05},
        load={"rounds": 1, "sessions": 2},
    )
    rows = [row for _, row in joined(done, server)]
    pauses = [later["began"] - earlier["last"] for earlier, later in itertools.pairwise(rows)]
    assert len(rows) == 6
    assert min(pauses[:2] + pauses[3:]) >= 0.048


def test_the_whole_run_cap_waits_until_every_lane_is_idle(server, tmp_path):
    traces = [small_trace("idle", turns=2, out=1, pause_s=3600), small_trace("busy", 1, out=200)]
    traces[0]["requests"][0]["out"] = 50  # so that the other lane has started by its end
    load = {"rounds": 1, "sessions": 2, "concurrency": [2]}
    done = run(
        tmp_path, {"a": server.url()}, traces=traces, workload={"run_idle_cap_s": 0.05}, load=load
    )
    [(_, busy)] = joined(done, server, stream="busy")
    [(_, resumed)] = joined(done, server, stream="idle", turn=1)
    assert resumed["began"] >= busy["last"] + 0.048


@pytest.fixture(scope="module")
def twice(server, tmp_path_factory):
    """Two runs of one recipe, as lists of records with the bodies that arrived."""
    arms = {"a": server.url("a", "tpot=0"), "b": server.url("b", "tpot=0")}
    load = {"concurrency": [1, 2], "sessions": 2, "start_ratio": [0.5, 0.5]}
    traces = [small_trace(turns=4, out=3)]
    runs = [run(tmp_path_factory.mktemp("run"), arms, traces=traces, load=load) for _ in range(2)]
    bodies = {row["id"]: row["body"] for row in server.log()}
    return [
        [r | {"body": bodies[r["response_id"]]} for r in done.records() if r["stream"] != "probe"]
        for done in runs
    ]


def salt_of(record):
    return " ".join(record["body"]["messages"][0]["content"].split(" ")[: SALT_TOKENS + 1])


def test_every_arm_and_run_gets_the_same_requests_apart_from_the_salt(twice):
    def unsalted(records, arm):
        return {
            (r["concurrency"], r["round"], r["session"], r["phase"], r["turn"]): json.dumps(
                r["body"]
            ).replace(salt_of(r), "", 1)
            for r in records
            if r["arm"] == arm
        }

    first, *others = (unsalted(records, arm) for records in twice for arm in "ab")
    assert len(first) == 2 * (3 + 4) + 2 * (3 + 3)
    assert others == [first] * 3


def test_each_run_arm_point_round_and_session_has_one_salt_of_its_own(twice):
    salted = {
        (number, r["arm"], r["concurrency"], r["round"], r["session"], salt_of(r))
        for number, records in enumerate(twice)
        for r in records
    }
    salts = {each[-1] for each in salted}
    assert len(salted) == len(salts) == 2**5
    assert len({len(salt) for salt in salts}) == 1


def test_arms_take_turns_in_counterbalanced_rounds(twice):
    turns = itertools.groupby(twice[0], lambda r: f"{r['concurrency']}{r['round']}{r['arm']}")
    assert " ".join(turn for turn, _ in turns) == "10a 10b 11b 11a 20a 20b 21b 21a"


def test_a_session_that_starts_midway_is_primed_with_one_token(twice):
    got = [
        (r["phase"], r["turn"], r["body"]["max_completion_tokens"], r["cacheable_tokens"])
        for r in twice[0][:4]
    ]
    primed = [("warmup", 1, 1, 0), ("measure", 2, 3, 6 * 64), ("measure", 3, 3, 8 * 64)]
    assert got == [*primed, ("measure", 0, 3, 0)]


def test_each_call_of_a_long_session_arrives_once_at_its_recorded_size(yardstick, tmp_path):
    traces = [agent_session(seed, turns=12) for seed in range(2)]
    done = run(
        tmp_path,
        {"a": yardstick.url("out=1", "ttft=0")},
        traces=traces,
        workload={"idle_cap_s": 0},
        load={"rounds": 1, "sessions": 2},
    )
    arrived = Counter(
        (sum(m["content"].count(" ") for m in row["body"]["messages"]), row["max_tokens"])
        for _, row in joined(done, yardstick)
    )
    calls = [each for written in traces for each in calls_of(written)]
    assert arrived == Counter((each["in"], max(1, each["out"])) for each in calls)
    assert len(yardstick.log()) == len(calls) + 2  # the probes


@pytest.mark.real_data
def test_the_oracles_requests_arrive_as_the_harness_sent_them(shared, yardstick, tmp_path):
    done = run(
        tmp_path,
        {"a": yardstick.url("out=1", "ttft=0")},
        workload={"traces": str(shared / "data/weka/oracle"), "idle_cap_s": 0},
        load={"rounds": 1, "sessions": 6},
    )
    arrived = {
        (r["stream"], r["turn"], row["max_tokens"]): in_whole_blocks(
            [(m["role"], m["content"].count(" ")) for m in row["body"]["messages"]], 64
        )
        for r, row in joined(done, yardstick)
    }
    assert arrived == {
        (row["conversation_id"], row["turn_index"], row["max_tokens"]): in_whole_blocks(
            zip(row["roles"], row["planned_message_tokens"], strict=True), 64
        )
        for row in read_lines(shared / "data/agentx/harness-requests.jsonl")
    }
    assert (len(arrived), len(yardstick.log())) == (115, 115 + 2)


def test_a_run_in_which_everything_failed_gets_a_report_and_exits_3(server, tmp_path):
    done = run_recipe(write_recipe(tmp_path, {"a": server.url("fail=1", "how=503")}))
    assert (done.status, done.summary["verdict"]) == (3, "invalid")
    assert done.point("a")["errors"] == {"http_503": 6}
    assert "planted failure" in (done.folder / "report.md").read_text()


def test_every_request_has_a_record_when_many_long_replies_meet_the_deadline(server, tmp_path):
    load = {"rounds": 1, "sessions": None, "duration_s": 0.5, "grace_s": 0, "concurrency": [48]}
    url = server.url("crowd", "tpot=0.2")
    # The last outlasts any round, so that some reply is sure to be under way at the deadline.
    traces = [*(small_trace(f"t{n}", out=100) for n in range(15)), small_trace("long", out=200_000)]
    records = run(tmp_path, {"a": url}, traces=traces, load=load).records()
    answered = {row["id"] for row in server.log() if "/crowd/" in row["path"] and row["complete"]}
    unanswered = [record for record in records if record["response_id"] is None]
    assert answered
    assert len(answered - {record["response_id"] for record in records}) <= len(unanswered)
    assert {record["error"].partition(":")[0] for record in records if record["error"]} == {
        "cut_off"
    }
