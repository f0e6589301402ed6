"""The formats that traces are read from, told apart by content.

A format turns its files into Weka traces, which is all that it has to do: checking, planning,
distilling and the official harness then work alike for all. A new one is a file here and a row in
`FORMATS`.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from abreast.errors import InputError
from abreast.files.text import stream_text
from abreast.workload.traces.formats import journal, weka
from abreast.workload.traces.trace import Document, TraceFile


class TraceFormat(Protocol):
    """What a format's module defines."""

    def recognises(self, head: bytes) -> bool:
        """Return whether a file that starts with this UTF-8 text is in this format."""

    def read(self, files: Sequence[TraceFile]) -> Iterator[Document | str]:
        """Yield each trace as Weka JSON, and a sentence on each kind of record that is skipped.

        It gets all the files of a corpus, in name order, since a session may span several.
        """


FORMATS: dict[str, TraceFormat] = {
    "weka": weka,
    "journal": journal,
}


def format_of(paths: Sequence[Path]) -> TraceFormat:
    """Return the one format of a corpus's files. Without any, Weka's checks say what is wrong."""
    found: dict[str, Path] = {}
    for path in paths:
        head = next(stream_text(path), b"")
        if name := next((name for name, each in FORMATS.items() if each.recognises(head)), None):
            found.setdefault(name, path)
    if len(found) > 1:
        problem = f"{' and '.join(path.name for path in found.values())} are in different formats"
        fix = "Give one of them, or keep each format in a folder of its own."
        raise InputError(problem, place=str(paths[0].parent), fix=fix)
    return FORMATS[next(iter(found), "weka")]
