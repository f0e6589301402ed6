"""Nine faults from public bug reports, in a gateway that was written apart from the checks."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import abreast

pytestmark = pytest.mark.real_data

APIS = ("chat", "responses", "messages")


def on(name, apis=APIS):
    return {f"{api}.{name}" for api in apis}


FAILURES = {
    "inject-system": on("request.prompt"),
    "drop-when-streaming": on("request.temperature") | on("request.stop", ("chat", "messages")),
    "strip-reasoning": on("request.reasoning_history"),
    "strip-signatures": on("request.reasoning_history", ("chat", "messages")),
    "strip-strict": on("request.tools"),
    "strip-const": on("request.tools"),
    "index-gaps": {"messages.reply.grammar"},
    "thinking-in-text": {"messages.reply.grammar", "messages.reply.reasoning.streamed"},
    "double-start": {"messages.reply.grammar"},
}


def checked(shared, *faults, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    script = shared / "cases/faulty_gateway.py"
    command = [sys.executable, script, *faults, "--upstream-port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            return abreast.check(url, model="scripted", upstream_port=port, **options).gateways[0]
        finally:
            server.terminate()


def test_each_fault_fails_just_its_checks_and_the_gateway_passes_without_them(shared):
    only = ["request.*", "cache.marker.*", "reply.*", "usage.*"]
    with ThreadPoolExecutor(3) as pool:
        faithful = pool.submit(checked, shared, max_added_ms=5000)
        found = list(pool.map(lambda fault: checked(shared, fault, only=only), FAILURES))
    failed = [[check for check in each.checks if check.outcome == "fail"] for each in found]
    names = [{check.full_name for check in checks} for checks in failed]
    assert dict(zip(FAILURES, names, strict=True)) == FAILURES
    assert all(check.harm and check.curl for checks in failed for check in checks)
    assert faithful.result().verdict == "pass"
