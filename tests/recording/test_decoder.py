"""What the decoder makes of made-up calls: their counts, sessions and shared blocks."""

import gzip
import itertools
import json
import resource

import brotli
import pytest
from support.command import read_lines
from support.scripted import DONE, EVENTS, delta, event, usage

from abreast.files.compression import zstd
from abreast.proxy.passing import Seen
from abreast.recording.decoder import Decoder
from abreast.records import TapCall

TOOLS = [{"type": "function", "function": {"name": "task"}}]
SYSTEM = {"role": "system", "content": "Be helpful. " * 400}
TASK = 'Find every caller of "parse"\nand list them by file'


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


class Calls:
    def __init__(self, folder):
        self.folder, self.decode, self.clock = folder, Decoder(folder), itertools.count()

    def raw(self, request, reply, path="/chat/completions", headers=None, packing=None, **call):
        """Decode a call. `packing` is the name and the function of an encoding."""
        at = next(self.clock)
        call = TapCall(
            first_byte_at=at, ended_at=at, **{"ending": "complete", "status": 200} | call
        )
        encoding, pack = packing or ("identity", bytes)
        shared = {"content-encoding": encoding}
        seen = Seen(call, b"POST", path.encode(), shared | (headers or {}))
        seen.body, seen.reply_headers = [pack(json.dumps(request).encode())], shared
        seen.reply = [(at, 0.0, pack(reply))]
        return self.decode(seen)

    def chat(self, *messages, answer="ok", arguments=None, tokens=2000, headers=None, **more):
        """Return the session and the subagent of a call."""
        called = [{"function": {"name": "task", "arguments": json.dumps(arguments)}}]
        first = (
            delta("tool_calls", tool_calls=called) if arguments else delta("stop", content=answer)
        )
        reply = first + usage(prompt_tokens=tokens, completion_tokens=5) + DONE
        request = {"messages": messages, "tools": TOOLS} | more
        outcome = self.raw(request, reply, headers=headers)
        assert outcome.left_out is None
        return outcome.session, outcome.subagent

    @property
    def lines(self):
        return read_lines(self.folder / "calls-1.jsonl")

    def shared(self, first, second):
        ids = [[i for run in self.lines[n]["blocks"] for i in range(*run)] for n in (first, second)]
        return sum(a == b for a, b in zip(*ids, strict=False))


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path)


@pytest.mark.parametrize("canned", [[], [user("The folder is"), said("Got it.")]])
def test_sessions_that_open_alike_stay_apart_however_they_interleave(calls, canned):
    first = [SYSTEM, *canned, user("go")]
    a, b = [*first, said("a"), user("on")], [*first, said("b"), user("on")]
    order = [first, first, a, b, [*b, said("c"), user("on")], [*a, said("c"), user("on")]]
    assert [calls.chat(*messages)[0] for messages in order] == [1, 2, 1, 2, 2, 1]


def test_a_session_outlasts_new_instructions_a_rewind_and_compaction(calls):
    start, summary = [user("go"), said("a"), user("on")], "We have done much. " * 20
    assert {
        calls.chat(SYSTEM, user("go")),
        calls.chat(SYSTEM, *start),
        calls.chat({"role": "system", "content": "Plan."}, *start, said("b"), user("on")),
        calls.chat(SYSTEM, *start[:2], user("no, sum it up"), answer=summary),
        calls.chat(SYSTEM, user(f"So far: {summary}"), user("go on")),
    } == {(1, 0)}
    assert calls.chat(SYSTEM, user("something else")) == (2, 0)


