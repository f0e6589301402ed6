"""Run an outside program under the supervisor, so that it never outlives abreast."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from abreast.control import Stop
from abreast.services import supervisor

LAST_WORDS_S = 2.0  # for the output and the status of a program that has ended already

_LONGEST_LINE = 1 << 20
# `read` returns when abreast has gone. The pause lets the supervisor end what still writes there.
_SWEEP = 'read _; sleep 2; rm -rf -- "$0"'


@contextlib.contextmanager
def private_folder(parent: str | None = None) -> Iterator[Path]:
    """Yield a temporary folder that goes when the block ends, or soon after abreast is killed."""
    with (
        tempfile.TemporaryDirectory("", "abreast-", parent, ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            ["/bin/sh", "-c", _SWEEP, folder],
            env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as sweeper,
    ):
        try:
            yield Path(folder)
        finally:
            sweeper.kill()


async def start_kept(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], scratch: Path | str
) -> asyncio.subprocess.Process:
    """Start a program under the supervisor, and return the supervisor's process."""
    return await asyncio.create_subprocess_exec(
        *_kept(command, scratch),
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        limit=_LONGEST_LINE,
        start_new_session=True,  # Ctrl-C must reach only abreast, which drains first
    )


async def follow(process: asyncio.subprocess.Process, on_line: Callable[[str], None]) -> int:
    """Give `on_line` each line of a kept program that is not empty, and return its exit status."""
    assert process.stdout
    reading = asyncio.create_task(_pass_on(process.stdout, on_line))
    try:
        status = await process.wait()
        _tidy_up(process.pid, status)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reading, LAST_WORDS_S)
    finally:
        reading.cancel()
    return status


async def end_kept(process: asyncio.subprocess.Process, following: asyncio.Task[Any]) -> None:
    """Ask a program to leave, and wait for the task that follows it. If cancelled, end it now."""
    assert process.stdin
    in_a_hurry = (task := asyncio.current_task()) and task.cancelling()
    try:
        if not in_a_hurry and not following.done():
            with contextlib.suppress(OSError, RuntimeError):  # the supervisor has just gone
                process.stdin.write(b"\n")
            await asyncio.wait([following], timeout=supervisor.PATIENCE_S)
    finally:
        process.stdin.close()
        await asyncio.wait([following], timeout=supervisor.PATIENCE_S)


async def run_program(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    scratch: Path,
    on_line: Callable[[str], None],
    stop: Stop,
) -> int | None:
    """Pass on a program's output and return its exit status, or None if `stop` ended it.

    When this returns, all that the program started has ended too, and `scratch` is deleted. The
    supervisor sees to both even if abreast is killed. Raises `OSError` if it cannot start.
    """
    process = await start_kept(command, cwd=cwd, env=env, scratch=scratch)
    ended, stopped = asyncio.create_task(follow(process, on_line)), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([ended, stopped], return_when="FIRST_COMPLETED")
        return ended.result() if ended.done() else None
    finally:
        stopped.cancel()
        await end_kept(process, ended)
        ended.cancel()


def output_of(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], scratch: str, timeout_s: float
) -> tuple[int, bytes]:
    """Wait for a short program, and return its exit status and output. It needs no event loop.

    Raises `OSError` if the supervisor cannot start, and `subprocess.TimeoutExpired`.
    """
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            _kept(command, scratch),
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,  # closed as the block ends, which ends the program too
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            status = process.wait(timeout_s)
        _tidy_up(process.pid, status)
        output.seek(0)
        return status, output.read()


def _kept(command: Sequence[str], scratch: Path | str) -> list[str]:
    return [sys.executable, "-P", supervisor.__file__, str(scratch), *command]


def _tidy_up(supervisor_pid: int, status: int) -> None:
    """End what a supervisor has left behind, if it was killed itself."""
    if status < 0:
        with contextlib.suppress(OSError):
            os.killpg(supervisor_pid, signal.SIGKILL)


async def _pass_on(output: asyncio.StreamReader, on_line: Callable[[str], None]) -> None:
    while not output.at_eof():
        try:
            line = (await output.readline()).decode(errors="replace").rstrip()
        except ValueError:
            line = "(over 1 MiB of one line was left out here)"
        if line:
            on_line(line)
