import contextlib
import fcntl
import io
import os
import pty
import re
import struct
import termios
from time import sleep

import pytest
from support.command import run_recipe, small_trace, write_recipe
from support.lifecycle import PRICED, Remarks, started
from support.provider import providing

import abreast
from abreast.report.progress import Progress, ProgressLine

pytestmark = pytest.mark.slow

LINE = r" *\d+%, [\d.]+ s left, \d+ requests \| "


def timed(folder, provider):
    load = {"sessions": None, "duration_s": 0.8, "rounds": 1}
    return write_recipe(folder, {"a": provider.url()}, models=PRICED, load=load)


def test_a_log_gets_plain_lines_with_the_time_left(tmp_path):
    with providing(lambda _: sleep(0.02)) as provider:
        run = run_recipe(timed(tmp_path, provider), "--json")
    assert re.match(LINE, run.stderr)
    assert "\x1b" not in run.stderr
    assert run.stdout == (run.folder / "summary.json").read_text()


def test_a_terminal_gets_one_line_that_fits_and_is_taken_away(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 40, 0, 0))
    shown = b""
    with providing(lambda _: sleep(0.02)) as provider:
        with started(timed(tmp_path, provider), stderr=terminal), contextlib.suppress(OSError):
            os.close(terminal)
            while piece := os.read(screen, 4096):
                shown += piece
        os.close(screen)
    first, *drawn, last = shown.decode().split("\r\x1b[K")
    assert first == ""
    assert re.match(LINE, drawn[0])
    assert max(map(len, drawn)) == 39
    assert last.startswith("Saved in")


def test_the_share_done_follows_the_requests(tmp_path):
    heard = []

    class Watcher(Remarks):
        def update(self, progress):
            heard.append(progress)

    with providing(lambda _: sleep(0.06)) as provider:
        traces = [small_trace(turns=10)]
        recipe = write_recipe(tmp_path, {"a": provider.url()}, models=PRICED, traces=traces)
        abreast.run(recipe, out=tmp_path / "run", listener=Watcher())
    underway = [progress for progress in heard if 0 < progress.requests < 20]
    assert underway
    for progress in underway:
        assert round(progress.share_done * 20, 6) == progress.requests
        assert progress.seconds_left >= 0.06 * (20 - progress.requests)


def test_a_log_is_not_flooded_and_names_cannot_steer_the_terminal():
    log = io.StringIO()
    line = ProgressLine(log)
    for _ in range(3):
        line.update(Progress("a\x1b[2Jb", 1200, 3, 0.5, None))
    [written] = log.getvalue().splitlines()
    assert written.startswith(" 50%, 1,200 requests (3 failed) | a")
    assert "\x1b" not in written
