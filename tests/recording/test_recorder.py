"""`abreast record` as a process, between real sockets."""

import json
import random
import re
import socket
import string
import time

import httpx
import psutil
import pytest
from support import warm
from support.command import ABREAST, read_lines
from support.scripted import EVENTS, GOOD, plain, refusal, scripted, stream

import abreast
from abreast.recording.agents import settings_for

ASKED = {"model": "acme-coder", "messages": [{"role": "user", "content": "go"}]}
# All that a line can hold but for numbers.
FIELDS = {"session", "agent", "start_s", "end_s", "model", "input_tokens", "output_tokens"}
FIELDS |= {"cache", "read", "blocks"}


def planted_calls(seed, words):
    """Yield paths, headers and bodies. The seed gives their shape, and `words` all their text."""
    shape = random.Random(seed)

    def text(most=300):
        return " ".join(next(words) for _ in range(shape.randint(1, most)))

    for _ in range(12):
        path, key = shape.choice(
            [("chat/completions", "messages"), ("messages", "messages"), ("responses", "input")]
        )
        names = ["authorization", "x-api-key", "cookie", "user-agent", "session-id", "thread-id"]
        headers = {name: text(1) for name in shape.sample(names, 3)}
        body = {"model": f"{text(1)}/{text(1)}", "system": text(), "user": text(1), key: []}
        body["tools"] = [{"name": text(1), "description": text()}]
        for _ in range(shape.randint(1, 4)):
            body[key].append({"role": "user", "content": f"/home/{text(1)}/{text()}"})
            yield f"/{text(1)}/v1/{path}?key={text(1)}", headers, body | {"fail": shape.random()}
            body[key].append({"role": "assistant", "tool_calls": [{"id": text(1)}]})
            body[key].append({"role": "tool", "content": text()})


def echo(request):
    """Answer on any API, with the request's words in the reply, its headers and its errors."""
    words, word = request.body["system"], request.body["user"]
    if request.body["fail"] < 0.15:
        return refusal(400, words)
    counts = {"input_tokens": len(json.dumps(request.body)), "output_tokens": 3, "cached_tokens": 1}
    reply = {"id": word + str(request.number), "model": word, "usage": counts, "output": []}
    reply |= {"choices": [{"message": {"content": words}, "finish_reason": "stop"}]}
    reply |= {"content": [{"type": "text", "text": words}], "stop_reason": "end_turn"}
    packed = b"content-encoding: %s\r\n" % word.encode() if request.body["fail"] > 0.9 else b""
    return plain(200, reply, b"x-request-id: %s\r\n%s" % (word.encode(), packed))


