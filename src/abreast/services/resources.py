"""What a service's processes use of the machine while requests are measured."""

import asyncio
import contextlib
from collections.abc import Iterator

import psutil

from abreast.records import Resources

SAMPLE_S = 0.1


class Gauge:
    """Reads all that a supervisor has started, and not the supervisor itself."""

    def __init__(self, supervisor_pid: int) -> None:
        self._pid = supervisor_pid
        self.reading: Resources | None = None  # of the last block; None if the service ended in it

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Take a reading of the block."""
        self.reading, loop = None, asyncio.get_running_loop()
        # Finding the processes and their shared pages takes milliseconds, so it is done untimed.
        processes, cpu_before_s = self._survey()
        peak, shared = 0, _counted_twice(processes)
        timer: asyncio.Handle

        def sample() -> None:
            nonlocal peak, timer
            peak, timer = max(peak, _resident_bytes(processes)), loop.call_later(SAMPLE_S, sample)

        timer = loop.call_soon(sample)
        try:
            yield
        finally:
            timer.cancel()
        remaining, cpu_s = self._survey()
        # The time falls where a process has ended and nobody took over its count.
        if processes and remaining and cpu_s >= cpu_before_s:
            at_end = _resident_bytes(remaining) - _counted_twice(remaining)
            peak = max(peak - shared, at_end)
            self.reading = Resources(cpu_s=round(cpu_s - cpu_before_s, 3), peak_memory_bytes=peak)

    def _survey(self) -> tuple[list[psutil.Process], float]:
        """Return the processes, and the CPU seconds of them and of those that have ended."""
        try:
            supervisor = psutil.Process(self._pid)
            processes, times = supervisor.children(recursive=True), supervisor.cpu_times()
            cpu_s = times.children_user + times.children_system
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    cpu_s += sum(process.cpu_times()[:4])
        except psutil.Error:
            return [], 0.0
        return processes, round(cpu_s, 3)


def _resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _counted_twice(processes: list[psutil.Process]) -> int:
    """Return what their resident sizes hold beyond their proportional ones, which Linux gives."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_full_info()
            total += memory.rss - getattr(memory, "pss", memory.rss)
    return total
