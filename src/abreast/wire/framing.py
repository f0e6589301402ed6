"""Undo a response's content encoding and frame it into events, wherever the bytes were split."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from abreast.wire.http import MAX_REPLY_BYTES

_EITHER_HEADER = zlib.MAX_WBITS | 32
MAX_EVENT_BYTES = 16 << 20

_BOM = b"\xef\xbb\xbf"
_ONE_PLAIN_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (.+)\n\n")


class Unpacker:
    """Raises `zlib.error` for bytes that cannot be unpacked, and `TooLargeError` for too many."""

    def __init__(self, headers: dict[str, str]) -> None:
        encoding = headers.get("content-encoding", "").strip().lower()
        if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
            raise zlib.error(f"content-encoding {encoding} was not asked for")
        self.is_packed = encoding not in ("", "identity")
        self._inflater, self._room = zlib.decompressobj(_EITHER_HEADER), MAX_REPLY_BYTES

    def feed(self, packed: bytes) -> bytes:
        """Return what this piece of the body adds."""
        if not self.is_packed:
            return packed
        pieces = []
        while packed:
            if self._inflater.eof:  # a gzip stream may have several members
                self._inflater = zlib.decompressobj(_EITHER_HEADER)
            pieces.append(self._inflater.decompress(packed, self._room + 1))
            self._room -= len(pieces[-1])
            if self._room < 0:
                raise TooLargeError(f"the reply unpacks to over {MAX_REPLY_BYTES >> 20} MiB")
            packed = self._inflater.unused_data
        return b"".join(pieces)


class Event(NamedTuple):
    """One event. Its bytes are not decoded yet."""

    name: bytes
    data: bytes


class TooLargeError(Exception):
    """An event or a reply is past its limit."""


class EventFramer:
    """Accepts LF, CRLF and CR, comments, multi-line data and a missing space after the colon."""

    def __init__(self) -> None:
        self._partial_line: list[bytes] = []
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    @property
    def between_events(self) -> bool:
        """Whether all that was fed has been yielded, with nothing left to bear on what follows."""
        return not (self._size or self._after_cr)

    def feed(self, piece: bytes) -> Iterator[Event]:
        """Yield the events that this piece completes."""
        if not piece:
            return
        # Nearly every piece is one whole event.
        if not self._size and (plain := _ONE_PLAIN_EVENT.fullmatch(piece)):
            name, data = plain.groups(b"")
            if b"\r" not in data and len(piece) <= MAX_EVENT_BYTES:
                self._after_cr = False
                yield Event(name, data)
                return
        skip_lf = self._after_cr and piece.startswith(b"\n")
        self._after_cr = piece.endswith(b"\r")
        for line in piece[skip_lf:].splitlines(keepends=True):
            content = line.rstrip(b"\r\n")
            self._size += len(content)
            if self._size > MAX_EVENT_BYTES:
                raise TooLargeError(f"an event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
            self._partial_line.append(content)
            if len(content) < len(line) and (event := self._end_line()):
                yield event

    def finish(self) -> Iterator[Event]:
        """Yield a last event that the server did not close with a blank line."""
        yield from self.feed(b"\n\n\n")

    def _end_line(self) -> Event | None:
        line = b"".join(self._partial_line).removeprefix(_BOM)
        self._partial_line.clear()
        if not line:
            event = Event(self._name, b"\n".join(self._data))
            self._name, self._data, self._size = b"", [], 0
            return event if event.name or event.data else None
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"event":
            self._name = value.strip()
        return None
