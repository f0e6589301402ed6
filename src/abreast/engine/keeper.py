"""Run a service for as long as standard input stays open: keeper.py SCRATCH COMMAND...

abreast holds the other end of that pipe, which the kernel closes however abreast ends. So no
service outlives it, not even after `kill -9`. This file runs as a script.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

import psutil

PATIENCE_S = 5.0
_PR_SET_CHILD_SUBREAPER = 36


def keep(scratch: str, command: list[str]) -> int:
    """Run the command, end all that it started once told to, and return its exit status."""
    if sys.platform == "linux":
        # Processes that detach from the service then fall to us, where we can find them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    try:
        service = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", flush=True)
        status = 127
    else:
        _set_after(lambda: os.read(0, 1), over)
        _set_after(service.wait, over)
        over.wait()
        status = service.returncode or 0
        _end_descendants()
    shutil.rmtree(scratch, ignore_errors=True)
    return status if status >= 0 else 128 - status


def _set_after(wait: Callable[[], object], event: threading.Event) -> None:
    def watch() -> None:
        wait()
        event.set()

    threading.Thread(target=watch, daemon=True).start()


def _end_descendants() -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.send_signal(ending)
        psutil.wait_procs(descendants, timeout=PATIENCE_S)


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1], sys.argv[2:]))
