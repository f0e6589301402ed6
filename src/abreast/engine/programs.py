"""Run an outside program under the keeper, so that it never outlives abreast."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from abreast.engine import keeper
from abreast.engine.control import Stop

_LONGEST_LINE = 1 << 20
_LAST_WORDS_S = 2.0
# `read` returns when abreast has gone. The pause lets the keeper end whatever still writes there.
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
    """Start a program under the keeper, and return the keeper's process."""
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", keeper.__file__, str(scratch), *command),
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        limit=_LONGEST_LINE,
        start_new_session=True,  # Ctrl-C must reach only abreast, which drains first
    )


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
    keeper sees to both even if abreast is killed. Raises `OSError` if the keeper cannot start.
    """
    process = await start_kept(command, cwd=cwd, env=env, scratch=scratch)
    assert process.stdin and process.stdout
    reading = asyncio.create_task(pass_on(process.stdout, on_line))
    ended, stopped = asyncio.create_task(process.wait()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([ended, stopped], return_when="FIRST_COMPLETED")
        if ended.done():
            return ended.result()
        with contextlib.suppress(OSError, RuntimeError):  # the keeper has just gone
            process.stdin.write(b"\n")
        await asyncio.wait([ended], timeout=keeper.PATIENCE_S)
        return None
    finally:
        stopped.cancel()
        process.stdin.close()
        await asyncio.wait([ended], timeout=keeper.PATIENCE_S)
        if (process.returncode or 0) < 0:  # the keeper itself was killed, and could not tidy up
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reading, _LAST_WORDS_S)


async def pass_on(output: asyncio.StreamReader, on_line: Callable[[str], None]) -> None:
    """Give each line of a program's output that is not empty to `on_line`."""
    while not output.at_eof():
        try:
            line = (await output.readline()).decode(errors="replace").rstrip()
        except ValueError:
            line = "(over 1 MiB of one line was left out here)"
        if line:
            on_line(line)
