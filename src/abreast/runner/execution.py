"""Drive the engine on an event loop, with live progress and Ctrl-C."""

import asyncio
import contextlib
import gc
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator

from abreast.control import Stop
from abreast.errors import InputError
from abreast.host import new_loop

INTERRUPTED = "interrupted"
_DRAINING = "Interrupted: finishing the requests in flight. Press Ctrl-C again to exit at once."
_PROGRESS_EVERY_S = 0.5


def refuse_running_loop(function: str) -> None:
    """A measurement needs an event loop to itself, or others' work would end up in its figures."""
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        fix = f"Call it in a thread: await asyncio.to_thread(abreast.{function}, ...)."
        raise InputError("this cannot start inside an event loop, such as a notebook's", fix=fix)


def drive(
    work: Callable[[], Awaitable[None]],
    stop: Stop,
    tick: Callable[[], None],
    say: Callable[[str], None],
) -> bool:
    """Run `work`, calling `tick` now and then, and return whether it was interrupted.

    The first SIGINT, SIGTERM or SIGHUP requests a stop. The next raises KeyboardInterrupt at once.
    """
    signals = 0

    def on_signal(number: int, task: asyncio.Task[None]) -> None:
        nonlocal signals
        signals += 1
        if signals == 1:
            stop.request(INTERRUPTED)
            say(_DRAINING)
        elif number != signal.SIGHUP:  # a closing terminal and its shell each send one
            task.cancel()

    async def keep_ticking() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_EVERY_S)
            tick()

    async def main() -> None:
        ticking = asyncio.create_task(keep_ticking())
        working = asyncio.ensure_future(work())
        try:
            with _handling_signals(lambda number: on_signal(number, working)):
                await working
        finally:
            ticking.cancel()

    gc.collect()
    gc.freeze()  # a full collection over all that is loaded would stall every stream's clock
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        gc.unfreeze()
    return signals > 0


@contextlib.contextmanager
def _handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = []
    if threading.current_thread() is threading.main_thread():
        under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        numbers = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
    loop, before = asyncio.get_running_loop(), {n: signal.getsignal(n) for n in numbers}

    def handle(number: int) -> None:
        if number == signal.SIGHUP:  # the shell's will follow, and must not cost the summary
            before[signal.SIGHUP] = signal.SIG_IGN
        handler(number)

    for number in numbers:
        loop.add_signal_handler(number, handle, number)
    try:
        yield
    finally:
        for number, previous in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL if previous is None else previous)
