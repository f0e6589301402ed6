"""A call as a log or the recording proxy saw it, before it is made anonymous."""

from msgspec import Struct

from abreast.workload.traces.blocks import Blocks
from abreast.workload.traces.trace import CacheUse

BLOCK_SIZE = 64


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
    blocks: Blocks | None = None  # its prompt, in ids that the session shares; None to infer them
