"""Digest a trace file's text, and split it into JSON objects, holding one at a time."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from abreast.errors import InputError

MAX_TRACE_BYTES = 256 * 2**20

_EXPECTED = "Give one JSON object per trace: alone, one to a line, or in a JSON array."
_NOT_SPACE = re.compile(rb"\S")
# A brace or a string. The group is empty for a string that the line or the buffer cuts short.
_BRACE_OR_STRING = re.compile(rb'[{}]|"(?:[^"\\\n]++|\\.)*+("?)')


class TraceFile(Struct, frozen=True):
    """A file of a corpus, in any format. It is opened when it is first read, and is read once."""

    name: str
    chunks: Iterator[bytes]  # UTF-8, with plain line feeds and no byte-order marks


class Document(Struct, frozen=True):
    """The JSON text of one trace, and where it begins."""

    text: bytes
    file: str
    line: int

    def place(self, trace_id: str | None = None, *, offset: int = 0) -> str:
        """Name its file, line and trace. Without an id, take the first that the text shows."""
        if trace_id is None and (match := re.search(rb'"id"\s*:\s*"([^"]{1,200})"', self.text)):
            trace_id = match[1].decode(errors="replace")
        line = self.line + self.text.count(b"\n", 0, offset)
        return f"{self.file}, line {line}" + (f", trace {trace_id}" if trace_id else "")


class ContentDigest:
    """SHA-256 over non-blank lines, each stripped and ended with a line feed."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._in_line = False
        self._held_space = b""  # counts only if more text follows on its line

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass one file's chunks through, digesting them on the way."""
        for chunk in chunks:
            rest = chunk
            if (first := chunk.find(b"\n")) >= 0:
                last = chunk.rfind(b"\n")
                self._continue_line(chunk[:first])
                self._end_line()
                whole_lines = filter(None, map(bytes.strip, chunk[first:last].split(b"\n")))
                self._hash.update(b"\n".join([*whole_lines, b""]))
                rest = chunk[last + 1 :]
            self._continue_line(rest)
            yield chunk
        self._end_line()

    def hexdigest(self) -> str:
        """Return the digest of every file that has passed."""
        return self._hash.hexdigest()

    def _continue_line(self, part: bytes) -> None:
        part = self._held_space + part if self._in_line else part.lstrip()
        text = part.rstrip()
        self._hash.update(text)
        self._held_space = part[len(text) :]
        self._in_line |= bool(text)

    def _end_line(self) -> None:
        if self._in_line:
            self._hash.update(b"\n")
        self._in_line, self._held_space = False, b""


def split_documents(file: TraceFile) -> Iterator[Document]:
    """Yield the objects of a JSON file, whether they follow each other or form an array."""
    cursor = _Cursor(file.chunks, file.name)
    in_array = found = False
    while (symbol := cursor.next_symbol()) is not None:
        if symbol == b"{":
            found = True
            yield cursor.take_object(may_be_line=not in_array)
        elif symbol in (b",]" if in_array else b"["):
            in_array = symbol != b"]"
            cursor.skip(1)
        else:
            raise cursor.error(f"expected a trace, but found {cursor.preview()!r}", _EXPECTED)
    if in_array:
        raise cursor.error("the file ends inside a JSON array", "Copy or download it again.")
    if not found:
        raise InputError("this file has no traces", place=file.name, fix=_EXPECTED)


class _Cursor:
    """The unread text of a file, fetched as far as it is needed."""

    def __init__(self, chunks: Iterator[bytes], file: str) -> None:
        self._chunks, self._file = chunks, file
        self._buffer = bytearray()
        self._line = 1

    def error(self, problem: str, fix: str) -> InputError:
        return InputError(problem, place=f"{self._file}, line {self._line}", fix=fix)

    def preview(self) -> str:
        return self._buffer[:30].partition(b"\n")[0].decode(errors="replace")

    def skip(self, count: int) -> None:
        if (first := self._buffer.find(b"\n", 0, count)) >= 0:
            self._line += self._buffer.count(b"\n", first, count)
        del self._buffer[:count]

    def next_symbol(self) -> bytes | None:
        while not (match := _NOT_SPACE.search(self._buffer)):
            self.skip(len(self._buffer))
            if not self._fetch():
                return None
        self.skip(match.start())
        return bytes(self._buffer[:1])

    def take_object(self, *, may_be_line: bool) -> Document:
        # JSONL needs no scan for the closing brace, which would double the time to load it.
        size = (may_be_line and self._line_if_object()) or self._scan_object()
        self._check_size(size)
        document = Document(bytes(memoryview(self._buffer)[:size]), self._file, self._line)
        self.skip(size)
        return document

    def _line_if_object(self) -> int | None:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if not self._fetch():
                return None
        return end if self._buffer[max(0, end - 80) : end].rstrip().endswith(b"}") else None

    def _scan_object(self) -> int:
        depth = position = 0
        while True:
            match = _BRACE_OR_STRING.search(self._buffer, position)
            if match is None or (match[1] == b"" and match.end() >= len(self._buffer) - 1):
                position = match.start() if match else len(self._buffer)
                if self._fetch():
                    continue
                return len(self._buffer)  # cut short: the JSON parser says so
            position = match.end()
            if match[1] == b"":
                return position + 1  # a string left open at the end of its line: likewise
            depth += (match[0] == b"{") - (match[0] == b"}")
            if depth == 0:
                return position

    def _fetch(self) -> bool:
        self._check_size(len(self._buffer))
        chunk = next(self._chunks, None)
        self._buffer += chunk or b""
        return chunk is not None

    def _check_size(self, size: int) -> None:
        if size > MAX_TRACE_BYTES:
            raise self.error(
                f"this trace is larger than the limit of {MAX_TRACE_BYTES / 2**20:g} MiB",
                "Split it into shorter sessions, or look for a missing closing brace.",
            )
