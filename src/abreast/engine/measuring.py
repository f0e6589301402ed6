"""The measured phase of an arm's round, whatever it sends."""

from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from abreast.engine.control import RoundKey
from abreast.engine.monitor import Monitor
from abreast.engine.sender import Sender
from abreast.recipe.model import Load
from abreast.records import ArmRound


async def measure(
    sender: Sender, key: RoundKey, load: Load, work: Callable[[float], Coroutine[Any, Any, None]]
) -> ArmRound:
    """Open the connections, and watch our own load while `work` runs from the moment it is told."""
    async with sender.phase(key, "measure") as terms:
        await sender.supervise(sender.client.open_connections(key.concurrency), load.grace_s)
        sender.gate.throttled_s = 0.0
        origin, monitor = monotonic(), Monitor()
        try:
            await sender.supervise(work(origin), load.grace_s, load.round_s)
        finally:
            lag_p90_ms, lag_max_ms, cpu_share = monitor.finish()
            sender.client.close()
    return ArmRound(
        arm=sender.route.arm.name,
        throttled_s=round(sender.gate.throttled_s, 3),
        loop_lag_p90_ms=lag_p90_ms,
        loop_lag_max_ms=lag_max_ms,
        cpu_share=cpu_share,
        metered=terms.metered,
        metered_model=terms.metered_model,
    )
