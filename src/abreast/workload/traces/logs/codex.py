"""Codex's rollouts, which count a thread's tokens up, and may open with a copy of its parent."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from msgspec import Raw, Struct

from abreast.workload.traces.calls import LoggedCall, cache_use
from abreast.workload.traces.logs.files import LogFile, Skip, Tally, Tokens, parse
from abreast.workload.traces.logs.spool import Found
from abreast.workload.traces.logs.threads import ancestry

MARK = rb'"type"\s*:\s*"(?:session_meta|turn_context|response_item|event_msg)"'

_KINDS = {
    *("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record"),
    *("compacted", "world_state", "inter_agent_communication"),
    "inter_agent_communication_metadata",
}


class _Usage(Struct, frozen=True):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_input_tokens: Tokens = 0
    cache_write_input_tokens: Tokens = 0


class _Counters(Struct):
    total_token_usage: _Usage
    last_token_usage: _Usage | None = None


class _Payload(Struct):
    type: str = ""
    role: str | None = None
    model: str | None = None
    info: _Counters | None = None
    usage: _Usage | None = None
    response_id: str | None = None


class _Line(Struct):
    type: str
    timestamp: datetime
    payload: _Payload


class _Spawn(Struct):
    parent_thread_id: str | None = None


class _Subagent(Struct):
    thread_spawn: _Spawn | None = None


class _Source(Struct):
    subagent: _Subagent


class _Thread(Struct):
    id: str
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    source: Raw = Raw(b"null")


class _Opening(Struct):
    type: str
    payload: _Thread


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield the calls of each family of threads, parents first, without what a thread copied."""
    files: dict[str, list[LogFile]] = defaultdict(list)
    spawners: dict[str, str | None] = {}
    parents: dict[str, str | None] = {}
    for log in logs:
        thread = _thread(log)
        files[thread.id].append(log)
        source = parse(thread.source, _Source)
        spawn = source and source.subagent.thread_spawn
        spawners[thread.id] = spawn.parent_thread_id if spawn else thread.parent_thread_id
        parents[thread.id] = thread.forked_from_id or spawners[thread.id]
    numbers = map(str, itertools.count())
    lineages = sorted(ancestry(thread, parents.get)[::-1] for thread in files)
    for root, family in itertools.groupby(lineages, key=lambda lineage: lineage[0]):
        seen: dict[str, set[Hashable]] = defaultdict(set)
        for lineage in family:
            name = lineage[-1]
            session = ancestry(name, spawners.get)[-1]
            for log in files[name]:
                own: set[Hashable] = set()
                for marks, call in _calls(log, session, "" if name == session else name):
                    own |= marks
                    if any(marks & seen[each] for each in lineage):
                        log.tally.add(Skip.REPEATED)
                    else:
                        yield Found(next(numbers), call)
                # What the first ancestor did is known only from copies, if its own log is gone.
                for each in (name,) if root in files else (name, root):
                    seen[each] |= own


def _thread(log: LogFile) -> _Thread:
    """Read the first line. Later ones of its kind are copies of a parent's."""
    quiet = replace(log, tally=Tally(), advance=lambda _: None)
    first = next(quiet.records(_Opening), None)
    return first.payload if first and first.type == "session_meta" else _Thread(ascii(log.path))


def _calls(log: LogFile, session: str, agent: str) -> list[tuple[set[Hashable], LoggedCall]]:
    """Return a file's calls, each with the counters and the id that a copy of it would have."""
    calls: list[tuple[set[Hashable], LoggedCall]] = []
    model, total, is_compacted = "", _Usage(), False
    asked_s = start_s = end_s = None
    unpaired: tuple[str, _Usage] | None = None
    for line in log.records(_Line):
        payload, time_s = line.payload, line.timestamp.timestamp()
        mark: Hashable = None
        usage = None
        if line.type == "response_item":
            if payload.type.endswith("_output"):
                asked_s = time_s
            elif payload.role not in (None, "assistant"):
                asked_s, start_s, end_s = time_s, None, None
            else:  # the model's own: some versions count its tokens only once the tools have run
                start_s, asked_s = (start_s, asked_s) if end_s else (asked_s, None)
                end_s = time_s
        elif line.type == "turn_context":
            model, asked_s, start_s, end_s = payload.model or model, time_s, None, None
        elif line.type == "compacted":
            is_compacted, asked_s, start_s, end_s = True, time_s, None, None
        elif line.type == "token_usage_record":
            usage, mark = payload.usage, payload.response_id or line.timestamp
        elif payload.type == "token_count" and (info := payload.info):
            if info.total_token_usage != total:
                usage = info.last_token_usage or _rise(total, info.total_token_usage)
            mark = total = info.total_token_usage
        elif line.type not in _KINDS:
            log.skip(Skip.UNKNOWN)
        if not (usage and usage.input_tokens):
            continue
        if unpaired and unpaired[0] != line.type and unpaired[1] == usage:
            calls[-1][0].add(mark)  # newer versions report a call in both ways
            unpaired = None
            continue
        if not end_s:
            start_s, end_s, asked_s = asked_s, time_s, None
        call = LoggedCall(
            session=session,
            agent=agent,
            start_s=start_s or end_s,
            end_s=end_s if start_s else None,
            model=model,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache=cache_use(usage.cached_input_tokens, usage.cache_write_input_tokens),
            after_compaction=is_compacted,
        )
        calls.append(({mark}, call))
        unpaired, is_compacted, start_s, end_s = (line.type, usage), False, None, None
    return calls


def _rise(before: _Usage, after: _Usage) -> _Usage:
    rises = [getattr(after, name) - getattr(before, name) for name in _Usage.__struct_fields__]
    return after if min(rises) < 0 else _Usage(*rises)  # a fall means that counting began anew
