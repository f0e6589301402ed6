import signal
import socket
import subprocess
import sys

import httpx
import pytest

from abreast import simulate
from abreast.errors import InputError

PROGRAM = "from abreast import simulate; simulate(on_ready=lambda url: print(url, flush=True))"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_quietly_in_the_middle_of_a_reply(stop):
    messages = [{"role": "user", "content": "hello"}]
    endless = {"model": "sim-small", "messages": messages, "stream": True, "max_tokens": 10**6}
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline().strip() + "/streaming/v1/chat/completions"
            with httpx.stream("POST", url, json=endless, trust_env=False) as reply:
                assert reply.is_success
                process.send_signal(stop)
                assert process.communicate(timeout=10) == ("", "")
        finally:
            process.kill()
    assert process.returncode == 0


def test_a_busy_port_is_an_input_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"127.0.0.1:{port}: the port is in use"):
            simulate(port=port)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"port": 70000}, "not a port"),
        ({"slots": 0}, "0 slots"),
        ({"gateway_delay_ms": -1}, "cannot wait"),
        ({"gateway_delay_ms": float("nan")}, "cannot wait"),
    ],
)
def test_an_impossible_setting_is_an_input_error(settings, problem):
    with pytest.raises(InputError, match=problem):
        simulate(**settings)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # `create_server` leaves its socket open
def test_a_host_that_cannot_be_encoded_is_an_input_error():
    with pytest.raises(InputError, match="no such address"):
        simulate(host="\0")
