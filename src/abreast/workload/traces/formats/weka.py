"""Files of Weka traces: one JSON object, one to a line, or an array of them."""

import re
from collections.abc import Callable, Iterator, Sequence

from abreast.errors import InputError
from abreast.workload.traces.trace import Document, TraceFile

MAX_TRACE_BYTES = 256 * 2**20

_EXPECTED = "Give one JSON object per trace: alone, one to a line, or in a JSON array."
_SPACE = re.compile(rb"\s+")
# A brace or a string. The group is empty for a string that the line or the buffer cuts short.
_BRACE_OR_STRING = re.compile(rb'[{}]|"(?:[^"\\\n]++|\\.)*+("?)')


def recognises(head: bytes) -> bool:
    """Look for a field that every trace has."""
    return bool(re.search(rb'"block_size"\s*:', head))


def read(files: Sequence[TraceFile]) -> Iterator[Document]:
    """Yield the traces as they are written."""
    for file in files:
        yield from split_documents(file)


def split_documents(file: TraceFile) -> Iterator[Document]:
    """Yield the objects of a JSON file, whether they follow each other or form an array."""
    chunks, unread, line = filter(None, file.chunks), bytearray(), 1

    def error(problem: str, fix: str) -> InputError:
        return InputError(problem, place=f"{file.name}, line {line}", fix=fix)

    def check_size(size: int) -> None:
        if size > MAX_TRACE_BYTES:
            problem = f"this trace is larger than the limit of {MAX_TRACE_BYTES / 2**20:g} MiB"
            fix = "Split it into shorter sessions, or look for a missing closing brace."
            raise error(problem, fix)

    def fetch() -> bool:
        check_size(len(unread))
        unread.extend(chunk := next(chunks, b""))
        return bool(chunk)

    in_array = found = False
    while unread or fetch():
        if unread.startswith(b"{"):
            # JSONL needs no scan for the closing brace, which would double the time to load it.
            size = (not in_array and _line_if_object(unread, fetch)) or _scan_object(unread, fetch)
            check_size(size)
            found = True
            yield Document(bytes(memoryview(unread)[:size]), file.name, line)
        elif unread[0] in (b",]" if in_array else b"["):
            size, in_array = 1, not unread.startswith(b"]")
        elif space := _SPACE.match(unread):
            size = space.end()
        else:
            preview = unread[:30].partition(b"\n")[0].decode(errors="replace")
            raise error(f"expected a trace, but found {preview!r}", _EXPECTED)
        if unread.find(b"\n", 0, size) >= 0:  # much faster than counting
            line += unread.count(b"\n", 0, size)
        del unread[:size]
    if in_array:
        raise error("the file ends inside a JSON array", "Copy or download it again.")
    if not found:
        raise InputError("this file has no traces", place=file.name, fix=_EXPECTED)


def _line_if_object(unread: bytearray, fetch: Callable[[], bool]) -> int | None:
    searched = 0
    while (end := unread.find(b"\n", searched)) < 0:
        searched = len(unread)
        if not fetch():
            return None
    return end if unread[max(0, end - 80) : end].rstrip().endswith(b"}") else None


def _scan_object(unread: bytearray, fetch: Callable[[], bool]) -> int:
    depth = position = 0
    while True:
        match = _BRACE_OR_STRING.search(unread, position)
        if match is None or (match[1] == b"" and match.end() >= len(unread) - 1):
            position = match.start() if match else len(unread)
            if fetch():
                continue
            return len(unread)  # cut short: the JSON parser says so
        position = match.end()
        if match[1] == b"":
            return position + 1  # a string left open at the end of its line: likewise
        depth += (match[0] == b"{") - (match[0] == b"}")
        if depth == 0:
            return position
