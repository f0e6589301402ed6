import json
import re
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from itertools import takewhile
from xml.etree import ElementTree

import pytest
from support.faulty_gateway import Fault
from support.forward_proxy import HOST, LOGIN, forward_proxy
from support.in_process import command

import abreast

KEY = "sk-planted-0123456789abcdef"
NO_EOS = Fault(request=lambda body: body.pop("ignore_eos", None))
TWO = ("--only", "request.ignore_eos", "--only", "request.seed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def checked(gateway, fault, *arguments):
    (url, route), port = gateway.add(fault), free_port()
    route.upstream = f"http://127.0.0.1:{port}/v1"
    return command("check", url, "--model", "m", "--upstream-port", port, *arguments), route


def reasons(report):
    return [check.reason for check in report.gateways[0].checks]


def renaming(old, new):
    return Fault(request=lambda body: old in body and body.update({new: body.pop(old)}))


def test_a_failure_exits_1_and_is_saved_in_every_format(gateway, tmp_path):
    ran, route = checked(gateway, NO_EOS, *TWO, "--out", tmp_path, "--json")

    assert ran.returncode == 1
    assert f"The scripted upstream is at {route.upstream}" in ran.stderr
    assert json.loads(ran.stdout) == json.loads((tmp_path / "check.json").read_text())
    failed = [c for c in json.loads(ran.stdout)["gateways"][0]["checks"] if c["outcome"] == "fail"]
    assert [check["api"] for check in failed] == ["chat", "responses", "messages"]
    assert all('"ignore_eos":true' in c["sent"] and "ignore" not in c["arrived"] for c in failed)
    for name in ("report.md", "report.html"):
        assert "failed 3 of 4 checks: it changes requests." in (tmp_path / name).read_text()
    (suite,) = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["6", "3", "2"]


def test_a_check_takes_the_proxy_of_the_variables_and_says_so(gateway, monkeypatch):
    (url, route), port = gateway.add(NO_EOS), free_port()
    route.upstream, url = f"http://127.0.0.1:{port}/v1", url.replace("127.0.0.1", HOST)
    arguments = ("check", url, "--model", "m", "--upstream-port", port, "--api", "chat", *TWO)
    with forward_proxy() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url(""))
        refused = command(*arguments)
        monkeypatch.setenv("HTTP_PROXY", proxy.url())
        ran = command(*arguments)

    assert (refused.returncode, ran.returncode) == (2, 1)
    assert "of HTTP_PROXY wants a user and password" in refused.stderr
    assert "proxy of HTTP_PROXY" in " ".join(ran.stdout.split()) and LOGIN not in ran.stdout


def test_waivers_excuse_only_what_they_name_and_a_needless_one_is_mentioned(gateway):
    partly, _ = checked(gateway, NO_EOS, *TWO, "--waive", "chat.request.ignore_eos")
    wholly, _ = checked(gateway, NO_EOS, *TWO, "--waive", "*.ignore_*", "--waive", "request.seed")

    assert (partly.returncode, wholly.returncode) == (1, 0)
    assert "no longer needed" not in partly.stdout
    assert "Waivers that are no longer needed: request.seed\n" in wholly.stdout
    assert "1 passed, 3 waived, 2 not tested" in wholly.stdout


@pytest.mark.parametrize(
    ("fault", "name", "reason"),
    [
        (NO_EOS, "request.ignore_eos", "`ignore_eos` was dropped"),
        (renaming("top_p", "topP"), "request.top_p", "`top_p` was renamed to `topP`"),
        (renaming("ignore_eos", "x_ignore_eos"), "request.ignore_eos", "renamed to `x_ignore_eos`"),
        (Fault(request=lambda b: b.update(seed=1)), "request.seed", "changed from 4217 to 1"),
        (Fault(reply=("cached_tokens", "hits")), "usage.cache_read.whole", "renamed to `prompt_t"),
        (Fault("renames retry-after"), "fault.retry_after", "renamed to `x-upstream-retry-after`"),
        (Fault("own retry-after"), "fault.retry_after", "changed from 2 s to 60 s"),
    ],
)
def test_renamed_changed_and_dropped_are_told_apart(gateway, fault, name, reason):
    report = gateway.check(fault, only=[name], apis=["chat"])
    assert report.verdict == "fail"
    assert reason in reasons(report)[0]


def test_an_api_that_is_not_served_is_not_tested(gateway):
    report = gateway.check(Fault("chat only"), only=["request.top_p"])
    assert [check.outcome for check in report.gateways[0].checks] == ["pass", *["not tested"] * 2]
    assert "does not serve Responses for this model: HTTP 404" in reasons(report)[1]


def test_a_run_in_which_nothing_was_tested_does_not_pass(gateway):
    ran, _ = checked(gateway, Fault("chat only"), "--only", "request.thinking_budget")
    assert ran.returncode == 3


