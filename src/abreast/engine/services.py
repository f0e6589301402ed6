"""Start a service, wait until it is ready, pass on its output, and stop it."""

import asyncio
import contextlib
import re
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from time import monotonic

import httpx

from abreast.engine.control import Observer, Stop
from abreast.errors import InputError
from abreast.recipe.model import Service
from abreast.recipe.placeholders import fill
from abreast.recipe.places import Keys, SettingError
from abreast.recipe.portable import PATH_PREFIX, SECRET_PREFIX

_KEEPER = Path(__file__).with_name("keeper.py")
_POLL_S = 0.05
_LONGEST_LOG_LINE = 1 << 20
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
        self.port = settings.port or _free_port()
        own = {"port": str(self.port), f"{settings.name}.port": str(self.port)}
        self.blanks = {**ports, **own, "python": sys.executable}
        self._folder, self._variables = folder, variables
        self._last_lines: deque[str] = deque(maxlen=3)
        self._ready = self._leaving = False

    def fill(self, text: str) -> str:
        """Fill the blanks in one of this service's settings."""
        return fill(text, self._variables, self.blanks, ())

    def version(self, keys: Keys) -> str | None:
        """Return what `version_command` prints, and refuse it if the recipe pins another."""
        settings = self.settings
        if settings.version_command is None:
            return None
        try:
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
        except (OSError, subprocess.SubprocessError) as error:
            problem = f"it failed ({getattr(error, 'strerror', None) or error})"
            fix = "Install the program, or correct the command."
            raise SettingError((*keys, "version_command"), problem, fix) from None
        printed = " ".join(answer.stdout.decode(errors="replace").split())
        if settings.version and not _names_version(printed, settings.version):
            problem = f"the pin is {settings.version}, but the service says: {printed[:200]}"
            raise SettingError((*keys, "version"), problem, "Install that version, or change it.")
        return printed

    @contextlib.asynccontextmanager
    async def running(
        self, http: httpx.AsyncClient, observer: Observer, stop: Stop
    ) -> AsyncIterator[None]:
        """Keep the service up inside the block. If it fails to start or dies, the run stops."""
        if await self._answers(http):
            problem = "something else already answers at its address"
            stop.request(self._error(problem, "Stop that, or let abreast choose with {port}."))
        if stop.reason:
            yield
            return
        keeper = await self._start()
        watcher = asyncio.create_task(self._watch(keeper, observer, stop))
        try:
            await self._wait_until_ready(http, stop)
            yield
        finally:
            self._leaving = True
            assert keeper.stdin
            keeper.stdin.close()
            if (task := asyncio.current_task()) and not task.cancelling():
                await watcher

    async def _start(self) -> asyncio.subprocess.Process:
        scratch = self.blanks["scratch"] = tempfile.mkdtemp(prefix="abreast-")
        for name, text in self.settings.files.items():
            Path(scratch, name).write_text(self.fill(text), encoding="utf-8")
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", _KEEPER, scratch),
            *map(self.fill, self.settings.command),
            cwd=self._folder,
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            limit=_LONGEST_LOG_LINE,
            start_new_session=True,  # Ctrl-C must reach only abreast, which drains first
        )

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in self._variables.items()
            if not name.startswith((SECRET_PREFIX, PATH_PREFIX))
        }
        return inherited | {name: self.fill(text) for name, text in self.settings.env.items()}

    async def _watch(
        self, keeper: asyncio.subprocess.Process, observer: Observer, stop: Stop
    ) -> None:
        assert keeper.stdout
        while not keeper.stdout.at_eof():
            try:
                line = (await keeper.stdout.readline()).decode(errors="replace").rstrip()
            except ValueError:
                line = "(over 1 MiB of one line was left out here)"
            if line:
                self._last_lines.append(line)
                observer.log(self.name, line)
        status = await keeper.wait()
        if not self._leaving:
            last_words = " | ".join(self._last_lines) or "no output"
            error = self._error(
                f"it exited with status {status}: {last_words}",
                "All its output is in the run's logs/ folder.",
            )
            # One that never came up is a mistake in the recipe; one that dies later is not.
            stop.request(str(error) if self._ready else error)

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
        try:
            if self.settings.ready_url:
                return (await http.get(self.fill(self.settings.ready_url), timeout=2)).is_success
            _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        except (OSError, httpx.HTTPError, httpx.InvalidURL):
            return False
        writer.close()
        return True

    def _error(self, problem: str, fix: str) -> InputError:
        return InputError(problem, place=f"service `{self.name}`", fix=fix)


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _names_version(printed: str, pin: str) -> bool:
    """Match whole versions only: 1.2 is neither 11.2 nor 1.2.3."""
    return re.search(rf"(?<![\d.]){re.escape(pin)}(?!\.?\d)", printed) is not None
