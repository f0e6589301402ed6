"""pi's sessions. Abandoned branches were real calls, and a fork opens with copies."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct, field

from abreast.workload.traces.calls import LoggedCall, cache_use
from abreast.workload.traces.logs.files import LogFile, Skip, Tokens
from abreast.workload.traces.logs.spool import Found

MARK = rb'"type"\s*:\s*"session"'

_KINDS = {
    *("session", "message", "compaction", "branch_summary", "model_change", "label"),
    *("thinking_level_change", "custom", "custom_message", "session_info"),
}


class _Usage(Struct, rename="camel"):
    input: Tokens = 0
    output: Tokens = 0
    cache_read: Tokens = 0
    cache_write: Tokens = 0
    write_1h: Tokens | None = field(default=None, name="cacheWrite1h")


class _Message(Struct):
    role: str = ""
    model: str | None = None
    timestamp: float | None = None  # when the request was made, in milliseconds
    usage: _Usage | None = None


class _Entry(Struct):
    type: str
    timestamp: datetime
    message: _Message | None = None
    usage: _Usage | None = None  # of the call that wrote a summary


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield the replies and summaries. A copy keeps its time and tokens, and may have no id."""
    for log in logs:
        model, is_compacted = "", False
        for entry in log.records(_Entry):
            if entry.type not in _KINDS:
                log.skip(Skip.UNKNOWN)
            reply = entry.message if entry.message and entry.message.role == "assistant" else None
            model = (reply and reply.model) or model
            usage, end_s = reply.usage if reply else entry.usage, entry.timestamp.timestamp()
            start_s = reply.timestamp / 1000 if reply and reply.timestamp else None
            if usage and (tokens := usage.input + usage.cache_read + usage.cache_write):
                call = LoggedCall(
                    session=ascii(log.path),
                    start_s=start_s or end_s,
                    end_s=end_s if start_s else None,
                    model=model,
                    input_tokens=tokens,
                    output_tokens=usage.output,
                    cache=cache_use(usage.cache_read, usage.cache_write, usage.write_1h),
                    after_compaction=is_compacted,
                )
                yield Found(f"{call.start_s} {tokens} {usage.output}", call)
                is_compacted = False
            elif reply:
                log.skip(Skip.NO_USAGE)
            is_compacted |= entry.type == "compaction"
