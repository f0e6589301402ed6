"""Play one arm's share of a round: warm the lanes up, then keep them busy."""

import asyncio
import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

import msgspec

from abreast.engine.control import RoundKey
from abreast.engine.material import Material
from abreast.engine.measuring import measure
from abreast.engine.outcome import Planned
from abreast.engine.sender import Prompt, Sender, Sent
from abreast.records import ArmRound, Phase
from abreast.workload.player import Opening, Player, opening_of
from abreast.workload.prompts import Prompts
from abreast.workload.schedule import Draw
from abreast.workload.session import Session

# Without it, a lane facing a dead server would write failures as fast as the disk takes them.
REST_AFTER_FAILED_SESSION_S = 0.25


@dataclass
class _Play:
    """A session on a lane."""

    name: str
    lane: int
    session: Session
    prompts: Prompts
    opening: Opening
    succeeded: bool = False

    def prompt(self, index: int, *, tools: bool) -> Prompt:
        messages, tail_bytes = self.prompts.build_with_tail(index, tools=tools)
        return Prompt(messages, self.prompts.mark_sent(index), tail_bytes=tail_bytes)


class Lanes:
    """The lanes of one arm in one round."""

    def __init__(self, material: Material, key: RoundKey, sender: Sender) -> None:
        self._material, self._key, self._sender = material, key, sender
        self._corpus, self._schedule = material.dealing[key.model]
        self._workload, self._load = material.recipe.workload, material.recipe.load
        self._origin, self._deadline = monotonic(), math.inf
        self._wakers: dict[Player, asyncio.Event] = {}
        self._requests_open = self._abandoned = 0
        self._idle_timer: asyncio.TimerHandle | None = None

    async def play(self) -> ArmRound:
        """Play the round, or as much of it as comes before the run stops."""
        sender, key, grace_s = self._sender, self._key, self._load.grace_s
        lanes = [self._plays(lane) for lane in range(key.concurrency)]
        firsts = [next(plays) for plays in lanes]
        if any(play.opening.warmup for play in firsts):
            async with sender.phase(key, "warmup"):
                await sender.supervise(self._warm_up(firsts), grace_s)

        lanes = [itertools.chain([a], rest) for a, rest in zip(firsts, lanes, strict=True)]
        try:
            report = await measure(sender, key, self._load, functools.partial(self._measure, lanes))
        finally:
            self._cancel_idle_timer()
        return msgspec.structs.replace(report, abandoned_turns=self._abandoned)

    def _plays(self, lane: int) -> Iterator[_Play]:
        key = self._key
        for draw in self._schedule.draws(key.concurrency, key.round, lane):
            yield self._play_of(draw, lane)

    def _play_of(self, draw: Draw, lane: int) -> _Play:
        material = self._material
        session = self._corpus.session(draw.trace)
        name = f"{session.trace_id}#{draw.number}"
        # Messages joins a role's turns by itself, as blocks that its cache can tell apart.
        joins_roles = self._sender.route.arm.api == "messages" and not self._workload.tools
        prompts = Prompts(
            session,
            material.vocabulary,
            seed=material.recipe.seed,
            salt=material.salt(self._key, self._sender.route.arm.name, name),
            merge_roles=self._workload.merge_roles and not joins_roles,
        )
        warmup_requests = self._load.warmup_requests if draw.number == lane else 0
        opening = opening_of(session, draw.start_ratio, warmup_requests)
        return _Play(name, lane, session, prompts, opening)

    def _launch(self, play: _Play, index: int, phase: Phase, due: float) -> asyncio.Task[Sent]:
        turn = play.session.turns[index]
        planned = Planned(
            key=self._key,
            phase=phase,
            session=play.name,
            stream=turn.stream,
            turn=turn.number,
            lane=play.lane,
            origin=self._origin,
            due=due,
            input_tokens=turn.input_tokens,
            output_tokens=turn.output_tokens if phase == "measure" else 1,
            session_requests=len(play.session.turns),
        )
        prompt = functools.partial(play.prompt, index, tools=self._workload.tools)
        return self._sender.launch(planned, prompt)

    async def _warm_up(self, firsts: list[_Play]) -> None:
        async def prime(play: _Play) -> None:
            for index in play.opening.warmup:
                await asyncio.wait([self._launch(play, index, "warmup", monotonic())])

        await asyncio.gather(*map(prime, firsts))

    async def _measure(self, lanes: list[Iterator[_Play]], origin: float) -> None:
        self._origin, self._deadline = origin, origin + (self._load.round_s or math.inf)
        async with asyncio.TaskGroup() as group:
            for lane, plays in enumerate(lanes):
                group.create_task(self._run_lane(lane, plays))

    async def _run_lane(self, lane: int, plays: Iterator[_Play]) -> None:
        key = self._key
        await asyncio.sleep(self._schedule.stagger_s(key.concurrency, key.round, lane))
        for play in plays:
            await self._run_session(play)
            if not play.succeeded:
                await asyncio.sleep(REST_AFTER_FAILED_SESSION_S)

    async def _run_session(self, play: _Play) -> None:
        player = Player(play.session, play.opening.past, monotonic(), self._workload.idle_cap_s)
        waker = self._wakers[player] = asyncio.Event()
        try:
            while not player.finished:
                now = monotonic()
                while now < self._deadline and (taken := player.take_due(now)):
                    self._cancel_idle_timer()
                    self._requests_open += 1
                    task = self._launch(play, taken[0], "measure", taken[1])
                    task.add_done_callback(functools.partial(self._ended, play, player, taken[0]))
                due = player.next_due() if now < self._deadline else None
                waker.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if due is None else max(due - now, 0.001)):
                        await waker.wait()
        finally:
            del self._wakers[player]
            self._abandoned += player.abandoned

    def _ended(self, play: _Play, player: Player, index: int, task: asyncio.Task[Sent]) -> None:
        self._requests_open -= 1
        if task.cancelled() or task.exception() or player not in self._wakers:
            return
        record, ended = task.result()
        play.succeeded |= record.ok
        player.ended(index, ended, ends_stream="context_overflow" in record.notes)
        self._wakers[player].set()
        if not self._requests_open and (cap_s := self._workload.run_idle_cap_s) is not None:
            self._idle_timer = asyncio.get_running_loop().call_later(cap_s, self._skip_idle_time)

    def _skip_idle_time(self) -> None:
        dues = [due for player in self._wakers if (due := player.next_due()) is not None]
        seconds = max(0.0, min(dues, default=0.0) - monotonic())
        for player, waker in self._wakers.items():
            player.skip(seconds)
            waker.set()

    def _cancel_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
