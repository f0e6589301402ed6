"""Import abreast once, then fork a process for each Python command line that `warm.py` sends."""

import contextlib
import gc
import importlib
import json
import os
import runpy
import socket
import sys
from pathlib import Path

LATE_IMPORTS = (
    "abreast.cli.shell",
    "abreast.report.progress",
    "abreast.report.terminal",
    "aiohttp.web",
    "anyio._backends._asyncio",
    "encodings.idna",
    "httpcore",
    "numpy.ma",
    "numpy.strings",
    "uvloop",
)


def preload():
    package = importlib.import_module("abreast")
    for name in package.__all__:
        getattr(package, name)
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    fill_caches()
    gc.freeze()  # or each fork would copy every page that its collector visits


def fill_caches():
    from abreast.evidence import prices
    from abreast.host import source_digest
    from abreast.report import html
    from abreast.workload.text import load_vocabulary

    source_digest()
    with contextlib.suppress(LookupError):  # compiles the pattern of every address
        prices._catalog().find_provider(None, None, "http://127.0.0.1")
    html._template()
    load_vocabulary(None)


def serve(requests):
    """Return only in a forked process, with the file descriptors that were sent for it."""
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        reap()
    reap()
    sys.exit()


def reap():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def become_command(channel, *streams):
    """Fork again. The parent stays to report the command's id and, at its end, its status."""
    with open(channel, "rb", closefd=False) as orders:
        order = json.loads(orders.readline())
    if pid := os.fork():
        try:
            for stream in streams:
                os.close(stream)
            os.write(channel, b"%d\n" % pid)
            os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in (channel, *streams):
        os.close(descriptor)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    return order["arguments"]


def run(arguments):
    """Do as `python ARGUMENTS` does."""
    if arguments[0] == "-m":
        sys.argv[:] = arguments[1:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:] = arguments
        if (script := Path(arguments[0]).resolve()).is_file():
            sys.path.insert(0, str(script.parent))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    preload()
    run(become_command(*serve(socket.socket(fileno=int(sys.argv[1])))))
