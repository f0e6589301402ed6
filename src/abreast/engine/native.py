"""The steps of an arm's round in the native engine, the same for one process and for many."""

from typing import Protocol

from msgspec.structs import replace

from abreast.engine.context import RunContext
from abreast.engine.lanes import Fetch, Lanes, OpenLanes
from abreast.engine.measuring import SharePlayer
from abreast.engine.rollouts import OpenRollouts, Rollouts
from abreast.engine.sender import Sender
from abreast.engine.terms import Terms
from abreast.records import ArmRound, RoundKey
from abreast.workload.protocol import Share
from abreast.workload.tasks.loading import TaskShare
from abreast.workload.traces.replay import TraceShare
from abreast.workload.traces.session import Session


class Players(Protocol):
    """All who play an arm's round. Each step is over for all of them before the next begins."""

    async def prepare(self) -> bool:
        """Get the lanes ready, and return whether there is a warm-up."""

    async def warm_up(self, terms: Terms) -> None:
        """Send the unmeasured requests."""

    async def connect(self) -> None:
        """Open a connection for each lane."""

    async def measure(self, terms: Terms) -> ArmRound:
        """Play the measured phase."""


async def conduct(players: Players, context: RunContext, key: RoundKey, sender: Sender) -> ArmRound:
    """Play the round, or as much of it as comes before the run stops."""
    if await players.prepare():
        context.observer.activity(f"{context.step(key, sender)}, priming")
        async with sender.phase(key, "warmup") as terms:
            await players.warm_up(terms)
        context.observer.activity(context.step(key, sender))
    async with sender.phase(key, "measure") as terms:
        await players.connect()
        sender.admission.throttled_s = 0.0
        report = await players.measure(terms)
    return replace(
        report,
        throttled_s=round(sender.admission.throttled_s, 3),
        metered=terms.metered,
        metered_model=terms.metered_model,
    )


def player_of(share: Share, sender: Sender, fetch: Fetch) -> SharePlayer:
    """Return what plays one process's share."""
    if isinstance(share, TraceShare):
        return (OpenLanes if share.load.rate else Lanes)(share, sender, fetch)
    assert isinstance(share, TaskShare)
    return (OpenRollouts if share.load.rate else Rollouts)(share, sender)


async def play_here(context: RunContext, key: RoundKey, sender: Sender) -> ArmRound:
    """Play all of an arm's round in this process."""

    async def fetch(trace: int) -> Session:
        return context.session(key, trace)

    return await conduct(player_of(context.share(key), sender, fetch), context, key, sender)