def test_a_gateway_with_a_model_of_its_own_gets_one_tiny_request(gateway):
    ran, route = checked(gateway, Fault("own model"))
    assert (ran.returncode, route.requests) == (2, 1)
    assert "never arrived at the scripted upstream" in ran.stderr


def test_checks_stop_when_a_later_request_is_answered_elsewhere(gateway):
    ran, route = checked(gateway, Fault("shares the load"), "--json")
    assert ran.returncode == 3
    assert route.requests <= 3 + 6
    assert "pass" not in {c["outcome"] for c in json.loads(ran.stdout)["gateways"][0]["checks"]}


def test_no_more_faults_are_provoked_once_the_gateway_falls_back_to_another_model(gateway):
    only = ["fault.error_status", "fault.retry_after"]
    report = gateway.check(Fault("falls back"), only=only, apis=["chat"])
    status, retry_after = report.gateways[0].checks
    assert (status.outcome, retry_after.obstructed) == ("fail", True)


def test_a_gateway_that_is_down_is_waited_for_and_then_named():
    url = f"http://127.0.0.1:{free_port()}"
    ran = command("check", url, "--model", "m", "--upstream-port", 0, "--wait", 0.5)
    assert ran.returncode == 2
    assert "Waiting up to" in ran.stderr
    assert f"error: {url}/v1/chat/completions: cannot reach" in ran.stderr


