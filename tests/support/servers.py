"""Servers that tests start on loopback."""

import contextlib
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from support import warm
from support.command import ABREAST, read_lines

YARDSTICK = Path(__file__).with_name("yardstick.py")


@contextlib.contextmanager
def serving(command):
    """Run a server that prints its base URL first, and yield that URL."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextlib.contextmanager
def serving_warm(command, **options):
    """As `serving`, for a Python server that needs the same libraries as abreast."""
    with warm.start(command, **options) as process:
        echo = threading.Thread(target=_pass_on, args=[process.stderr], daemon=True)
        echo.start()
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
            echo.join()


def _pass_on(complaints):
    for line in complaints:
        sys.stderr.write(line)


@dataclass
class Yardstick:
    base: str
    log_path: Path

    def url(self, *options):
        return "/".join([self.base, *options, "v1/chat/completions"])

    def log(self):
        return read_lines(self.log_path)


@contextlib.contextmanager
def running_yardstick(log_path, script=YARDSTICK):
    """Run `yardstick.py`, which tells its options and its log's fields."""
    command = [sys.executable, "-I", "-S", script, "--log", log_path, "--bodies"]
    with serving([*command, "ttft=5", "tpot=2"]) as url:
        yield Yardstick(url, log_path)


def running_simulator(*options):
    return serving_warm([*ABREAST, "simulate", *options])
