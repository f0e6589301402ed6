"""Keep a run's tap up, and file each call that it saw under the arm whose turn it was."""

import asyncio
import bisect
import contextlib
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from time import monotonic
from urllib.parse import urlsplit

import msgspec

from abreast.engine.context import RoundLostError, RunContext
from abreast.errors import InputError
from abreast.proxy import tap as program
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Tap
from abreast.recipe.placeholders import PORT_OF_SERVICE, fill
from abreast.recipe.proxies import proxy_for
from abreast.recipe.routes import Route, complete_url, is_loopback
from abreast.recipe.rules import check_url
from abreast.recipe.tap import TAP_PORT, base_of, check_upstream
from abreast.recipe.target import ca_file_of
from abreast.records import CallEnding, RoundKey, TapCall
from abreast.services.environment import INHERITED, inherit

PATIENCE_S = 60.0


def orders_for(
    source: RecipeFile, tap: Tap, variables: Mapping[str, str], ports: Mapping[str, str] | None
) -> program.Orders:
    """Fill the tap's blanks, or raise `SettingError`. Without `ports`, any will do."""
    ports = dict.fromkeys(_ports_named_by(tap), "1") if ports is None else ports
    check_url(url := fill(tap.url, variables, ports, ("tap", "url")), ("tap", "url"))
    check_upstream(source.recipe, url)
    url = complete_url(url)
    proxy = proxy_for(url, tap.proxy, ("tap", "proxy"), variables, ports)
    return program.Orders(0, url, ca_file_of(source, tap.ca_file, ("tap", "ca_file")), proxy)


def _ports_named_by(tap: Tap) -> set[str]:
    return {blank[0][1:-1] for blank in PORT_OF_SERVICE.finditer(f"{tap.url} {tap.proxy}")}


class RunningTap:
    """The tap of one try at a run. If it fails to start or dies, the run stops."""

    def __init__(self, context: RunContext, settings: Tap, on_call: Callable[[TapCall], None]):
        self._context, self._settings, self._on_call = context, settings, on_call
        self._turns: list[tuple[float, RoundKey, str, bool]] = []  # from when, and if it is played
        self._endings: set[CallEnding] = set()  # of the latest turn's calls for a reply
        self._answers: asyncio.Queue[None] = asyncio.Queue()
        self._process: asyncio.subprocess.Process | None = None
        self._leaving = False

    @contextlib.asynccontextmanager
    async def listening(self, key: RoundKey, ports: dict[str, str]) -> AsyncIterator[None]:
        """Take a port and add it to `ports`. Callers wait there until the tap has started."""
        self._ports, wanted = ports, self._settings.port or 0
        self.begin(key, self._context.source.recipe.arms[0].name, played=False)
        try:
            self._listener = socket.create_server(("127.0.0.1", wanted), backlog=socket.SOMAXCONN)
        except OSError:
            self._listener, fix = socket.socket(), "Stop what uses it, or choose another."
            self._context.stop.request(_error(f"its port {wanted} cannot be listened on", fix))
        ports[TAP_PORT] = str(wanted or self._listener.getsockname()[1])
        with self._listener:
            try:
                await self.start_if_it_can()
                yield
            finally:
                await self._end()

    async def start_if_it_can(self) -> None:
        """Start, unless the upstream is a service that has yet to."""
        context, ports = self._context, self._ports
        if self._process or context.stop.reason or _ports_named_by(self._settings) - {*ports}:
            return
        context.observer.activity("starting the tap")
        orders = orders_for(context.source, self._settings, context.variables, ports)
        if orders.proxy:
            named_by = orders.proxy.named_by
            context.observer.remark(f"An HTTP proxy, named by {named_by}, is behind the tap.")
        orders.listener = self._listener.fileno()
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", program.__name__),
            env=inherit(context.variables, INHERITED),
            stdin=subprocess.PIPE,  # which closes, and ends it, however abreast ends
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[orders.listener],
            limit=1 << 26,
            start_new_session=True,  # Ctrl-C must reach only abreast, which drains first
        )
        self._listener.close()  # so that a dead tap refuses its callers
        self._reading = asyncio.create_task(self._read(process))
        self._logging = asyncio.create_task(self._log(process))
        await self._ask(msgspec.json.encode(orders))

    def begin(self, key: RoundKey, arm: str, *, played: bool) -> None:
        """File the calls from now on under an arm: in its round, or as its probes."""
        self._turns.append((monotonic(), key, arm, played))
        self._endings.clear()

    @contextlib.asynccontextmanager
    async def turn_of(self, key: RoundKey, route: Route) -> AsyncIterator[None]:
        """Hold an arm's share of a round. No decoding is left over for the next arm's."""
        self.begin(key, route.arm.name, played=True)
        try:
            yield
        except RoundLostError:  # its calls are to be set aside with its records
            await self._ask()
            raise
        await self._ask()
        if self._endings == {"unreachable"}:  # the arm got 502s, which are not its fault
            words = f"the tap could not reach its upstream in round {key.round + 1}"
            self._context.stop.request(words)

    async def check_reached(self, route: Route, url: str) -> None:
        """See whether the probes of an arm at this URL have come through."""
        await self._ask()
        if self._endings or self._context.stop.reason:
            return
        problem = f"no call of arm `{route.arm.name}` came through the tap"
        # A fixed port is for a gateway that the user runs, so they can point it there.
        if (
            self._settings.port
            and is_loopback(urlsplit(url).hostname or "")
            and not route.arm.service
        ):
            address = base_of(self._settings.url, self._settings.port)
            fix = f"Give that gateway {address} as its upstream, and run again."
            self._context.stop.request(InputError(problem, fix=fix))
        else:
            self._context.observer.remark(f"Since {problem}, it has only the plain overhead.")

    async def _ask(self, line: bytes = b"") -> None:
        """Return once every call that has ended is recorded, or the run is stopped."""
        if not (self._process and self._process.stdin) or self._reading.done():
            return
        with contextlib.suppress(OSError, RuntimeError):  # it has just gone, as reading will find
            self._process.stdin.write(line + b"\n")
        try:
            await asyncio.wait_for(self._answers.get(), PATIENCE_S)
        except TimeoutError:
            self._context.stop.request(str(_error(f"it has not answered for {PATIENCE_S:g} s")))

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout
        async for line in process.stdout:
            if line == b"\n":
                self._answers.put_nowait(None)
            elif line.endswith(b"\n"):
                self._file(msgspec.json.decode(line, type=TapCall))
        if not self._leaving:
            self._context.stop.request(str(_error("it ended in the middle of the run")))
        self._answers.put_nowait(None)

    async def _log(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        async for line in process.stderr:
            self._context.observer.log("tap", line.decode(errors="replace").rstrip())

    def _file(self, call: TapCall) -> None:
        index = bisect.bisect(self._turns, call.first_byte_at, lo=1, key=lambda turn: turn[0]) - 1
        _, key, call.arm, played = self._turns[index]
        call.model, call.concurrency = key.model, key.concurrency
        call.round = key.round if played else None
        if call.api and index == len(self._turns) - 1:
            self._endings.add(call.ending)
        self._on_call(call)

    async def _end(self) -> None:
        if not ((process := self._process) and process.stdin):
            return
        self._leaving = True
        process.stdin.close()
        try:
            await asyncio.wait([self._reading, self._logging], timeout=PATIENCE_S)
        finally:
            if not self._logging.done():
                process.kill()
            await process.wait()


def _error(problem: str, fix: str = "What it printed is in the run's logs/ folder.") -> InputError:
    return InputError(problem, place="the tap", fix=fix)
