"""Start a service, wait until it is ready, pass on its output, and stop it."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from collections import deque
from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path
from time import monotonic

import httpx

from abreast.engine import keeper
from abreast.engine.control import Observer, Stop
from abreast.engine.programs import pass_on, start_kept
from abreast.engine.switchyard.stats import Log
from abreast.errors import InputError
from abreast.recipe.model import Service
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import PATH_PREFIX, SECRET_PREFIX

_POLL_S = 0.05
_ANSWER_TIMEOUT_S = 2.0
_LAST_WORDS_S = 2.0  # for the keeper to report an end that has already come
_VERSION_TIMEOUT_S = 120


class ManagedService:
    """One start of a service. `blanks` holds its `{port}` and `{scratch}` and others' ports."""

    def __init__(
        self,
        name: str,
        settings: Service,
        folder: Path,
        variables: Mapping[str, str],
        ports: Mapping[str, str],
    ) -> None:
        self.name, self.settings = name, settings
        self.port = settings.port or free_port()
        own = {"port": str(self.port), f"{settings.name}.port": str(self.port)}
        self.blanks = {**ports, **own, "python": sys.executable}
        self.router_log = Log()  # stays empty unless the service is a Switchyard
        self._folder, self._variables = folder, variables
        self._last_lines: deque[str] = deque(maxlen=3)
        self._ready = self._leaving = False
        self._watcher: asyncio.Task[None] | None = None

    @property
    def is_up(self) -> bool:
        """Whether it became ready and has not been seen to end."""
        return self._ready and self._watcher is not None and not self._watcher.done()

    def fill(self, text: str) -> str:
        """Fill the blanks in one of this service's settings."""
        return fill(text, self._variables, self.blanks, ())

    def evidence(self) -> dict[str, str]:
        """Return the files to keep with the run. Its own `files` are in the stored recipe."""
        return {}

    def version(self, keys: Keys) -> str | None:
        """Return what `version_command` prints, and refuse it if the recipe pins another."""
        settings = self.settings
        if settings.version_command is None:
            return None
        try:
            with tempfile.TemporaryDirectory(prefix="abreast-") as self.blanks["scratch"]:
                answer = subprocess.run(
                    [self.fill(word) for word in settings.version_command],
                    cwd=self._folder,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=_VERSION_TIMEOUT_S,
                    check=True,
                )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            fix = "Install the program, or correct the command."
            raise SettingError((*keys, "version_command"), _why_failed(error), fix) from None
        printed = _one_line(answer.stdout)
        if settings.version and not _names_version(printed, settings.version):
            # Whole words only: half a key would get past the redaction.
            said = textwrap.shorten(printed, 300, break_on_hyphens=False, break_long_words=False)
            problem = f"the pin is {settings.version}, but the service says: {said}"
            raise SettingError((*keys, "version"), problem, "Install that version, or change it.")
        return printed

    @contextlib.asynccontextmanager
    async def running(
        self, http: httpx.AsyncClient, observer: Observer, stop: Stop
    ) -> AsyncIterator[None]:
        """Keep the service up inside the block. If it fails to start or dies, the run stops."""
        port_taken = self.settings.port and await _accepts("127.0.0.1", self.port)
        if port_taken or await self._answers(http):
            problem = "something else already answers at its address"
            stop.request(self._error(problem, "Stop that, or let abreast choose with {port}."))
        process = None
        try:
            if not stop.reason:
                self.blanks["scratch"] = tempfile.mkdtemp(prefix="abreast-")
                process = await self._start(self.blanks["scratch"])
        except (OSError, ValueError) as error:
            fix = "Check its `command` and `env`, and that the temporary folder has room."
            stop.request(self._error(_why_failed(error), fix))
        try:
            if process:
                self._watcher = asyncio.create_task(self._watch(process, observer, stop))
                await self._wait_until_ready(http, stop)
            yield
        finally:
            if process and self._watcher:
                await self._end(process, self._watcher)
            if scratch := self.blanks.get("scratch"):
                shutil.rmtree(scratch, ignore_errors=True)

    async def check_alive(self) -> None:
        """Give a death that has just happened the time to stop the run, before a round is kept."""
        if not (self._watcher and self.is_up):
            return
        url = httpx.URL(self.fill(self.settings.ready_url or f"http://127.0.0.1:{self.port}"))
        if not await _accepts(url.host, url.port or (443 if url.scheme == "https" else 80)):
            await asyncio.wait([self._watcher], timeout=_LAST_WORDS_S)

    async def _end(self, process: asyncio.subprocess.Process, watcher: asyncio.Task[None]) -> None:
        assert process.stdin
        self._leaving = True
        in_a_hurry = (task := asyncio.current_task()) and task.cancelling()
        try:
            if not in_a_hurry and not watcher.done():
                with contextlib.suppress(OSError, RuntimeError):  # the keeper has just gone
                    process.stdin.write(b"\n")
                await asyncio.wait([watcher], timeout=keeper.PATIENCE_S)
        finally:
            process.stdin.close()
            await asyncio.wait([watcher], timeout=keeper.PATIENCE_S)

    async def _start(self, scratch: str) -> asyncio.subprocess.Process:
        for name, text in self._files().items():
            Path(scratch, name).write_text(text, encoding="utf-8")
        command = [self.fill(word) for word in self.settings.command or ()]
        return await start_kept(command, cwd=self._folder, env=self._environment(), scratch=scratch)

    def _files(self) -> dict[str, str]:
        return {name: self.fill(text) for name, text in self.settings.files.items()}

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in self._variables.items()
            if not name.startswith((SECRET_PREFIX, PATH_PREFIX))
        }
        return inherited | {name: self.fill(text) for name, text in self.settings.env.items()}

    async def _watch(
        self, process: asyncio.subprocess.Process, observer: Observer, stop: Stop
    ) -> None:
        assert process.stdout
        logging = asyncio.create_task(pass_on(process.stdout, partial(self._hear, observer)))
        status = await process.wait()
        if status < 0:  # the keeper itself was killed, and could not tidy up
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(logging, _LAST_WORDS_S)
        if not self._leaving:
            last_words = " | ".join(self._last_lines) or "no output"
            error = self._error(
                f"it exited with status {status}: {last_words}",
                "All its output is in the run's logs/ folder.",
            )
            # One that never came up is a mistake in the recipe; one that dies later is not.
            stop.request(str(error) if self._ready else error)

    def _hear(self, observer: Observer, line: str) -> None:
        self._last_lines.append(line)
        self.router_log.add(line)
        observer.log(self.name, line)

    async def _wait_until_ready(self, http: httpx.AsyncClient, stop: Stop) -> None:
        timeout_s = self.settings.ready_timeout_s
        deadline = monotonic() + timeout_s
        while not stop.reason and not await self._answers(http):
            if monotonic() > deadline:
                fix = "See its output in the run's logs/ folder, or raise `ready_timeout_s`."
                stop.request(self._error(f"not ready after {timeout_s:g} s", fix))
            await asyncio.sleep(_POLL_S)
        self._ready = not stop.reason

    async def _answers(self, http: httpx.AsyncClient) -> bool:
        if self.settings.ready_url is None:
            return await _accepts("127.0.0.1", self.port)
        try:
            async with (
                asyncio.timeout(_ANSWER_TIMEOUT_S),
                http.stream("GET", self.fill(self.settings.ready_url)) as response,
            ):
                return response.is_success
        except (OSError, httpx.HTTPError, httpx.InvalidURL):
            return False

    def _error(self, problem: str, fix: str) -> InputError:
        return InputError(problem, place=f"service `{self.name}`", fix=fix)


async def _accepts(host: str, port: int) -> bool:
    try:
        async with asyncio.timeout(_ANSWER_TIMEOUT_S):
            _, writer = await asyncio.open_connection(host, port)
    except OSError:
        return False
    writer.close()
    return True


def _one_line(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())


def _why_failed(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        return f"it exited with status {error.returncode}: {_one_line(error.stdout) or 'no output'}"
    return f"it cannot be run ({getattr(error, 'strerror', None) or error})"


def free_port() -> int:
    """Return a loopback port that nothing listens on just now."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _names_version(printed: str, pin: str) -> bool:
    """Match whole versions only: 1.2 is neither 11.2 nor 1.2.3."""
    return re.search(rf"(?<![\d.]){re.escape(pin)}(?!\.?\d)", printed) is not None
