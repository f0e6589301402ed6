"""Write made-up calls as each tool would log them, with `words` wherever a log has text."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime
from typing import NamedTuple

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC).timestamp()


class Made(NamedTuple):
    start: float
    end: float
    tokens: int
    read: int
    out: int
    model: str = "gpt-5"


def conversation(count=3, start=NOON, model="gpt-5", first=1024, step=256):
    return [
        Made(start + 10 * n, start + 10 * n + 2, size, (size - step) * bool(n), 5 + n, model)
        for n, size in enumerate(range(first, first + count * step, step))
    ]


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(record, ensure_ascii=False, separators=(",", ":")) for record in records)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def claude_code(calls, name="s", words="w", agent=None, output=None):
    common = {"sessionId": name, "isSidechain": bool(agent), "cwd": f"/{words}", "gitBranch": words}
    common |= {"agentId": agent} if agent else {}
    parent = None
    for call in calls:
        key = f"{words}{call.start}"
        usage = {"input_tokens": 4, "cache_read_input_tokens": call.read}
        usage["cache_creation_input_tokens"] = call.tokens - call.read - 4
        reply = {"id": key, "model": call.model, "content": [{"type": "text", "text": words}]}
        for number, (kind, time, message) in enumerate(
            [
                ("user", call.start, {"content": output or words}),
                ("assistant", call.start + 0.5, reply | {"usage": usage | {"output_tokens": 1}}),
                ("assistant", call.end, reply | {"usage": usage | {"output_tokens": call.out}}),
            ]
        ):
            record = {"parentUuid": parent, "type": kind, "timestamp": stamp(time)}
            yield record | common | {"message": message, "uuid": (parent := f"{key}/{number}")}


def codex(calls, name="s", words="w", output=None, records=True, **meta):
    def line(time, kind, **payload):
        return {"timestamp": stamp(time), "type": kind, "payload": payload}

    yield line(calls[0].start, "session_meta", id=name, cwd=f"/{words}", **meta)
    total = {}
    for call in calls:
        usage = {"input_tokens": call.tokens, "cached_input_tokens": call.read}
        usage["output_tokens"] = call.out
        total = {kind: total.get(kind, 0) + count for kind, count in usage.items()}
        yield line(call.start - 1, "turn_context", model=call.model, cwd=words)
        yield line(call.start, "response_item", type="function_call_output", output=output or words)
        yield line(call.end, "response_item", type="function_call", arguments=words)
        if records:
            yield line(call.end, "token_usage_record", response_id=f"{name}{total}", usage=usage)
        info = {"total_token_usage": total, "last_token_usage": usage}
        yield from [line(call.end + 3, "event_msg", type="token_count", info=info)] * 2


def pi(calls, name="s", words="w", output=None):
    yield {"type": "session", "id": name, "timestamp": stamp(calls[0].start), "cwd": words}
    for call in calls:
        asked = {"role": "toolResult", "content": output or words}
        usage = {"input": call.tokens - call.read, "cacheRead": call.read, "output": call.out}
        reply = {"role": "assistant", "model": call.model, "usage": usage, "provider": words}
        yield {"type": "message", "timestamp": stamp(call.start), "message": asked}
        reply["timestamp"] = call.start * 1000
        yield {"type": "message", "timestamp": stamp(call.end), "message": reply}


def opencode(calls, name="s", words="w", parent=None):
    yield {"id": f"ses_{name}", "title": words, "parentID": parent and f"ses_{parent}"}
    for call in calls:
        tokens = {"input": call.tokens - call.read, "output": call.out - 2, "reasoning": 2}
        yield {
            "id": f"msg_{name}{call.start}",
            "sessionID": f"ses_{name}",
            "role": "assistant",
            "modelID": call.model,
            "path": {"cwd": words},
            "time": {"created": call.start * 1000, "completed": call.end * 1000},
            "tokens": tokens | {"cache": {"read": call.read, "write": 0}},
        }


def opencode_database(path, records, version=1):
    """In the first layout, each reply is followed by a tool that runs for 5 s."""
    sessions = "session" if version == 1 else "session_v2"
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            f"PRAGMA synchronous = OFF; CREATE TABLE {sessions} (id, parent_id, title);"
            "CREATE TABLE message (id, session_id, data); CREATE TABLE part (message_id, data);"
            "CREATE INDEX parts ON part (message_id);"
            "CREATE TABLE session_message (id, session_id, type, data);"
        )
        for record in map(dict, records):
            name = record.pop("id")
            if "role" not in record:
                row = name, record["parentID"], record["title"]
                database.execute(f"INSERT INTO {sessions} VALUES (?, ?, ?)", row)
            elif version == 1:
                done = record["time"]["completed"]
                record["time"] = record["time"] | {"completed": done + 5000}
                row = name, record.pop("sessionID"), json.dumps(record)
                database.execute("INSERT INTO message VALUES (?, ?, ?)", row)
                tool = {"state": {"time": {"start": done, "end": done + 5000}}}
                database.execute("INSERT INTO part VALUES (?, ?)", (name, json.dumps(tool)))
            else:
                record["model"] = {"id": record.pop("modelID")}
                row = name, record.pop("sessionID"), record.pop("role"), json.dumps(record)
                database.execute("INSERT INTO session_message VALUES (?, ?, ?, ?)", row)
    return path


def span(name, trace, parent=None, times=(NOON, NOON), **attributes):
    def value(each):
        return {"intValue": str(each)} if isinstance(each, int) else {"stringValue": each}

    listed = [{"key": f"gen_ai.{key}", "value": value(each)} for key, each in attributes.items()]
    about = {"traceId": trace, "spanId": name, "parentSpanId": parent, "attributes": listed}
    about["startTimeUnixNano"], about["endTimeUnixNano"] = (str(int(t * 10**9)) for t in times)
    return {"resourceSpans": [{"scopeSpans": [{"spans": [about]}]}]}


def otel(calls, name="s", words="w", parent="root", output=None):
    for call in calls:
        about = {"operation.name": "chat", "request.model": call.model, "agent.name": words}
        about |= {"usage.input_tokens": call.tokens, "usage.output_tokens": call.out}
        about |= {"usage.cache_read.input_tokens": call.read, "input.messages": output or words}
        yield span(f"{words}{call.start}", name, parent, call[:2], **about)
    sums = {"usage.input_tokens": 10**5, "usage.output_tokens": 9, "conversation.id": name}
    above = None if parent == "root" else "root"
    yield span(parent, name, above, **{"operation.name": "invoke_agent"}, **sums)


def litellm(calls, name="s", words="w", output=None):
    for call in calls:
        reply = {"role": "assistant", "content": output or words}
        yield {
            "id": f"{words}{call.start}",
            "trace_id": name or f"{call.start}",
            "call_type": "acompletion",
            "status": "success",
            "startTime": call.start,
            "endTime": call.end,
            "model": call.model,
            "prompt_tokens": call.tokens,
            "completion_tokens": call.out,
            "metadata": {"user_api_key_hash": words, "requester_custom_headers": {words: words}},
            "messages": [{"role": "user", "content": words}, reply],
            "response": {"usage": {"prompt_tokens_details": {"cached_tokens": call.read}}},
        }


def mooncake(calls, name="s", words="w"):
    for call in calls:
        hashes = [0xFEEDFACE12345678 + 99 * n for n in range(-(-call.tokens // 512))]
        lengths = {"input_length": call.tokens, "output_length": call.out}
        yield {"timestamp": call.start * 1000, **lengths, "hash_ids": hashes, name: words}


FORMATS = {
    "claude-code": claude_code,
    "codex": codex,
    "opencode": opencode,
    "pi": pi,
    "otel": otel,
    "litellm": litellm,
    "mooncake": mooncake,
}
