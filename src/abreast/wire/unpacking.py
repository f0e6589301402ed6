"""Undo a response's content encoding, piece by piece."""

import zlib

from abreast.wire.http import MAX_REPLY_BYTES
from abreast.wire.sse import TooLargeError

_EITHER_HEADER = zlib.MAX_WBITS | 32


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
