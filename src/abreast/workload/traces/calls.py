"""A call as a log or the recording proxy saw it, before it is made anonymous."""

import math

from msgspec import Struct

from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.trace import CacheUse

BLOCK_SIZE = 64
DAY_S = 86_400


class LoggedCall(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One request that reached a model. Its names only group calls, and never reach a trace."""

    session: str
    agent: str = ""  # a subagent of the session, at any depth
    start_s: float  # on any clock that the session's calls share
    end_s: float | None = None
    model: str = ""
    input_tokens: int  # cached ones included
    output_tokens: int  # reasoning included
    cache: CacheUse | None = None  # None if the log does not say
    after_compaction: bool = False
    interleaved: bool = False  # whether the log mixes conversations, as a gateway's may
    blocks: Blocks | None = None  # its prompt, in ids that the session shares; None to infer them


def cache_use(
    read: int | None, written: int | None, for_an_hour: int | None = None
) -> CacheUse | None:
    """Return a log's counts, or None if it has neither. `for_an_hour` is a part of `written`."""
    if read is None and written is None:
        return None
    write_1h = min(for_an_hour or 0, written or 0)
    return CacheUse(read or 0, (written or 0) - write_1h, write_1h)


def whole_input(tokens: int, cache: CacheUse | None) -> int:
    """Add the cached tokens, where they are plainly counted apart, as Anthropic's API does."""
    cached = cache.read + cache.write_5m + cache.write_1h if cache else 0
    return tokens + cached if cached > tokens else tokens


def whole_days_s(span_s: float) -> float:
    """Round a day or more up to whole days: from a first call to a last, one night is missing."""
    return math.ceil(span_s / DAY_S) * DAY_S if span_s >= DAY_S else round(span_s, 3)
