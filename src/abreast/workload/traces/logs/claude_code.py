"""Claude Code's transcripts, which have a record for each block of a reply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import Raw, Struct

from abreast.workload.traces.calls import LoggedCall, cache_use
from abreast.workload.traces.logs.files import LogFile, Skip, Tokens, parse
from abreast.workload.traces.logs.spool import Found
from abreast.workload.traces.trace import CacheUse

MARK = rb'"(?:parentUuid|leafUuid|isSnapshotUpdate)"\s*:|"(?:queue-operation|api-request-\w+)"'

_KINDS = {
    *("assistant", "user", "system", "progress", "attachment", "summary", "queue-operation"),
    *("file-history-snapshot", "last-prompt", "permission-mode", "custom-title", "ai-title"),
    *("agent-name", "tag", "pr-link", "atis-latch", "tools-used", "cost-state"),
    *("api-request", "api-request-route", "api-request-shape", "api-request-blob"),
}


class _Writes(Struct):
    ephemeral_1h_input_tokens: Tokens = 0


class _Usage(Struct):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _Writes | None = None
    iterations: "list[_Usage] | None" = None  # the model calls that the server made for one reply
    model: str | None = None  # of an iteration by an advisor


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None


class _Record(Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool = False
    timestamp: datetime | None = None
    message: _Message | str | None = None
    data: Raw = Raw(b"{}")


class _Progress(Struct, rename="camel"):
    agent_id: str
    message: _Record


@dataclass(slots=True)
class _Reply:
    session: str
    agent: str
    start_s: float | None
    after_compaction: bool
    trust: int  # its own record, else a subagent's, else a report of progress
    end_s: float = 0
    message: _Message | None = None


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield each call as its last record has it. Resumed sessions repeat earlier ones."""
    for log in logs:
        for key, reply in _replies(log).items():
            if reply.message and (usage := reply.message.usage) and _input(usage):
                yield from _calls(key, reply, usage, reply.message.model or "")
            else:
                log.tally.add(Skip.NO_USAGE, log.path)


def _replies(log: LogFile) -> dict[str, _Reply]:
    replies: dict[str, _Reply] = {}
    earlier: dict[str | None, tuple[float, str]] = {}  # each record's time and agent
    asked_s: dict[str, float] = {}
    compacted: set[str] = set()
    for record in log.records(_Record):
        if record.type not in _KINDS:
            log.skip(Skip.UNKNOWN)
        session, trust = record.session_id or ascii(log.path), 1 if record.is_sidechain else 2
        time_s = record.timestamp.timestamp() if record.timestamp else 0
        parent_s, parent_agent = earlier.get(record.parent_uuid, (0, ""))
        # Early versions name no subagent: its first record has no parent, and stands for it.
        agent = (record.agent_id or parent_agent or record.uuid or "") * record.is_sidechain
        if record.uuid:
            earlier[record.uuid] = time_s, agent
        if record.type == "progress" and (progress := parse(record.data, _Progress)):
            record, agent, trust, parent_s = progress.message, progress.agent_id, 0, 0
        if record.type == "user":
            asked_s[agent] = time_s
        elif record.subtype == "compact_boundary":
            compacted.add(agent)
        elif record.type == "assistant" and isinstance(message := record.message, _Message):
            key = message.id or record.uuid or ascii(str(log))
            if key not in replies or trust > replies[key].trust:
                start_s = parent_s or asked_s.get(agent)
                replies[key] = _Reply(session, agent, start_s, agent in compacted, trust)
                asked_s.pop(agent, None)
                compacted.discard(agent)
            if trust == replies[key].trust:
                replies[key].end_s, replies[key].message = time_s, message
    return replies


def _calls(key: str, reply: _Reply, total: _Usage, model: str) -> Iterator[Found]:
    # The total adds up the prompts of all iterations, and leaves an advisor's out.
    usages = total.iterations if total.iterations and len(total.iterations) > 1 else [total]
    rank = (reply.trust << 40) + min(_input(total) + total.output_tokens, 2**39)
    start_s = reply.start_s or reply.end_s
    share_s = (reply.end_s - start_s) / len(usages)
    for number, usage in enumerate(usages):
        call = LoggedCall(
            session=reply.session,
            agent=reply.agent,
            start_s=start_s + number * share_s,
            end_s=start_s + (number + 1) * share_s if reply.start_s else None,
            model=usage.model or model,
            input_tokens=_input(usage),
            output_tokens=usage.output_tokens,
            cache=_cache(usage),
            after_compaction=reply.after_compaction and not number,
        )
        yield Found(f"{key} {number}", call, rank)


def _input(usage: _Usage) -> int:
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return usage.input_tokens + cached


def _cache(usage: _Usage) -> CacheUse | None:
    for_an_hour = (usage.cache_creation or _Writes()).ephemeral_1h_input_tokens
    read, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    return cache_use(read, written, for_an_hour)
