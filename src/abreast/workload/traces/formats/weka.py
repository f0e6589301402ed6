"""Files of Weka traces: one JSON object, one to a line, or an array of them."""

import re
from collections.abc import Iterator, Sequence

from abreast.workload.traces.documents import Document, TraceFile, split_documents


def recognises(head: bytes) -> bool:
    """Look for a field that every trace has."""
    return bool(re.search(rb'"block_size"\s*:', head))


def read(files: Sequence[TraceFile]) -> Iterator[Document]:
    """Yield the traces as they are written."""
    for file in files:
        yield from split_documents(file)
