"""The machine that sends requests, and the build of abreast that it runs."""

import asyncio
import contextlib
import functools
import hashlib
import os
import platform
import socket
from pathlib import Path

import psutil

from abreast.records import Machine


def describe_machine() -> Machine:
    """Describe the hardware and the operating system."""
    processor = None
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        processor = next(names, None)
    return Machine(
        system=f"{platform.system()} {platform.release()}",
        architecture=platform.machine(),
        processor=processor or platform.processor() or None,
        cores=os.cpu_count(),
        memory_gib=round(psutil.virtual_memory().total / 2**30, 1),
    )


@functools.cache
def source_digest() -> str:
    """Return a digest of abreast's own code, which is the same however it was installed."""
    digest = hashlib.sha256()
    patterns = ("*.py", "*.html", "*.css")
    for path in sorted(path for each in patterns for path in Path(__file__).parent.rglob(each)):
        with contextlib.suppress(OSError):  # such as an editor's dangling lock link
            digest.update(path.read_bytes())
    return digest.hexdigest()


def identity() -> str:
    """Return a name that two processes share if they mean the same thing by loopback."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/net').readlink()}"
    except OSError:
        return socket.gethostname()


def new_loop() -> asyncio.AbstractEventLoop:
    """Return the quickest event loop that is installed."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
