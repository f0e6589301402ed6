"""A worker as an actor on a Ray cluster that is already running."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from abreast.engine.workers.handle import ProcessLink
from abreast.errors import InputError

_REACH_S = 5.0
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
}
# Ray's own would keep trying a port that is not its own for minutes.
_RAY_DEFAULTS = {"RAY_gcs_server_port_wait_time_s": "1", "RAY_py_gcs_connect_timeout_s": "10"}
_JOIN_FIX = "Run abreast on a node of the cluster, and name the address that `ray start` printed."


class _Actor:
    """Runs a worker process on its node, so that Ray's threads stay out of the measuring one."""

    async def start(self) -> None:
        self._link = await ProcessLink.start()

    async def write(self, data: bytes) -> None:
        self._link.write(data)

    async def read(self) -> bytes:
        return await self._link.read()

    async def close(self) -> None:
        await self._link.close()


class ActorLink:
    """Ray ends an actor when its owner has gone, and the actor's process follows."""

    def __init__(self, ray: Any, actor: Any, node: str) -> None:
        self.node, self.closed = node, False
        self._ray, self._actor = ray, actor
        self._unsent = bytearray()
        self._writing: asyncio.Task[None] | None = None

    def write(self, data: bytes) -> None:
        """Send bytes. One call at a time keeps their order, and bundles what comes meanwhile."""
        self._unsent += data
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while self._unsent and not self.closed:
            data, self._unsent = bytes(self._unsent), bytearray()
            try:
                await self._actor.write.remote(data)
            except self._ray.exceptions.RayError:
                await self.close()  # a stream with a gap in it is of no use

    async def read(self) -> bytes:
        """Return the next bytes, or none once the actor or its node has gone."""
        with contextlib.suppress(self._ray.exceptions.RayError):
            return bytes(await self._actor.read.remote())
        return b""

    async def close(self) -> None:
        """End the process, and then the actor."""
        if not self.closed:
            self.closed = True
            with contextlib.suppress(self._ray.exceptions.RayError, TimeoutError):
                async with asyncio.timeout(1):
                    await self._actor.close.remote()
            await asyncio.to_thread(self._ray.kill, self._actor)


class Cluster:
    """A connection to the cluster at one address. No cluster is ever started or looked for."""

    def __init__(self, address: str) -> None:
        self._address, self._place = address, f"the Ray cluster at {address}"
        self._links: list[ActorLink] = []
        self._ray: Any = None
        self._joined = contextlib.ExitStack()

    def connect(self) -> None:
        """Join the cluster as a driver. It blocks."""
        os.environ.update(_RAY_DEFAULTS | os.environ | _RAY_SETTINGS)
        import ray

        if ray.is_initialized():
            fix = "Call ray.shutdown() first, or run abreast in a process of its own."
            raise InputError("this process uses Ray already", place=self._place, fix=fix)
        # Ray prints its notices, such as a node's death, where they would spoil `--json`.
        self._joined.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            parts = urlsplit(f"//{self._address}")
            socket.create_connection((parts.hostname, parts.port or 0), _REACH_S).close()
            ray.init(self._address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            problem = f"cannot be joined ({_last_line(error)})"
            raise InputError(problem, place=self._place, fix=_JOIN_FIX) from None
        self._ray = ray
        self._joined.callback(ray.shutdown)

    def disconnect(self) -> None:
        """Leave the cluster running. It blocks."""
        self._joined.close()

    async def start(self) -> ActorLink:
        """Start a worker, on a CPU of its own."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        ray = self._ray
        node = self._emptiest(await self._cpus())
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        actor = ray.remote(num_cpus=1, scheduling_strategy=there)(_Actor).remote()
        self._links.append(link := ActorLink(ray, actor, node))
        try:
            await actor.start.remote()
        except ray.exceptions.RayError as error:
            link.closed = True
            if node not in await self._cpus():  # it was dead already, and Ray has just noticed
                return await self.start()
            problem = f"a worker cannot start ({_last_line(error)})"
            fix = "Install this version of abreast[ray] where each node's Ray is installed."
            raise InputError(problem, place=self._place, fix=fix) from None
        return link

    async def _cpus(self) -> dict[str, float]:
        nodes = await asyncio.to_thread(self._ray.nodes)
        return {node["NodeID"]: node["Resources"].get("CPU", 0) for node in nodes if node["Alive"]}

    def _emptiest(self, cpus: dict[str, float]) -> str:
        """Choose a node. One that has lost a worker comes last: Ray is slow to call it dead."""
        working = Counter(link.node for link in self._links if not link.closed)
        lost = Counter(link.node for link in self._links if link.closed)
        free = [node for node in cpus if working[node] + 1 <= cpus[node]]
        if not free:
            problem = f"it has {sum(cpus.values()):g} CPU(s), and each worker takes one"
            raise InputError(problem, place=self._place, fix="Lower `workers`, or add a node.")
        return str(min(free, key=lambda node: (lost[node], working[node], node)))


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip() or type(error).__name__
