"""opencode's database, in either layout, its earlier JSON files, and its exports."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from abreast.workload.traces.calls import LoggedCall, cache_use
from abreast.workload.traces.logs.files import SQLITE, LogFile, Skip, Tokens, parse
from abreast.workload.traces.logs.spool import Found, temporary_database
from abreast.workload.traces.logs.threads import ancestry

MARK = rb'\A%b|"(?:id|sessionID)"\s*:\s*"ses_' % SQLITE

# A message is completed only once its tools have run. Its parts tell when the model was done.
_MESSAGES = {
    "message": """
        SELECT session_id, data, (
            SELECT max(coalesce(
                json_extract(data, '$.state.time.start'), json_extract(data, '$.time.end')))
            FROM part WHERE message_id = message.id AND json_valid(data))
        FROM message""",
    "session_message": "SELECT session_id, data, NULL FROM session_message"
    " WHERE type = 'assistant'",
}


class _Cache(Struct):
    read: Tokens = 0
    write: Tokens = 0


class _Usage(Struct):
    input: Tokens = 0
    output: Tokens = 0
    reasoning: Tokens = 0
    total: Tokens | None = None
    cache: _Cache = field(default_factory=_Cache)


class _Time(Struct):
    created: float = 0
    completed: float | None = None


class _Model(Struct):
    id: str = ""


class _Record(Struct):
    """A session, a message, a part of one, or an export of a session and its messages."""

    id: str = ""
    session: str = field(default="", name="sessionID")
    part_of: str | None = field(default=None, name="messageID")
    parent: str | None = field(default=None, name="parentID")
    role: str | None = None
    time: _Time = field(default_factory=_Time)
    model_id: str = field(default="", name="modelID")
    model: _Model = field(default_factory=_Model)
    tokens: _Usage = field(default_factory=_Usage)
    summary: object = None  # true for the call that compacts
    info: "_Record | None" = None
    messages: "list[_Record]" = []


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield the replies. A fork's or a migration's copy keeps its time and tokens, not its id."""
    parents: dict[str, str | None] = {}
    with temporary_database() as held:  # until every session's parent is known
        held.execute("CREATE TABLE replies (session, start, record)")
        for log in logs:
            for record in _rows(log) if log.head() == SQLITE else _objects(log):
                if record.id.startswith("ses_"):
                    parents[record.id] = record.parent
                elif record.role == "assistant":
                    row = record.session, record.time.created, msgspec.json.encode(record)
                    held.execute("INSERT INTO replies VALUES (?, ?, ?)", row)
                elif record.role != "user" and not record.part_of:
                    log.skip(Skip.UNKNOWN)
        compacted: set[str] = set()
        for (text,) in held.execute("SELECT record FROM replies ORDER BY start, rowid"):
            reply = msgspec.json.decode(text, type=_Record)
            call = _call(reply, ancestry(reply.session, parents.get)[-1])
            call.after_compaction = reply.session in compacted
            (compacted.add if reply.summary is True else compacted.discard)(reply.session)
            yield Found(f"{call.start_s} {call.input_tokens} {call.output_tokens}", call)


def _objects(log: LogFile) -> Iterator[_Record]:
    for record in log.records(_Record):
        yield from (each.info or each for each in (record, *record.messages))


def _rows(log: LogFile) -> Iterator[_Record]:
    # With no write-ahead log nobody has it open, and then reading need not make one beside it.
    mode = "mode=ro" if Path(f"{log.path.resolve()}-wal").exists() else "immutable=1"
    address = f"{log.path.resolve().as_uri()}?{mode}"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if not (tables & {*_MESSAGES} and (sessions := tables & {"session", "session_v2"})):
                log.skip(Skip.UNRELATED)
                return
            for table in sorted(sessions):
                for name, parent in database.execute(f"SELECT id, parent_id FROM {table}"):
                    yield _Record(id=name, parent=parent)
            for table in sorted(tables & {*_MESSAGES}):
                for session, text, done in database.execute(_MESSAGES[table]):
                    if record := parse(text, _Record):
                        record.session, record.role = session, record.role or "assistant"
                        record.time.completed = done or record.time.completed
                        yield record
                    else:
                        log.skip(Skip.DAMAGED)
    except sqlite3.Error:
        log.skip(Skip.UNREADABLE)
    log.advance(log.size)


def _call(reply: _Record, session: str) -> LoggedCall:
    usage, time = reply.tokens, reply.time
    tokens = usage.input + usage.cache.read + usage.cache.write
    includes_reasoning = usage.total == tokens + usage.output  # as in earlier versions
    return LoggedCall(
        session=session,
        agent="" if reply.session == session else reply.session,
        start_s=time.created / 1000,
        end_s=time.completed and time.completed / 1000,
        model=reply.model_id or reply.model.id,
        input_tokens=tokens,
        output_tokens=usage.output + (0 if includes_reasoning else usage.reasoning),
        cache=cache_use(usage.cache.read, usage.cache.write),
    )
