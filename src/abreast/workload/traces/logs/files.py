"""Find log files and read their records. What cannot be read is counted, and stops nothing."""

import contextlib
import functools
import io
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from abreast.errors import InputError
from abreast.files.text import stream_text, unreadable
from abreast.workload.traces.formats.weka import split_documents
from abreast.workload.traces.trace import TraceFile

T = TypeVar("T")
Tokens = Annotated[int, Meta(ge=0)]

SQLITE = b"SQLite format 3"
_NOT_BY_LINE = re.compile(rb"\s*(\[|\{\s*\n)")


class Skip(StrEnum):
    """Why something is not in the traces."""

    UNRELATED = "Files in no known format"
    UNREADABLE = "Files or folders that could not be read to their end"
    UNFINISHED = "Files that end in the middle of a record, as when still being written"
    DAMAGED = "Records that are not JSON, or not as their format says"
    UNKNOWN = "Records of an unknown kind"
    REPEATED = "Calls that were logged again, and count once"
    NO_USAGE = "Calls that failed, reached no model or have no token counts"
    NO_TIME = "Calls without a possible time"
    TOO_LARGE = "Calls with more tokens than a trace allows"
    OTHER_BLOCKS = "Mooncake requests whose `hash_ids` are not blocks of 512 tokens"
    OTHER_DATE = "Calls outside the chosen dates, or without a date"


@dataclass
class Tally:
    """What an import has passed over, and where it first did."""

    counts: Counter[Skip] = field(default_factory=Counter)
    places: dict[Skip, str] = field(default_factory=dict)

    def add(self, reason: Skip, place: object = "", count: int = 1) -> None:
        """Count one or more."""
        if count:
            self.counts[reason] += count
            self.places[reason] = self.places.get(reason) or str(place)


@dataclass
class LogFile:
    """A file that may be a log."""

    path: Path
    size: int
    tally: Tally
    advance: Callable[[int], None] = lambda _: None  # told of the bytes on disk as they are read
    line: int = 0  # of the latest record
    _bytes_read: int = 0

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)

    def head(self) -> bytes:
        """Return how it starts, or nothing if it is neither text nor a database."""
        with self.path.open("rb") as file:
            if file.read(len(SQLITE)) == SQLITE:
                return SQLITE
        with contextlib.suppress(InputError):
            return next(stream_text(self.path, check=False), b"")
        return b""

    def skip(self, reason: Skip) -> None:
        """Count the latest record as left out."""
        self.tally.add(reason, self)

    def records(self, kind: type[T]) -> Iterator[T]:
        """Yield its JSON objects: one to a line, over several lines, or in an array."""
        try:
            for self.line, text in self._texts():  # noqa: B020
                if (record := parse(text, kind)) is not None:
                    yield record
                elif text.strip():
                    is_whole = text.endswith(b"\n") or parse(text, object) is not None
                    self.skip(Skip.DAMAGED if is_whole else Skip.UNFINISHED)
        except InputError:
            self.skip(Skip.UNREADABLE)

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        rest = self._chunks()
        first = next(rest, b"")
        chunks = itertools.chain([first], rest)
        if _NOT_BY_LINE.match(first):
            documents = split_documents(TraceFile(str(self.path), chunks))
            return ((document.line, document.text + b"\n") for document in documents)
        return enumerate(itertools.chain.from_iterable(map(io.BytesIO, _whole_lines(chunks))), 1)

    def _chunks(self) -> Iterator[bytes]:
        for chunk in stream_text(self.path, check=False):
            self.advance(step := min(len(chunk), self.size - self._bytes_read))
            self._bytes_read += step
            yield chunk


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut a text anew, so that no line is split."""
    begun: list[bytes] = []
    for chunk in chunks:
        ended, line_feed, rest = chunk.rpartition(b"\n")
        if line_feed:
            yield b"".join([*begun, ended, line_feed])
            begun.clear()
        begun.append(rest)
    yield b"".join(begun)


def parse(text: bytes | str | msgspec.Raw, kind: type[T]) -> T | None:
    """Return a JSON value as `kind`, or None if it is not one."""
    decode: Callable[..., T] = _decoder(kind).decode  # type: ignore[arg-type]
    try:
        return decode(text)
    except (msgspec.ValidationError, RecursionError):
        return None
    except ValueError:
        # JavaScript writes half an emoji where it cuts a string, and Python writes NaN.
        with contextlib.suppress(ValueError, RecursionError):
            source = text if isinstance(text, str) else bytes(text).decode(errors="replace")
            value = json.loads(source, parse_constant=lambda _: None)
            return decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return None


@functools.cache
def _decoder(kind: type[T]) -> "msgspec.json.Decoder[T]":
    return msgspec.json.Decoder(kind, strict=False)


def find_logs(sources: Iterable[Path], tally: Tally) -> Iterator[LogFile]:
    """Yield each file that is given or lies below a folder that is, once, in name order."""
    seen: set[str] = set()

    def visit(path: Path) -> Iterator[LogFile]:
        if (real := os.path.realpath(path)) in seen:
            return
        seen.add(real)
        try:
            if path.is_dir():
                for entry in sorted(path.iterdir()):
                    yield from visit(entry)
            elif path.is_file():
                yield LogFile(path, path.stat().st_size, tally)
            else:
                tally.add(Skip.UNRELATED, path)
        except OSError:
            tally.add(Skip.UNREADABLE, path)

    for source in sources:
        try:
            source.stat()
        except OSError as error:
            raise unreadable(source, error) from None
        yield from visit(source)