def test_a_dialogue_that_opens_with_a_tool_calls_words_is_a_subagent(calls):
    calls.chat(SYSTEM, user("another session"))
    assert calls.chat(SYSTEM, user("go"), arguments={"prompt": TASK}) == (2, 0)
    assert calls.chat(user(f"Your task: {TASK}")) == (2, 1)
    assert calls.chat(user(f"Your task: {TASK}"), said("a"), user("on")) == (2, 1)
    assert calls.chat(SYSTEM, user("go"), said("b"), user("result")) == (2, 0)
    assert calls.chat(SYSTEM, user(f"{SYSTEM['content']} {TASK}")) == (3, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_request_for_a_title_is_no_session(calls, order):
    both = [([SYSTEM, user("fix the build")], TOOLS), ([user("A title for: fix the build")], [])]
    assert {calls.chat(*messages, tools=tools) for messages, tools in both[::order]} == {(1, 0)}


@pytest.mark.parametrize(
    "headers",
    [
        lambda main, own: {"x-claude-code-session-id": main, "x-claude-code-agent-id": own},
        lambda main, own: {"session-id": main, "thread-id": own or main},
        lambda main, own: {
            "x-opencode-session-id": own or main,
            "x-parent-session-id": own and main,
        },
    ],
)
def test_an_agents_own_headers_are_believed(calls, headers):
    order = [("a", "x"), ("b", ""), ("a", ""), ("a", "y"), ("a", "x")]
    placed = [calls.chat(user("go"), headers=headers(*each)) for each in order]
    assert placed == [(1, 1), (2, 0), (1, 0), (1, 2), (1, 1)]


def test_markers_ids_and_the_billing_header_do_not_break_a_prefix(calls):
    def system(number):
        billing = {"type": "text", "text": f"x-anthropic-billing-header: cch={number}"}
        return [billing, {"type": "text", "text": SYSTEM["content"]}]

    marked = [{"type": "text", "text": "go \ud83d", "cache_control": {"type": "ephemeral"}}]
    calls.chat(user(marked) | {"id": "1"}, system=system(1), tokens=1300)
    calls.chat(user("go \ud83d") | {"id": "2"}, said("a"), user("b"), system=system(2), tokens=5000)
    assert calls.shared(0, 1) == 1300 // 64
    assert sum(stop - first for first, stop in calls.lines[1]["blocks"]) == 5000 // 64


def test_prompts_share_blocks_up_to_where_their_texts_part(calls):
    text, image = "word " * 6400, {"type": "image_url", "image_url": {"url": "A" * 10**5}}
    calls.chat(user(text), user([image]), tokens=6400)
    calls.chat(user(text[:16000] + "other" * 3200), tokens=6400)
    calls.chat(user("new " + text), tokens=6400, tools=[])
    assert 48 <= calls.shared(0, 1) <= 50
    assert calls.shared(0, 2) == 0


def test_a_stored_response_is_continued_and_a_compaction_is_a_call(calls):
    def reply(name, tokens):
        counts = {"input_tokens": tokens, "output_tokens": 1}
        return json.dumps({"id": name, "output": [], "usage": counts}).encode()

    calls.raw({"input": "go", "instructions": "Be"}, reply("r1", 640), "/v1/responses")
    request = {"input": "on", "instructions": "Be", "previous_response_id": "r1"}
    assert calls.raw(request, reply("r2", 1280), "/v1/responses/compact").session == 1
    assert calls.shared(0, 1) == 10


@pytest.mark.parametrize(
    "packing", [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstd.compress)]
)
def test_a_compressed_call_keeps_each_kind_of_token(calls, packing):
    counts = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 700}
    counts["cache_creation"] = {"ephemeral_1h_input_tokens": 400}
    reply = event({"type": "message_start", "message": {"usage": counts}})
    reply += event({"type": "message_delta", "usage": {"output_tokens": 9}})
    request = {"model": "claude-sonnet-4-5", "messages": [user("go")]}
    calls.raw(
        request, reply + event({"type": "message_stop"}), "/v1/messages?beta=1", None, packing
    )
    [line] = calls.lines
    assert (line["model"], line["input_tokens"], line["output_tokens"]) == (
        request["model"],
        721,
        9,
    )
    assert line["cache"] == {"read": 20, "write_5m": 300, "write_1h": 400}


def test_what_is_not_recorded_has_its_reason_and_unknown_is_not_zero(calls):
    request, good = {"messages": [user("go")]}, b"".join(EVENTS)
    absurd = delta("stop") + usage(prompt_tokens=10**9, completion_tokens=1)
    assert [
        calls.raw(request, b"{}", status=429).left_out,
        calls.raw(request, EVENTS[0], ending="hung_up").left_out,
        calls.raw(request, b"".join(EVENTS[:2]) + DONE).left_out,
        calls.raw([], good).left_out,
        calls.raw(request, good, packing=("br", bytes)).left_out,
        calls.raw(request, absurd).left_out,
        calls.raw(request, good, "/v1/messages/count_tokens").left_out,
    ] == ["failed", "cut_short", "no_usage", *["unreadable"] * 3, None]
    assert not list(calls.folder.iterdir())
    calls.raw(request, good, ending="hung_up")
    assert [line.get("cache") for line in calls.lines] == [None]


def test_a_full_disk_leaves_no_torn_line_and_a_second_recording_gets_its_own_file(calls):
    request, good = {"messages": [user("go")]}, b"".join(EVENTS)
    calls.raw(request, good)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (calls.folder / "calls-1.jsonl").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 10, limits[1]))
    try:
        outcome = calls.raw(request, good)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.left_out == "unwritten"
    calls.raw(request, good)
    Calls(calls.folder).raw(request, good)
    assert (len(calls.lines), len(read_lines(calls.folder / "calls-2.jsonl"))) == (2, 1)
