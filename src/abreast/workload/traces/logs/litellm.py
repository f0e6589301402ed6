"""LiteLLM's StandardLoggingPayload, which its logging callbacks write for each request."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec import Raw, Struct, field

from abreast.workload.traces.calls import LoggedCall, cache_use
from abreast.workload.traces.logs.files import LogFile, Skip, Tokens, parse
from abreast.workload.traces.logs.spool import Found
from abreast.workload.traces.trace import CacheUse

MARK = rb'"call_type"\s*:'

_GENERATES = (
    "completion",
    "messages",
    "responses",
    "generate_content",
    "pass_through",
    "passthrough",
)
_REDACTED = "redacted-by-litellm"


class _Writes(Struct):
    ephemeral_1h_input_tokens: Tokens | None = None


class _Details(Struct):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    cache_creation_tokens: Tokens | None = None
    cache_creation_token_details: _Writes | None = None


class _Usage(Struct):
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None


class _Response(Struct):
    usage: _Usage | None = None


class _Metadata(Struct):
    usage_object: _Usage | None = None
    user_api_key_hash: str | None = None


class _Part(Struct):
    text: str | None = None


class _Message(Struct):
    role: str
    content: str | list[_Part] | None = None


class _Payload(Struct):
    id: str
    call_type: str
    start: float | datetime = field(name="startTime")
    end: float | datetime | None = field(default=None, name="endTime")
    status: str | None = None
    cache_hit: bool | None = None  # in LiteLLM's own cache of replies
    session_id: str | None = None
    trace_id: str | None = None
    model: str | None = None
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    metadata: _Metadata | None = None
    messages: Raw = Raw(b"null")
    response: Raw = Raw(b"null")


def read(logs: Sequence[LogFile]) -> Iterator[Found]:
    """Yield the requests that a model answered with text."""
    for log in logs:
        for payload in log.records(_Payload):
            generates = any(word in payload.call_type for word in _GENERATES)
            if payload.status == "failure" or payload.cache_hit or not generates:
                log.skip(Skip.NO_USAGE)
                continue
            call = LoggedCall(
                session=payload.session_id or payload.trace_id or payload.id,
                start_s=_seconds(payload.start),
                end_s=_seconds(payload.end) if payload.end else None,
                model=payload.model or "",
                input_tokens=payload.prompt_tokens or 0,
                output_tokens=payload.completion_tokens or 0,
                cache=_cache(payload),
                interleaved=True,
            )
            # The id is the server's, and some servers use one again.
            yield Found(f"{payload.id} {call.start_s:.3f}", call, otherwise=_opening(payload))


def _seconds(time: float | datetime) -> float:
    return time.timestamp() if isinstance(time, datetime) else time


def _cache(payload: _Payload) -> CacheUse | None:
    response = parse(payload.response, _Response)
    for usage in (payload.metadata and payload.metadata.usage_object, response and response.usage):
        if usage:
            details = usage.prompt_tokens_details or usage.input_tokens_details or _Details()
            read = usage.cache_read_input_tokens or details.cached_tokens
            written = details.cache_write_tokens or details.cache_creation_tokens
            written = written or usage.cache_creation_input_tokens
            writes = details.cache_creation_token_details or _Writes()
            if found := cache_use(read, written, writes.ephemeral_1h_input_tokens):
                return found
    return None


def _opening(payload: _Payload) -> str | None:
    """Name a conversation by its key and what its user said first.

    Unless the client sends a session id, each request has a `trace_id` of its own.
    """
    said: list[str | None] = []
    for text in parse(payload.messages, list[Raw]) or ():
        message = parse(text, _Message)
        if not message or message.role not in ("system", "developer", "user"):
            break
        if message.role == "user" and (content := message.content):
            said += [content] if isinstance(content, str) else [part.text for part in content]
    if not any(said) or _REDACTED in said:
        return None
    key = payload.metadata and payload.metadata.user_api_key_hash
    return hashlib.sha256(msgspec.json.encode([key, said])).hexdigest()
