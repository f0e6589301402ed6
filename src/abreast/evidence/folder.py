"""Own a run folder while it is written: create it or reopen it, and append to it."""

import fcntl
import os
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

import msgspec

from abreast.errors import InputError
from abreast.evidence import layout
from abreast.evidence.exact_json import compact_json, pretty_json
from abreast.evidence.journal import Resumed, RoundFinished
from abreast.evidence.receipt import Receipt, this_build
from abreast.evidence.stored import StoredRun
from abreast.files.compression import locate


class RunFolder:
    """A locked run folder. Appends go straight to the kernel, so `kill -9` loses none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[str, BinaryIO] = {}
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            problem = f"cannot be used as a run folder ({error.strerror})"
            raise InputError(problem, place=str(path), fix="Choose another with --out.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            fix = "Wait for it, or choose another folder with --out."
            raise InputError("another abreast is writing here", place=str(path), fix=fix) from None
        except OSError:
            pass  # some network file systems have no locks

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for file in self._files.values():
            file.close()
        os.close(self._lock)

    @property
    def has_run(self) -> bool:
        """Whether a run has begun here."""
        return (self.path / layout.RECEIPT).exists()

    def check_empty(self, recipe_text: str) -> None:
        """Refuse a folder that holds anything but what a start of this very recipe left before."""
        recipe = recipe_text.encode()
        partials = [layout.partial_of(self.path / name) for name in (layout.RECIPE, layout.RECEIPT)]
        for entry in self.path.iterdir():
            ours = entry.name == layout.RECIPE and entry.is_file() and entry.read_bytes() == recipe
            if not ours and entry not in partials:
                raise InputError(
                    "this folder is not empty, and nothing is ever overwritten",
                    place=str(self.path),
                    fix="Choose another with --out, or finish an interrupted run with --resume.",
                )

    def begin(self, recipe_text: str, receipt: Receipt) -> None:
        """Start a run in an empty folder."""
        self.check_empty(recipe_text)
        layout.write_atomically(self.path / layout.RECIPE, recipe_text.encode())
        layout.write_atomically(self.path / layout.RECEIPT, pretty_json(receipt))
        self._open_logs()

    def resume(
        self, stored: StoredRun, salt: str, command: list[str], kept: list[RoundFinished]
    ) -> None:
        """Set the records after those of the `kept` rounds aside, and note a new salt.

        A crash between any two steps leaves a folder from which the same steps give the same end.
        """
        try:
            for name in layout.RESULTS:
                while stale := locate(self.path, name):
                    stale.unlink()
            for partial in self.path.rglob(f".*{layout.PARTIAL_SUFFIX}"):
                partial.unlink()
            self._open_logs()
            last = kept[-1] if kept else None
            self.set_aside(stored.history.attempt, last)
            os.truncate(self.path / layout.JOURNAL, stored.journal.whole_bytes)
        except OSError as error:
            raise layout.cannot_write(self.path, error) from None
        event = Resumed(
            **this_build(),
            at=datetime.now(UTC),
            command=command,
            salt=salt,
            records_bytes=last.records_bytes if last else 0,
        )
        self.append(layout.JOURNAL, event)
        self.sync(layout.JOURNAL)

    def set_aside(self, attempt: int, last: RoundFinished | None) -> None:
        """Move the records after the `last` round that counts into `discarded/`, and the calls."""
        name = f"attempt-{attempt}.jsonl"
        self._cut(layout.RECORDS, last.records_bytes if last else 0, f"{layout.DISCARDED}/{name}")
        if (self.path / layout.CALLS).exists():  # nothing reads these again
            self._cut(layout.CALLS, last.calls_bytes if last else 0, f"{layout.LOGS}/calls.{name}")

    def _cut(self, name: str, kept_bytes: int, aside: str) -> None:
        try:
            with (self.path / name).open("rb") as file:
                file.seek(kept_bytes)
                broken_round = file.read()
            if broken_round:
                layout.write_atomically(self.path / aside, broken_round)
                os.truncate(self.path / name, kept_bytes)
        except OSError as error:
            raise layout.cannot_write(self.path, error) from None

    def append(self, name: str, value: msgspec.Struct) -> None:
        """Add one line of JSON to a file."""
        self.append_bytes(name, compact_json(value) + b"\n")

    def append_bytes(self, name: str, data: bytes) -> None:
        """Add to a file, which is created on first use."""
        try:
            if name not in self._files:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                self._files[name] = (self.path / name).open("ab", buffering=0)
            while data:
                data = data[self._files[name].write(data) :]
        except OSError as error:
            raise layout.cannot_write(self.path / name, error) from None

    def sync(self, name: str) -> int:
        """Force a file to disk, and return its size."""
        try:
            os.fsync(self._files[name].fileno())
            return os.fstat(self._files[name].fileno()).st_size
        except OSError as error:
            raise layout.cannot_write(self.path / name, error) from None

    def _open_logs(self) -> None:
        for name in (layout.RECORDS, layout.JOURNAL, layout.OWN_LOG):
            self.append_bytes(name, b"")
