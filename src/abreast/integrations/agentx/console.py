"""Follow what the harness prints: how far it is, and why it failed."""

import asyncio
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Self

REMINDER_S = 30.0

_ALL_ANSWERED = "All credits completed"
_GIVING_UP = "--failed-request-threshold exceeded"
_STEPS = {
    "AIPerf System is CONFIGURING": "building its prompts",
    "Phase warmup (warmup) started": "warming up",
    "Phase profiling (profiling) started": "measuring",
    _ALL_ANSWERED: "writing its results",
}
_MOST_CHARACTERS = 400


class Console:
    """Keeps the harness's output, and tells of its steps: its records come only at the end."""

    def __init__(self, path: Path, tell: Callable[[str], None]) -> None:
        self._file, self._tell = path.open("w", encoding="utf-8"), tell
        self._reminder: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._reminder:
            self._reminder.cancel()
        self._file.close()

    def hear(self, line: str) -> None:
        """Take a line of output."""
        self._file.write(f"{line}\n")
        if step := next((step for sign, step in _STEPS.items() if sign in line), None):
            self._announce(f"the harness is {step}", monotonic())

    def _announce(self, words: str, began: float) -> None:
        seconds = round(monotonic() - began)
        self._tell(f"{words}, {seconds:,} s so far" if seconds else words)
        if self._reminder:
            self._reminder.cancel()
        loop = asyncio.get_running_loop()
        self._reminder = loop.call_later(REMINDER_S, self._announce, words, began)


def played_out(console: Path) -> bool:
    """Tell whether the harness said that it has sent all that it meant to."""
    text = console.read_text("utf-8", errors="replace")
    return _ALL_ANSWERED in text and _GIVING_UP not in text


def last_words(console: Path) -> str:
    """Return what the harness said about its failure: its last panel, error or line."""
    text = console.read_text("utf-8", errors="replace")
    panels = re.findall(r"^╭.*\n((?:│.*\n)+)", text, re.MULTILINE)
    errors = re.findall(r"^\S+ (?:ERROR|CRITICAL) +(.*)", text, re.MULTILINE)
    words = (panels or errors or text.splitlines() or ["no output"])[-1].replace("│", " ")
    words = re.split("Details:|•", words.partition("Reason:")[2])[0] or words
    # Whole words only: half a key would get past the redaction.
    return textwrap.shorten(words, _MOST_CHARACTERS, break_on_hyphens=False, break_long_words=False)
