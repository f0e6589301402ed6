"""Drive the engine on an event loop, with live progress and Ctrl-C."""

import asyncio
import contextlib
import gc
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator

from abreast.engine.control import Stop

INTERRUPTED = "interrupted"
_PROGRESS_EVERY_S = 0.5


def drive(
    work: Callable[[], Awaitable[None]],
    stop: Stop,
    tick: Callable[[], None],
    say: Callable[[str], None],
) -> bool:
    """Run `work`, calling `tick` now and then, and return whether it was interrupted.

    The first SIGINT or SIGTERM requests a stop. The second raises KeyboardInterrupt at once.
    """
    signals = 0

    def on_signal(task: asyncio.Task[None]) -> None:
        nonlocal signals
        signals += 1
        if signals > 1:
            task.cancel()
            return
        stop.request(INTERRUPTED)
        say("Interrupted: finishing the requests in flight. Press Ctrl-C again to exit at once.")

    async def keep_ticking() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_EVERY_S)
            tick()

    async def main() -> None:
        ticking = asyncio.create_task(keep_ticking())
        working = asyncio.ensure_future(work())
        try:
            with _handling_signals(lambda: on_signal(working)):
                await working
        finally:
            ticking.cancel()

    gc.collect()
    gc.freeze()  # a full collection over all that is loaded would stall every stream's clock
    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            runner.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        gc.unfreeze()
    return signals > 0


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


@contextlib.contextmanager
def _handling_signals(handler: Callable[[], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    loop, before = asyncio.get_running_loop(), {n: signal.getsignal(n) for n in numbers}
    for number in numbers:
        loop.add_signal_handler(number, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, previous)
