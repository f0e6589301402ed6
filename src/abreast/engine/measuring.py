"""The measured phase of one process's share of a round, whatever it sends."""

from collections.abc import Coroutine
from typing import Any

from abreast.engine.monitor import Monitor
from abreast.engine.sender import Sender
from abreast.records import ArmRound
from abreast.workload.protocol import Share


async def connect(sender: Sender, share: Share) -> None:
    """Open a connection for each lane."""
    opening = sender.client.open_connections(len(share.lanes))
    await sender.supervise(opening, share.load.grace_s)


async def measure(sender: Sender, share: Share, work: Coroutine[Any, Any, None]) -> ArmRound:
    """Watch our own load while `work` runs, and close the connections afterwards."""
    load, monitor = share.load, Monitor()
    try:
        await sender.supervise(work, load.grace_s, load.round_s)
    finally:
        lag_p90_ms, lag_max_ms, cpu_share = monitor.finish()
        sender.client.close()
    return ArmRound(
        arm=sender.route.arm.name,
        loop_lag_p90_ms=lag_p90_ms,
        loop_lag_max_ms=lag_max_ms,
        cpu_share=cpu_share,
    )
