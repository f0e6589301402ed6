"""Start a Python command without paying for its imports, which are most of a short run's cost.

A warm command is forked from `fork_server.py`. It is a process of its own, with its own arguments,
environment, folder, pipes, signals and exit status. It is not the test's child, and it shares its
hash seed and its imports with the others: a test that is about those passes `cold=True`.
"""

import atexit
import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "TZ")
_starting = threading.Lock()


def start(command, *, env=None, cwd=None, cold=False, **options):
    """Start `[sys.executable, ...]` with text pipes for its output. `env` adds to the test's own.

    The start is cold if a fork cannot do what is asked: with any of Popen's other options, or a
    variable that Python reads only as it starts.
    """
    command, env = [*map(str, command)], os.environ | (env or {})
    if not cold and not options and command[0] == sys.executable:
        with _starting:
            requests, settings = _server()
        if _start_up_settings(env) == settings:
            return Forked(requests, command, env, cwd)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=env, cwd=cwd, **pipes | options)


def run(command, *, timeout=120, **options):
    with start(command, **options) as process:
        try:
            output = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *output)


def _start_up_settings(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START_UP)}


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        # Python fits its streams to what they are at its start, so these are pipes too.
        server = subprocess.Popen(
            [
                sys.executable,
                "-P",
                Path(__file__).with_name("fork_server.py"),
                f"{theirs.fileno()}",
            ],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    @atexit.register
    def stop():
        ours.close()
        with server:
            server.wait()

    return ours, _start_up_settings(os.environ)


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, requests, command, env, cwd):
        self.args, self.returncode = command, None
        self._channel, theirs = socket.socketpair()
        (out, their_out), (err, their_err) = os.pipe(), os.pipe()
        self.stdout, self.stderr = os.fdopen(out), os.fdopen(err)
        sent = [theirs.detach(), os.open(os.devnull, os.O_RDONLY), their_out, their_err]
        socket.send_fds(requests, [b"."], sent)
        for descriptor in sent:
            os.close(descriptor)
        order = {"arguments": command[1:], "env": env, "cwd": Path(cwd or ".").resolve()}
        self._channel.sendall(json.dumps(order, default=os.fspath).encode() + b"\n")
        self.pid = self._read_number()

    def _read_number(self):
        with self._channel.makefile("rb", buffering=0) as lines:
            line = lines.readline()
        assert line, "the fork server has gone: try `python -P tests/support/fork_server.py 0`"
        return int(line)

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            self.returncode = self._read_number()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        pool = ThreadPoolExecutor()
        readings = [pool.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
        pool.shutdown(wait=False)
        self.wait(timeout)
        return tuple(reading.result(timeout) for reading in readings)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._channel:
            self.stdout.close()
            self.stderr.close()
            self.wait()
