"""The formats that traces are read from, told apart by content.

A format turns its files into Weka traces, which is all that it has to do: checking, planning,
distilling and the official harness then work alike for all. A new one is a file here and a row in
`FORMATS`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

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


def format_of(heads: Iterable[bytes]) -> TraceFormat:
    """Return the format of the first file that has one. Else Weka's checks say what is wrong."""
    found = (each for head in heads for each in FORMATS.values() if each.recognises(head))
    return next(found, weka)
