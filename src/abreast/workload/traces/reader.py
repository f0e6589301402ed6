"""Read a corpus once, a trace at a time, with the checks that go beyond a single trace."""

from collections.abc import Iterator
from pathlib import Path

from abreast.errors import InputError
from abreast.files.hub import Fetched
from abreast.files.text import stream_text
from abreast.workload.builtin import BUILTIN_PREFIX, builtin_jsonl
from abreast.workload.traces.containers import (
    ContentDigest,
    Document,
    TraceFile,
    split_documents,
)
from abreast.workload.traces.formats import format_of
from abreast.workload.traces.plan import scale_block_size
from abreast.workload.traces.published import find_files
from abreast.workload.traces.trace import SubagentTime, Trace
from abreast.workload.traces.weka import read_trace


class CorpusReader:
    """Yields the text and the meaning of each trace of a file, a folder or a built-in corpus."""

    def __init__(
        self, source: Path | Fetched | str, scale: int, subagent_time: SubagentTime
    ) -> None:
        self.notes: list[str] = []
        self._source, self._scale, self._subagent_time = source, scale, subagent_time
        self._digest = ContentDigest()

    @property
    def sha256(self) -> str:
        """The content digest, once every trace has been read."""
        return self._digest.hexdigest()

    def __iter__(self) -> Iterator[tuple[Document, Trace]]:
        first_seen: dict[str, str] = {}
        for document in self._documents():
            trace = read_trace(document, self._subagent_time)
            place = document.place(trace.id)
            if trace.id in first_seen:
                raise InputError(
                    f"this id was already used in {first_seen[trace.id]}",
                    place=f"{place}, field `id`",
                    fix="Remove the copy, or give each trace its own id.",
                )
            first_seen[trace.id] = f"{document.file}, line {document.line}"
            scale_block_size(trace.block_size, self._scale, place=place)
            yield document, trace
        if not first_seen:
            problem = " ".join(["there are no traces here.", *self.notes])
            raise InputError(problem, place=str(self._source), fix="Check the path to the traces.")

    def _documents(self) -> Iterator[Document]:
        source, digested = self._source, self._digest.passing
        if isinstance(source, str) and source.startswith(BUILTIN_PREFIX):
            yield from split_documents(TraceFile(source, digested([builtin_jsonl(source)])))
            return
        paths = (
            source.files if isinstance(source, Fetched) else find_files(Path(source), self.notes)
        )
        files = [TraceFile(str(path), digested(stream_text(path))) for path in paths]
        for found in format_of(next(stream_text(path), b"") for path in paths).read(files):
            if isinstance(found, str):
                self.notes.append(found)
            else:
                yield found
