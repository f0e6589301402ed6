"""Look at traces without running them."""

from os import PathLike
from pathlib import Path

from abreast.workload.corpus import open_corpus
from abreast.workload.stats import CorpusStats, describe
from abreast.workload.weka import SubagentTime


def trace_stats(
    path: str | PathLike[str],
    *,
    scale: int = 1,
    max_context: int | None = None,
    subagent_time: SubagentTime = "auto",
) -> CorpusStats:
    """Validate a file or folder of Weka traces, and describe what would be replayed."""
    source = str(path) if str(path).startswith("builtin:") else Path(path)
    with open_corpus(
        source, scale=scale, max_context=max_context, subagent_time=subagent_time
    ) as corpus:
        return describe(corpus)
