"""Open a set of traces: check and plan every one, and keep the plans on disk until needed."""

import contextlib
import copy
import itertools
import os
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from abreast.errors import EvidenceError, InputError
from abreast.files.hub import Fetched
from abreast.workload.traces.blocks import PerfectCache
from abreast.workload.traces.notes import Note, Tally, notes_on
from abreast.workload.traces.plan import plan_session
from abreast.workload.traces.session import Session
from abreast.workload.traces.sources import CorpusReader
from abreast.workload.traces.streams import Stream, find_streams
from abreast.workload.traces.trace import SubagentTime, TimeBase

_SESSION_DECODER = msgspec.msgpack.Decoder(Session)


class TraceInfo(Struct, frozen=True, gc=False):
    """What one play of a trace sends. Lengths are in tokens, after scaling."""

    id: str
    requests: int
    input_tokens: int
    output_tokens: int  # the sum of the output limits
    cacheable_tokens: int  # the input that a perfect prefix cache would serve
    peak_context: int  # the largest input plus output of one request
    block_size: int
    streams: int
    hidden_chains: int  # the streams found by chain detection
    subagents: int
    subagent_requests: int
    empty_replies: int  # calls recorded with no output, which are sent with a limit of 1
    subagent_time_bases: tuple[TimeBase, ...]


class Corpus:
    """Planned traces. Make one with `open_corpus`, and close it or use it in a `with` block."""

    def __init__(self) -> None:
        self.traces: list[TraceInfo] = []  # in file order
        self.left_out: list[TraceInfo] = []  # over the context limit
        self.notes: list[str] = []  # on anything else that is not replayed as written
        self.sha256 = ""
        with _spooling():
            self._spool = tempfile.TemporaryFile(prefix="abreast-")  # noqa: SIM115
        self._extents: list[tuple[int, int]] = []

    def session(self, index: int) -> Session:
        """Return the plan of `traces[index]`."""
        size, offset = self._extents[index]
        return _SESSION_DECODER.decode(os.pread(self._spool.fileno(), size, offset))

    def within(self, max_context: int | None) -> Self:
        """Return a view of the traces that fit a smaller context. It closes with this corpus."""
        view = copy.copy(self)
        fits = [max_context is None or trace.peak_context <= max_context for trace in self.traces]
        view.traces = list(itertools.compress(self.traces, fits))
        view._extents = list(itertools.compress(self._extents, fits))
        return view

    def close(self) -> None:
        """Delete the stored plans."""
        with contextlib.suppress(OSError):  # it tries once more to write what did not fit
            self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep(self, info: TraceInfo, session: Session) -> None:
        plan = msgspec.msgpack.encode(session)
        self._extents.append((len(plan), self._spool.tell()))
        with _spooling():
            self._spool.write(plan)
            self._spool.flush()
        self.traces.append(info)


@contextlib.contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Make room in the temporary folder, or set TMPDIR to another."
        raise EvidenceError(f"plans cannot be written ({error.strerror})", fix=fix) from None


def open_corpus(
    source: Path | Fetched | str,
    *,
    scale: int = 1,
    max_context: int | None = None,
    subagent_time: SubagentTime = "auto",
) -> Corpus:
    """Check and plan every trace of a file, a folder, `builtin:demo` or `builtin:smoke`.

    `scale` divides lengths and block size. A trace with a request longer than `max_context`, input
    plus output after scaling, is left out whole. Any mistake in the input is an `InputError`.
    """
    reader, notes = CorpusReader(source, scale, subagent_time), Tally(Note)
    corpus = Corpus()
    try:
        for _, trace in reader:
            streams = find_streams(trace)
            session = plan_session(trace, streams, scale)
            info = _summarise(session, streams)
            if max_context is not None and info.peak_context > max_context:
                corpus.left_out.append(info)
            else:
                corpus._keep(info, session)
                for note in notes_on(trace, streams):
                    notes.add(note, trace.id)
        if max_context is not None and not corpus.traces:
            raise _nothing_fits(corpus.left_out, str(source), scale, max_context)
    except BaseException:
        corpus.close()
        raise
    corpus.sha256 = reader.sha256
    corpus.notes = [*notes.sentences(), *reader.notes]
    return corpus