def test_a_key_is_shown_only_as_its_variable_and_markup_stays_text(gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_PASS_WORD", KEY)
    with_key = ("--api-key-env", "GATEWAY_PASS_WORD")
    echoing = Fault(reply=("Scripted", f"<script>x</script> \\\\u001b[2J {KEY}"))
    ran, _ = checked(gateway, echoing, *with_key, "--only", "reply.text.*", "--out", tmp_path)
    refused, _ = checked(gateway, Fault("wants a key"), *with_key)

    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert (ran.returncode, refused.returncode) == (1, 2)
    assert not any(KEY in text or "\x1b" in text for text in [*files.values(), ran.stdout])
    assert "&lt;script&gt;x" in files["report.html"]
    assert """'authorization: Bearer '"$GATEWAY_PASS_WORD\"""" in ran.stdout
    assert "bad key</b> Bearer [redacted]" in refused.stderr


def test_curl_lines_send_the_same_bytes_to_an_upstream_that_is_served_alone(gateway, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    fault = Fault("limits bodies", headers=lambda headers: keys.append(headers["authorization"]))
    fault.request = lambda body: body.pop("system", None)
    keys, only = [], ["request.prompt", "latency.4mb"]
    report = gateway.check(fault, only=only, apis=["messages"], api_key_env="GATEWAY_KEY")
    prompt, large = report.gateways[0].checks
    route = gateway.routes[re.search(r"/(r\d+)/", prompt.curl)[1]]
    fault.switches = ()

    serve = [sys.executable, "-m", "abreast", "check", "--serve", "--upstream-port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as up:
        try:
            route.upstream = up.stderr.readline().split()[-1]
            printed = [
                subprocess.check_output(["sh", "-c", check.curl], text=True)
                for check in (prompt, large)
            ]
            arrivals = [json.loads(up.stdout.readline()) for _ in printed]
        finally:
            up.terminate()

    assert up.returncode == 0
    assert "\n" not in large.curl
    assert len(large.curl) < 1000
    assert all("Scripted reply" in text for text in printed)
    assert arrivals[0]["body"] == json.loads(prompt.arrived)
    assert (
        "naïve" in json.loads(prompt.sent)["system"][0]["text"] and "system" not in prompt.arrived
    )
    assert 0 <= arrivals[1]["bytes"] - (4 << 20) < 20  # the gateway adds spaces
    assert set(keys) == {f"Bearer {KEY}"}


PROXY = """
import asyncio, sys
async def pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data.replace(b"top_p", sys.argv[3].encode()))
    writer.close()
async def serve(*client):
    upstream = await asyncio.open_connection("127.0.0.1", sys.argv[2])
    await asyncio.gather(pipe(client[0], upstream[1]), pipe(upstream[0], client[1]))
async def main():
    print("listening", flush=True)
    await (await asyncio.start_server(serve, "127.0.0.1", sys.argv[1])).serve_forever()
asyncio.run(main())
"""


def table(name, word):
    return f"""
[[gateways]]
name = "{name}"
url = "http://127.0.0.1:{{port}}"
model = "m"
messages.model = "claude"
service.command = "{{python}} proxy.py {{port}} {{upstream.port}} {word}"
"""


def test_a_recipe_starts_its_gateways_and_gives_a_matrix(tmp_path):
    (tmp_path / "proxy.py").write_text(PROXY)
    text = table("good", "top_p") + table("bad one", "top_q") + 'waive = ["chat.request.top_p"]'
    (tmp_path / "check.toml").write_text(text)
    ran = command("check", "check.toml", "--only", "request.top_p", "--out", "out", cwd=tmp_path)

    assert ran.returncode == 1
    assert re.search(r"request.top_p +✓ pass +✗ responses, messages", ran.stdout)
    bad = json.loads((tmp_path / "out/check.json").read_text())["gateways"][1]
    assert [route["model"] for route in bad["routes"]] == ["m", "m", "claude"]
    assert 'http://127.0.0.1:"$BAD_ONE_PORT"/v1/chat/completions' in bad["checks"][0]["curl"]
    assert (tmp_path / "out/logs/good.log").read_text().startswith("listening\n")


def test_a_gateway_that_dies_in_the_middle_of_the_checks_is_named(tmp_path):
    dying = PROXY.replace("sys.argv[3].encode()", "os._exit(7) if b'top_p' in data else b''")
    (tmp_path / "proxy.py").write_text("import os" + dying)
    (tmp_path / "check.toml").write_text(table("g", "top_p"))
    with pytest.raises(abreast.InputError, match=r"service `g`: it exited with status 7.*--out"):
        abreast.check(tmp_path / "check.toml", only=["request.top_p"])


def test_a_recipes_gateways_are_served_before_one_upstream_until_a_signal(tmp_path):
    (tmp_path / "proxy.py").write_text(PROXY)
    text = f"upstream_port = {free_port()}" + table("one", "top_p") + table("two", "top_q")
    (tmp_path / "check.toml").write_text(text)
    body = {"input": "abreast-check:slow:1", "stream": True, "top_p": 1}
    serve = [sys.executable, "-m", "abreast", "check", "--serve", tmp_path / "check.toml"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as up:
        try:
            said = "".join(takewhile(lambda line: "Ready" not in line, up.stderr))
            ports, printed = re.findall(r"_PORT=(\d+)", said), []
            for port in ports:
                with closing(HTTPConnection("127.0.0.1", int(port))) as link:
                    link.request("POST", "/v1/responses", json.dumps(body))
                    with link.getresponse() as reply:
                        next(line for line in reply if b"word1" in line)
                printed += [json.loads(up.stdout.readline()) for _ in range(2)]
        finally:
            up.terminate()

    assert [list(line["body"])[-1] for line in printed[::2]] == ["top_p", "top_q"]
    assert all(0 < line["left_after"] < 50 for line in printed[1::2])
    assert up.returncode == 0
    for port in ports:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


GOOD = '[[gateways]]\nname = "g"\nurl = "http://127.0.0.1:1"\nmodel = "m"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "modle = 1", "check.toml:5: gateways[0].modle: unknown key `modle`. Did you mean"),
        (GOOD + 'waive = ["ignore_eos"]', "named `ignore_eos`. Did you mean `request.ignore_eos`?"),
        (GOOD + 'apis = ["completions"]', 'Give "chat" or "responses" or "messages"'),
        (GOOD + 'api_key_env = "NOT_SET"', ":5: gateways[0].api_key_env: the environment variable"),
        (GOOD + f'headers.x-key = "{KEY}"', "this seems to hold a key"),
        (GOOD + 'service.command = "x {port} {upstraem.port}"', "Did you mean `upstream`?"),
        (GOOD + 'service.command = "false {port}"', "service `g`: it exited with status 1"),
        (GOOD + GOOD, "check.toml:5: gateways[1]: `g` occurs twice"),
        (GOOD.replace(":1", ":{port}"), "{port} belongs to no service"),
        ("[[arms]]", "this is a benchmark's recipe"),
        ("name = ", "check.toml:1: not valid TOML"),
    ],
)
def test_a_mistake_in_a_recipe_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "check.toml").write_text(text)
    with pytest.raises(abreast.InputError) as raised:
        abreast.check(tmp_path / "check.toml", upstream_port=0)
    assert message in str(raised.value)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--model: this is needed with a URL"),
        (["--model", "m", "--waive", "cache.marker.sytem"], "Did you mean `cache.marker.system`?"),
        (["--model", "m", "--api", "mesages"], "--api: there is no api `mesages`. Did you mean"),
        (["--model", "m", "--api-key-env", KEY], "--api-key-env: this text does not fit here"),
        (["--model", "m"], "the URL: this is the scripted upstream's address"),
    ],
)
def test_a_mistake_in_the_arguments_exits_2(arguments, message):
    port = free_port()
    ran = command("check", f"127.0.0.1:{port}", "--upstream-port", port, *arguments)
    assert ran.returncode == 2
    assert message in ran.stderr
