"""One line of live progress. It is drawn by hand, since a render thread would disturb the clock."""

import contextlib
import os
from time import monotonic
from typing import NamedTuple, TextIO

from abreast.analysis.numbers import duration
from abreast.report.document import printable

# A log gets a line this often, whereas a terminal's line is redrawn on every update.
_LOG_EVERY_S = 5.0
_USUAL_COLUMNS = 80


class Progress(NamedTuple):
    """Where a run stands."""

    activity: str
    requests: int
    failed: int
    share_done: float
    seconds_left: float | None


class ProgressLine:
    """Shows a run's progress and warnings on a stream, usually standard error."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._live = file, file.isatty() and os.environ.get("TERM") != "dumb"
        self._logged_at = -_LOG_EVERY_S

    def update(self, progress: Progress) -> None:
        """Show where the run stands."""
        left = "" if progress.seconds_left is None else f", {duration(progress.seconds_left)} left"
        failed = f" ({progress.failed:,} failed)" if progress.failed else ""
        line = printable(
            f"{progress.share_done:4.0%}{left}, {progress.requests:,} requests{failed} | "
            f"{progress.activity}"
        )
        if self._live:
            self._write(f"\r\x1b[K{line[: self._columns() - 1]}")
        elif monotonic() - self._logged_at >= _LOG_EVERY_S:
            self._logged_at = monotonic()
            self._write(f"{line}\n")

    def say(self, words: str) -> None:
        """Print a line that stays."""
        self.clear()
        self._write(f"{printable(words)}\n")

    def clear(self) -> None:
        """Take the live line away."""
        if self._live:
            self._write("\r\x1b[K")

    def _columns(self) -> int:
        """Ask our own stream, since standard output may well be a pipe."""
        with contextlib.suppress(OSError):
            return os.get_terminal_size(self._file.fileno()).columns or _USUAL_COLUMNS
        return _USUAL_COLUMNS

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal or full log must not cost the run
            print(text, end="", file=self._file, flush=True)
