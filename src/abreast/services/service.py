"""Start a service, wait until it is ready, pass on its output, and stop it."""

import asyncio
import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import monotonic

import httpx
import tomlkit

from abreast.control import Observer, Stop
from abreast.errors import InputError, first_few
from abreast.recipe.model import Service
from abreast.recipe.placeholders import VARIABLE, fill, map_strings
from abreast.recipe.places import Keys, SettingError
from abreast.services.environment import HOW_TO_PASS, INHERITED, inherit, variables_named_in
from abreast.services.gateway import GatewayService
from abreast.services.listeners import free_port, listeners_beyond_loopback
from abreast.services.pages import FETCH_ERRORS, open_page
from abreast.services.programs import LAST_WORDS_S, end_kept, follow, output_of, start_kept

_POLL_S = 0.05
_ANSWER_TIMEOUT_S = 2.0
_VERSION_TIMEOUT_S = 120


class ManagedService:
    """One start of a service. `blanks` holds its `{port}` and `{scratch}` and others' ports.

    Of `variables` it gets those in `INHERITED`, those that it names, and those that are `passed`.
    """

    def __init__(
        self,
        name: str,
        settings: Service,
        folder: Path,
        variables: Mapping[str, str],
        ports: Mapping[str, str],
        passed: Iterable[str] = (),
    ) -> None:
        self.name, self.settings = name, settings
        self.port = settings.port or free_port()
        own = {"port": str(self.port), f"{settings.name}.port": str(self.port)}
        self.blanks = {**ports, **own, "python": sys.executable}
        self.blanks |= settings.blanks if isinstance(settings, GatewayService) else {}
        self.pid: int | None = None  # of its supervisor, from which all its processes descend
        self.listeners: list[Callable[[str], None]] = []  # each is given every line of output
        self._folder, self._variables, self._ports = folder, variables, dict(ports)
        self._inherited = inherit(variables, [*INHERITED, *variables_named_in(settings), *passed])
        self._last_lines: deque[str] = deque(maxlen=3)
        self._ready = self._leaving = False
        self._stop = Stop()  # the one that it was started with
        self._watcher: asyncio.Task[None] | None = None

    @property
    def is_up(self) -> bool:
        """Whether it became ready and has not been seen to end."""
        return self._ready and self._watcher is not None and not self._watcher.done()

    def fill(self, text: str) -> str:
        """Fill the blanks in one of this service's settings."""
        return fill(text, self._variables, self.blanks, ())

    def evidence(self) -> dict[str, str]:
        """Return a gateway's files, with variables left blank as they are in the stored recipe."""

        def unfilled(text: str) -> dict[str, str]:
            return {name: f"${{{name}}}" for name in VARIABLE.findall(text)}

        found, settings = self._documents(unfilled), self.settings
        if settings.gateway:
            public = {name: value for name, value in self.blanks.items() if name != "upstream_key"}
            own = {name: value for name, value in settings.env.items() if name != "PATH"}
            start = {"command": [*settings.gateway.prepare, settings.command], "env": own}
            for name, text in (settings.files | {"start.toml": tomlkit.dumps(start)}).items():
                found[name] = fill(text, unfilled(text), public, ())
        return found

    def _documents(self, variables_for: Callable[[str], Mapping[str, str]]) -> dict[str, str]:
        def filled(text: str, _: Keys) -> str:
            return fill(text, variables_for(text), self._ports, ())

        documents = self.settings.documents if isinstance(self.settings, GatewayService) else {}
        return {name: tomlkit.dumps(map_strings(each, filled)) for name, each in documents.items()}

    def version(self, keys: Keys) -> str | None:
        """Return what `version_command` prints, and refuse it if the recipe pins another."""
        settings = self.settings
        if settings.version_command is None:
            return None
        printed = self._ask(settings.version_command, (*keys, "version_command"))
        if settings.version and not _names_version(printed, settings.version):
            # Whole words only: half a key would get past the redaction.
            said = textwrap.shorten(printed, 300, break_on_hyphens=False, break_long_words=False)
            problem = f"the pin is {settings.version}, but the service says: {said}"
            raise SettingError((*keys, "version"), problem, "Install that version, or change it.")
        return printed

    @contextlib.asynccontextmanager
    async def running(self, observer: Observer, stop: Stop) -> AsyncIterator[None]:
        """Keep the service up inside the block. If it fails to start or dies, the run stops."""
        self._stop = stop
        port_taken = self.settings.port and await _accepts("127.0.0.1", self.port)
        if port_taken or await self._answers():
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
                await self._wait_until_ready(stop)
                self._check_listeners()
            yield
        finally:
            if process and self._watcher:
                self._leaving = True
                await end_kept(process, self._watcher)
            if scratch := self.blanks.get("scratch"):
                shutil.rmtree(scratch, ignore_errors=True)

    async def check_alive(self) -> None:
        """Give a death that has just happened the time to stop the run, before a round is kept."""
        if not (self._watcher and self.is_up):
            return
        self._check_listeners()  # a port may be opened late
        url = httpx.URL(self.fill(self.settings.ready_url or f"http://127.0.0.1:{self.port}"))
        if not await _accepts(url.host, url.port or (443 if url.scheme == "https" else 80)):
            await asyncio.wait([self._watcher], timeout=LAST_WORDS_S)

    def _ask(self, command: Sequence[str], keys: Keys) -> str:
        """Return what a short command prints, as one line."""
        try:
            with tempfile.TemporaryDirectory(prefix="abreast-") as self.blanks["scratch"]:
                status, output = output_of(
                    [self.fill(word) for word in command],
                    cwd=self._folder,
                    env=self._environment(),
                    scratch=self.blanks["scratch"],
                    timeout_s=_VERSION_TIMEOUT_S,
                )
        except subprocess.TimeoutExpired:
            problem = f"it did not end within {_VERSION_TIMEOUT_S:g} s"
        except (OSError, ValueError) as error:
            problem = _why_failed(error)
        else:
            printed = " ".join(output.decode(errors="replace").split())
            if not status:
                return printed
            problem = f"it exited with status {status}: {printed or 'no output'}"
        fix = f"Install the program, or correct the command. {HOW_TO_PASS}"
        raise SettingError(keys, problem, fix)

    async def _start(self, scratch: str) -> asyncio.subprocess.Process:
        for name, text in self._files().items():
            Path(scratch, name).write_text(text, encoding="utf-8")
        command, folder = [self.fill(word) for word in self.settings.command or ()], self._folder
        if gateway := self.settings.gateway:
            # Under one supervisor, which so adopts a daemon that a step leaves running.
            steps = [shlex.join(map(self.fill, step)) for step in gateway.prepare]
            command = ["/bin/sh", "-c", " && ".join([*steps, f"exec {shlex.join(command)}"])]
            folder = Path(scratch)
        process = await start_kept(command, cwd=folder, env=self._environment(), scratch=scratch)
        self.pid = process.pid
        return process

    def _check_listeners(self) -> None:
        """Stop a gateway that others can reach, unless the user has allowed that."""
        gateway, pid = self.settings.gateway, self.pid
        if pid and gateway and not gateway.exposed and (found := listeners_beyond_loopback(pid)):
            fix = "Bind it to 127.0.0.1 in its file, or set allow_exposed = true on the arm."
            self._stop.request(
                self._error(f"it listens beyond loopback, on {first_few(found)}", fix)
            )

    def _files(self) -> dict[str, str]:
        files = {name: self.fill(text) for name, text in self.settings.files.items()}
        return files | self._documents(lambda _: self._variables)

    def _environment(self) -> dict[str, str]:
        own = {name: self.fill(text) for name, text in self.settings.env.items()}
        return self._inherited | own

    async def _watch(
        self, process: asyncio.subprocess.Process, observer: Observer, stop: Stop
    ) -> None:
        status = await follow(process, partial(self._hear, observer))
        if not self._leaving:
            last_words = " | ".join(self._last_lines) or "no output"
            problem = f"it exited with status {status}: {last_words}"
            fix = "All its output is in the run's logs/ folder."
            # One that never came up is a mistake in the recipe; one that dies later is not.
            if self._ready:
                stop.request(str(self._error(problem, fix)))
            else:
                stop.request(self._error(problem, f"{fix} {HOW_TO_PASS}"))

    def _hear(self, observer: Observer, line: str) -> None:
        self._last_lines.append(line)
        for listener in self.listeners:
            listener(line)
        observer.log(self.name, line)

    async def _wait_until_ready(self, stop: Stop) -> None:
        timeout_s = self.settings.ready_timeout_s
        deadline = monotonic() + timeout_s
        while not stop.reason and not await self._answers():
            if monotonic() > deadline:
                fix = "See its output in the run's logs/ folder, or raise `ready_timeout_s`."
                stop.request(
                    self._error(f"not ready after {timeout_s:g} s", f"{fix} {HOW_TO_PASS}")
                )
            await asyncio.sleep(_POLL_S)
        self._ready = not stop.reason

    async def _answers(self) -> bool:
        if self.settings.ready_url is None:
            return await _accepts("127.0.0.1", self.port)
        try:
            async with open_page(self.fill(self.settings.ready_url), timeout_s=_ANSWER_TIMEOUT_S):
                return True
        except FETCH_ERRORS:
            return False

    def _error(self, problem: str, fix: str) -> InputError:
        gateway = self.settings.gateway
        place = f"gateway `{gateway.name}`" if gateway else f"service `{self.name}`"
        return InputError(problem, place=place, fix=fix)


async def _accepts(host: str, port: int) -> bool:
    try:
        async with asyncio.timeout(_ANSWER_TIMEOUT_S):
            _, writer = await asyncio.open_connection(host, port)
    except OSError:
        return False
    writer.close()
    return True


def _why_failed(error: Exception) -> str:
    return f"it cannot be run ({getattr(error, 'strerror', None) or error})"


def _names_version(printed: str, pin: str) -> bool:
    """Match whole versions only: 1.2 is neither 11.2 nor 1.2.3."""
    return re.search(rf"(?<![\d.]){re.escape(pin)}(?!\.?\d)", printed) is not None
