"""Find the worker processes that a test has caused to start."""

import contextlib

import psutil


def workers_under(parent):
    found = []
    for process in psutil.Process(parent.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "abreast.engine.workers.worker" in process.cmdline():
                found.append(process)
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
