import asyncio
import time

from abreast.engine.monitor import Monitor


def test_one_long_stall_counts_for_all_the_time_that_it_took():
    async def stall_once():
        monitor = Monitor()
        await asyncio.sleep(0.3)
        time.sleep(0.3)
        await asyncio.sleep(0.001)
        return monitor.finish()

    p90_ms, worst_ms, cpu_share = asyncio.run(stall_once())
    assert worst_ms >= 279
    assert p90_ms >= 100
    assert 0 <= cpu_share < 0.5
