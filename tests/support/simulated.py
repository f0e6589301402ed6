"""The simulator, on a thread of the test's own process."""

import asyncio
from contextlib import contextmanager
from threading import Thread

from abreast.simulator.server import listening


@contextmanager
def running_simulator(**settings):
    """Yield its base URL."""
    loop, simulator = asyncio.new_event_loop(), listening(**settings)
    thread = Thread(target=loop.run_forever)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(simulator.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(simulator.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