def _summarise(session: Session, streams: list[Stream]) -> TraceInfo:
    turns, cache = session.turns, PerfectCache()
    subagents = [stream.subagent for stream in streams if stream.subagent and not stream.hidden]
    return TraceInfo(
        id=session.trace_id,
        requests=len(turns),
        input_tokens=sum(turn.input_tokens for turn in turns),
        output_tokens=sum(turn.output_tokens for turn in turns),
        cacheable_tokens=session.block_size * sum(cache.add(turn.blocks) for turn in turns),
        peak_context=session.peak_context,
        block_size=session.block_size,
        streams=len(streams),
        hidden_chains=sum(stream.hidden for stream in streams),
        subagents=len(subagents),
        subagent_requests=sum(len(subagent.calls) for subagent in subagents),
        empty_replies=sum(not call.output_tokens for stream in streams for call in stream.calls),
        subagent_time_bases=tuple(sorted({each.time_base for each in subagents if each.time_base})),
    )


def _nothing_fits(traces: list[TraceInfo], place: str, scale: int, max_context: int) -> InputError:
    smallest = min(traces, key=lambda info: info.peak_context)
    largest = max(info.peak_context for info in traces)
    fix = f"Raise `max_context` to {smallest.peak_context:,} for one trace or {largest:,} for all"
    for factor in range(2, smallest.block_size + 1):
        divides = all(info.block_size % factor == 0 for info in traces)
        if divides and smallest.peak_context // factor + 1 <= max_context:
            fix += f", or raise `scale` to {scale * factor} for the first to fit"
            break
    return InputError(
        f"no trace fits a context of {max_context:,} tokens at scale {scale}",
        place=place,
        fix=fix + ".",
    )


class Distribution(Struct, frozen=True):
    """The median, 90th percentile (both interpolated linearly) and largest of some counts."""

    p50: float
    p90: float
    max: int


class CorpusStats(Struct, frozen=True):
    """The traces of a corpus that are replayed. Lengths are in tokens, after scaling."""

    sha256: str
    traces: int
    main_turns: int  # top-level calls, hidden chains included
    subagent_groups: int  # subagent markers
    subagent_inner_requests: int
    total_model_requests: int
    total_input_tokens: int
    total_output_tokens: int  # as recorded: an empty reply counts 0, though its limit is 1
    block_sizes: list[int]
    streams: int
    hidden_chains: int
    ideal_cache_hit_rate: float  # the share of input that a perfect cache would serve, 0 to 1
    input_tokens: Distribution  # per request
    output_tokens: Distribution  # the limit, per request
    calls_per_trace: Distribution
    peak_context: Distribution  # per trace
    subagent_time_bases: list[TimeBase]
    left_out: list[str]  # the ids of traces over the context limit
    notes: list[str]


def describe(corpus: Corpus) -> CorpusStats:
    """Return the figures of an open corpus."""
    traces = corpus.traces
    inputs, outputs = array("i"), array("i")
    for index in range(len(traces)):
        turns = corpus.session(index).turns
        inputs.extend(turn.input_tokens for turn in turns)
        outputs.extend(turn.output_tokens for turn in turns)
    inner_requests = sum(info.subagent_requests for info in traces)
    return CorpusStats(
        sha256=corpus.sha256,
        traces=len(traces),
        main_turns=len(inputs) - inner_requests,
        subagent_groups=sum(info.subagents for info in traces),
        subagent_inner_requests=inner_requests,
        total_model_requests=len(inputs),
        total_input_tokens=sum(inputs),
        total_output_tokens=sum(outputs) - sum(info.empty_replies for info in traces),
        block_sizes=sorted({info.block_size for info in traces}),
        streams=sum(info.streams for info in traces),
        hidden_chains=sum(info.hidden_chains for info in traces),
        ideal_cache_hit_rate=sum(info.cacheable_tokens for info in traces) / sum(inputs),
        input_tokens=_distribution(inputs),
        output_tokens=_distribution(outputs),
        calls_per_trace=_distribution([info.requests for info in traces]),
        peak_context=_distribution([info.peak_context for info in traces]),
        subagent_time_bases=sorted({base for info in traces for base in info.subagent_time_bases}),
        left_out=[info.id for info in corpus.left_out],
        notes=list(corpus.notes),
    )


def _distribution(counts: Sequence[int]) -> Distribution:
    p50, p90 = np.percentile(counts, [50, 90])
    return Distribution(round(float(p50), 1), round(float(p90), 1), max(counts))
