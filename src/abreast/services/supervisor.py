"""Run a service for as long as standard input stays open: supervisor.py SCRATCH COMMAND...

abreast holds the other end of that pipe, which the kernel closes however abreast ends. So no
service outlives it, not even after `kill -9`. A byte on the pipe asks the service to leave in its
own time, whereas the pipe's end means now. This file runs as a script.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from time import monotonic, sleep

import psutil

PATIENCE_S = 5.0
HURRIED_S = 0.3
_POLL_S = 0.1
_BRISK_POLL_S = 0.01
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def keep(command: list[str]) -> int:
    """Run the command, end all that it started once told to, and return its exit status."""
    # Processes that detach from the service then fall to us, where we can find them.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda caught, _: signalled.append(caught))
    try:
        service = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", flush=True)
        return 127
    word = None
    while word is None and not signalled and service.returncode is None:
        word = _listen(_POLL_S)
        _reap(service)
    _end_descendants(service, PATIENCE_S if word else HURRIED_S)
    status = service.returncode or 0
    return status if status >= 0 else 128 - status


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _listen(timeout_s: float) -> bytes | None:
    """Return a byte from abreast, no bytes if it has gone, or None if it says nothing."""
    return os.read(0, 1) if select.select([0], [], [], timeout_s)[0] else None


def _reap(service: subprocess.Popen[bytes]) -> None:
    """Collect every child that has ended, adopted ones too."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == service.pid:
                service.returncode = os.waitstatus_to_exitcode(ended[1])


def _end_descendants(service: subprocess.Popen[bytes], patience_s: float) -> None:
    known: set[psutil.Process] = set()

    def living() -> set[psutil.Process]:
        # Looking again finds late starters; remembering finds orphans where none are adopted.
        _reap(service)
        known.update(psutil.Process().children(recursive=True))
        return {process for process in known if process.is_running()}

    _send(signal.SIGTERM, living())
    deadline = monotonic() + patience_s
    while (left := living()) and monotonic() < deadline + PATIENCE_S:
        if _listen(0) == b"":
            deadline = min(deadline, monotonic() + HURRIED_S)
        if monotonic() >= deadline:
            _send(signal.SIGKILL, left)
        sleep(_BRISK_POLL_S)


def _send(number: int, processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    try:
        sys.exit(keep(sys.argv[2:]))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
