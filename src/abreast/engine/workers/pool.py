"""A run's workers: start them, check them, replace the lost ones, and end them."""

import asyncio
import dataclasses
import secrets
from collections import Counter
from importlib.metadata import version
from typing import Self
from urllib.parse import urlsplit

import msgspec

from abreast import host
from abreast.engine.context import RunContext
from abreast.engine.sender import Sender
from abreast.engine.workers.channel import Channel, GoneError, Link
from abreast.engine.workers.cluster import ActorLink, Cluster
from abreast.engine.workers.handle import WorkerHandle
from abreast.engine.workers.process import ProcessLink
from abreast.engine.workers.protocol import Hello
from abreast.engine.workers.round import WorkerRound
from abreast.errors import AbreastError, InputError
from abreast.recipe.routes import is_loopback
from abreast.recipe.workers import worker_count
from abreast.records import ArmRound, RoundKey

TRIES_OF_A_ROUND = 3
START_S = 60.0


class WorkerPool:
    """Lane L is on worker L mod N, and workers are replaced only between rounds."""

    def __init__(self, context: RunContext, ray_address: str | None) -> None:
        self.loss: str | None = None  # what has spoiled the round that is being played
        self._material, self._observer, self._stop = (
            context.material,
            context.observer,
            context.stop,
        )
        self._size = worker_count(context.material.recipe)
        self._cluster = Cluster(ray_address) if ray_address else None
        self._members: dict[int, WorkerHandle] = {}
        self._nodes: dict[str, int] = {}
        self._losses: Counter[RoundKey] = Counter()

    async def __aenter__(self) -> Self:
        if self._cluster:
            self._observer.activity("joining the Ray cluster")
            try:
                await asyncio.to_thread(self._cluster.connect)
            except AbreastError as error:
                self._stop.request(error)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.gather(*(member.dismiss() for member in self._members.values()))
        finally:
            if self._cluster:
                await asyncio.to_thread(self._cluster.disconnect)

    async def fill(self) -> None:
        """Start the workers that are missing or lost. If one cannot be had, the run stops."""
        for number in [number for number, member in self._members.items() if member.lost]:
            await self._members.pop(number).dismiss()
        missing = [number for number in range(self._size) if number not in self._members]
        if missing and not self._stop.reason:
            self._observer.activity(f"starting {len(missing)} worker(s)")
            await asyncio.gather(*map(self._hire, missing))
            if not self._stop.reason:
                where = "on a Ray cluster" if self._cluster else "on one machine"
                self._observer.remark(
                    f"Sent by {self._size} worker(s) {where}. The journal lists their machines."
                )

    def check_reach(self, sender: Sender) -> None:
        """Stop the run if a worker would take this machine's loopback address for its own."""
        elsewhere = [m.number for m in self._members.values() if m.hello.host != host.identity()]
        if elsewhere and is_loopback(urlsplit(sender.target.url).hostname or ""):
            problem = f"its URL is a loopback one, and worker {min(elsewhere)} is on another host"
            fix = "Give an address that every node can reach; a service has to listen there too."
            self._stop.request(InputError(problem, place=f"arm `{sender.route.arm.name}`", fix=fix))

    async def play(self, key: RoundKey, sender: Sender) -> ArmRound:
        """Play an arm's share of a round. The report is void if `loss` is set afterwards."""
        self.check_reach(sender)
        members = [self._members[number] for number in range(min(self._size, key.concurrency))]
        team = WorkerRound(members, self._material, key, sender, self._observer)
        report = await team.play(self._stop)
        if team.lost:
            self.loss = f"worker {team.lost.number} was lost ({team.lost.fate})"
        return report

    def void(self, key: RoundKey) -> None:
        """Set a spoiled round aside, to be played again; or stop, if that keeps happening."""
        loss, self.loss = self.loss or "", None
        self._losses[key] += 1
        if self._losses[key] == TRIES_OF_A_ROUND:
            self._stop.request(f"{loss}, and that round has now failed {TRIES_OF_A_ROUND} times")
            return
        # The servers have seen some of the round's prompts, and would answer them from a cache.
        self._material = dataclasses.replace(self._material, run_salt=secrets.token_hex(16))
        self._observer.round_voided(key, loss, self._material.run_salt)

    async def _hire(self, number: int) -> None:
        link: Link | None = None
        try:
            async with asyncio.timeout(START_S):
                link = await (self._cluster or ProcessLink).start()
                channel = Channel(link)
                hello = self._checked(number, await channel.read_frame())
        except (TimeoutError, GoneError, OSError, InputError) as error:
            self._stop.request(self._explained(number, error))
            if link:
                await link.close()
            return
        self._members[number] = WorkerHandle(number, link, channel, hello)
        node = None
        if isinstance(link, ActorLink):
            node = self._nodes.setdefault(link.node, len(self._nodes))
        self._observer.worker_joined(number, node, hello.machine)

    def _checked(self, number: int, first_words: bytes) -> Hello:
        """Refuse another build, which might send other requests or time them otherwise."""
        said, ours = msgspec.json.decode(first_words), version("abreast")
        if (theirs := said.get("abreast")) != ours:
            problem = f"it runs abreast {theirs}, and this is {ours}"
        elif self._cluster and said.get("source_sha256") != host.source_digest():
            problem = f"it runs another build of abreast {ours}"
        else:
            return msgspec.convert(said, Hello)
        fix = "Install the same abreast on every node."
        raise InputError(problem, place=f"worker {number}", fix=fix)

    def _explained(self, number: int, error: Exception) -> InputError:
        if isinstance(error, InputError):
            return error
        problem = f"it cannot start ({str(error) or 'it ended at once'})"
        if isinstance(error, TimeoutError):
            problem = f"it did not start within {START_S:g} s"
        fix = "Lower `workers`, or free a CPU and some memory for each."
        return InputError(problem, place=f"worker {number}", fix=fix)
