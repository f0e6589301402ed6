"""Call a function that may never return in another process, which its own CPU timer ends.

Threads cannot be stopped, and this way the process does not outlive a killed abreast for long.
"""

import asyncio
import contextlib
import importlib
import json
import signal
import sys
from collections.abc import Callable, Mapping

from abreast.workload.tasks.graders.seam import UngradedError


class Isolation:
    """One such process. It starts at the first call, and again after one that has ended it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment, self._turn = environment, asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None

    async def call(self, function: Callable[..., bool], cpu_s: float, *texts: str) -> bool:
        """Return what a module's function makes of some texts."""
        async with self._turn:
            self._process = process = self._process or await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,  # Ctrl-C must reach only abreast
            )
            assert process.stdin and process.stdout
            order = [function.__module__, function.__name__, cpu_s, texts]
            process.stdin.write(f"{json.dumps(order)}\n".encode())
            if answer := await process.stdout.readline():
                return bool(json.loads(answer))
            self._process, status = None, await process.wait()
        if status == -signal.SIGPROF:
            raise UngradedError(f"it took over {cpu_s:g} s")
        raise UngradedError(f"it failed, with status {status}")

    async def close(self) -> None:
        """End the process, if there is one."""
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _serve() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        module, name, cpu_s, texts = json.loads(line)
        function = getattr(importlib.import_module(module), name)
        signal.setitimer(signal.ITIMER_PROF, cpu_s)  # of CPU, so that load changes no grade
        print(json.dumps(bool(function(*texts))), file=answers, flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    _serve()
