"""Describe a corpus in figures."""

from array import array
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from abreast.workload.traces.corpus import Corpus
from abreast.workload.traces.trace import TimeBase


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
