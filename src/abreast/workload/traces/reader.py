"""Read a corpus once, a trace at a time, with the checks that go beyond a single trace."""

from collections.abc import Iterator
from pathlib import Path

from abreast.errors import InputError
from abreast.files.hub import Fetched
from abreast.workload.traces import containers
from abreast.workload.traces.containers import ContentDigest, Document
from abreast.workload.traces.generated import BUILTIN_PREFIX, builtin_jsonl
from abreast.workload.traces.published import find_files
from abreast.workload.traces.scaling import scale_block_size
from abreast.workload.traces.trace import Trace
from abreast.workload.traces.weka import SubagentTime, read_trace
from abreast.workload.traces.weka_schema import place_of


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
            place = place_of(document, trace.id)
            if trace.id in first_seen:
                raise InputError(
                    f"this id was already used in {first_seen[trace.id]}",
                    place=f"{place}, field `id`",
                    fix="Remove the copy, or give each trace its own id.",
                )
            first_seen[trace.id] = f"{document.file}, line {document.line}"
            scale_block_size(trace.block_size, self._scale, place=place)
            yield document, trace

    def _documents(self) -> Iterator[Document]:
        source = self._source
        if isinstance(source, str) and source.startswith(BUILTIN_PREFIX):
            yield from containers.split_documents(self._digest.tap([builtin_jsonl(source)]), source)
            return
        files = (
            source.files if isinstance(source, Fetched) else find_files(Path(source), self.notes)
        )
        for file in files:
            yield from containers.read_documents(file, self._digest)