def test_no_planted_word_is_kept_and_other_words_give_the_same_recording(tmp_path):
    """Equal recordings of different texts show that nothing in one could confirm a guess."""
    recordings = []
    for seed in (1, 2):
        letters, planted = random.Random(seed), []

        def words(letters=letters, planted=planted):
            while True:
                planted.append("".join(letters.choices(string.ascii_lowercase, k=10)))
                yield planted[-1]

        (home := tmp_path / str(seed)).mkdir()
        with scripted(echo) as served:
            command = [*ABREAST, "record", "--upstream", served.url(""), "--port=0", "--out=out"]
            env = dict.fromkeys(["HOME", "TMPDIR"], str(home))
            with warm.start(command, cwd=home, env=env) as process:
                try:
                    url = re.search(r"http\S+", process.stdout.readline())[0]
                    with httpx.Client(base_url=url, trust_env=False) as client:
                        for path, headers, body in planted_calls(7, words()):
                            client.post(path, headers=headers, json=body)
                            assert served.requests[-1].body == body
                    children = psutil.Process(process.pid).children(recursive=True)
                    held = {file.path for child in children for file in child.open_files()}
                finally:
                    process.terminate()
                printed = "".join(process.communicate(timeout=60))
        [file] = [path for path in home.rglob("*") if path.is_file()]
        assert held <= {str(file)}
        assert process.returncode == 3 and "could not be read" in printed and "refused" in printed
        pieces = re.findall(r"(?=([a-z]{10}))", (printed + file.read_text()).lower())
        assert len(planted) > 1000 and not set(planted) & set(pieces)
        assert set(re.findall(r"[a-z_]+", file.read_text())) <= FIELDS
        lines = read_lines(file)
        assert len(lines) > 12 and all(
            0 < line.pop("start_s") <= line.pop("end_s") < 600 for line in lines
        )
        recordings.append(lines)
    assert recordings[0] == recordings[1]


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_kill_loses_only_the_call_in_flight_whose_tokens_had_passed_at_once(tmp_path):
    def answer(request):
        return GOOD if request.number < 3 else stream(EVENTS[0], end=False)

    with scripted(answer) as served:
        options = ["--upstream", served.url(), "--port=0", "--out", tmp_path, "--json"]
        options += ["--model-name", "acme-coder=gpt-5"]
        with warm.start([*ABREAST, "record", *options]) as process:
            try:
                url = json.loads(process.stdout.readline())["url"]
                children = psutil.Process(process.pid).children(recursive=True)
                with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                    for _ in range(3):
                        assert client.post("/chat/completions", json=ASKED).content == b"".join(
                            EVENTS
                        )
                    with client.stream("POST", "/chat/completions", json=ASKED) as unfinished:
                        pieces = unfinished.iter_raw()
                        assert next(pieces) == EVENTS[0]
                        process.kill()
                        with pytest.raises(httpx.TransportError):
                            next(pieces)
            finally:
                process.kill()
            assert "Traceback" not in process.communicate(timeout=60)[1]  # which all three hold
    assert len(children) == 2
    assert [line["model"] for line in read_lines(tmp_path / "calls-1.jsonl")] == ["gpt-5"] * 3
    assert abreast.trace_stats(tmp_path).main_turns == 3


def test_calls_pass_while_the_decoder_hangs_and_after_it_has_died(tmp_path):
    told, large = [], ASKED | {"padding": "x" * 10**6}
    with (
        scripted() as served,
        abreast.record(served.url(), out=tmp_path, port=0, say=told.append) as recorder,
        httpx.Client(base_url=recorder.url, trust_env=False, timeout=60) as client,
    ):
        [decoder] = (forwarder := psutil.Process(recorder._process.pid)).children()
        listening = [c.laddr.ip for c in forwarder.net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        for harm in (lambda: until(lambda: told), decoder.suspend, decoder.kill, lambda: None):
            for _ in range(2):
                assert client.post("/chat/completions", json=large).content == b"".join(EVENTS)
            harm()
    assert recorder.recording.broke_off and not recorder.recording.is_whole
    assert told[0] == "Call 1, session 1: 9 tokens in, 1 out"


@pytest.mark.parametrize(
    ("upstream", "problem"),
    [
        ("ftp://localhost", "not an HTTP"),
        ("http://me:hunter2@localhost", "login or a query"),
        ("http://localhost/v1?key=hunter2", "login or a query"),
        ("localhost:{port}/v1", "own address"),
        ("localhost:1", "cannot be written to"),
    ],
)
def test_bad_input_is_refused_without_repeating_a_key(tmp_path, upstream, problem):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(abreast.InputError, match="in use"):
            abreast.record("localhost:1", out=tmp_path, port=port)
    with pytest.raises(abreast.InputError, match=problem) as error:
        abreast.record(
            upstream.format(port=port), out=tmp_path / "file", port=port * ("{" in upstream)
        )
    assert "hunter2" not in str(error.value)


def test_settings_keep_the_upstreams_path_and_each_vendors_key_to_itself():
    own = "http://127.0.0.1:1"
    assert {*settings_for("https://api.anthropic.com", own)} == {"Claude Code", "opencode", "pi"}
    assert "Claude Code" not in settings_for("https://api.openai.com/v1", own)
    routed = settings_for("https://openrouter.ai/api/v1/chat/completions", own)
    assert routed["Claude Code"] == f"ANTHROPIC_BASE_URL={own}/api claude"
    assert routed["Codex"] == f"codex -c model_providers.PROVIDER.base_url={own}/api/v1"
    subscription = settings_for("https://chatgpt.com/backend-api/codex", own)
    assert subscription == {"Codex": f"codex -c openai_base_url={own}/backend-api/codex"}
