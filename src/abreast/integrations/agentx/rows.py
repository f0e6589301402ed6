"""The lines of the harness's two per-request files, and the request that each describes."""

import itertools
from typing import Annotated, Generic, NamedTuple, TypeVar

from msgspec import Meta, Struct

from abreast.engine.outcome import Planned, record_of
from abreast.records import Record, RoundKey
from abreast.wire.http import Arrivals, Response
from abreast.wire.reading import read_reply
from abreast.wire.reply import Reply
from abreast.wire.timing import hidden_tokens, tpot_s

T = TypeVar("T")

# The note on a record whose counts come from the harness's tokenizer and not from the server.
RETOKENISED = "retokenised"
# The note on a good reply that the harness took for a failure, such as frames without `object`.
REJECTED = "rejected_by_harness"
# The note on a reply that was asked for whole, and so has not been held back.
NOT_STREAMED = "not_streamed"

_Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Amount = Annotated[float, Meta(ge=0, le=2**40)]

_ERROR_KINDS = {
    "ClientPayloadError": "truncated",
    "SSEResponseError": "stream_error",
    "InvalidInferenceResultError": "bad_reply",
    "RequestCancellationError": "cut_off",
    "RequestSendTimeout": "timeout",
    "TimeoutError": "timeout",
    "SocketTimeoutError": "timeout",
    "ConnectionTimeoutError": "connect",
    "ClientConnectorError": "connect",
    "ClientConnectorDNSError": "connect",
    "ClientConnectionResetError": "connection",
    "ClientOSError": "connection",
    "ServerDisconnectedError": "connection",
    "ClientConnectorCertificateError": "tls",
    "ClientConnectorSSLError": "tls",
}


class Metadata(Struct, frozen=True, kw_only=True, gc=False):
    """Which request a line is about. Times are nanoseconds of the wall clock."""

    session_num: int
    request_start_ns: _Whole
    request_end_ns: _Whole
    request_ack_ns: _Whole | None = None
    credit_issued_ns: _Whole | None = None
    x_request_id: str | None = None
    x_correlation_id: str | None = None
    root_correlation_id: str | None = None
    conversation_id: str | None = None
    source_trace_id: str | None = None
    turn_index: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    benchmark_phase: str = "profiling"
    was_cancelled: bool = False


class _Value(Struct, Generic[T], frozen=True, gc=False):
    value: T


class _Time(_Value[T], frozen=True):
    unit: Annotated[str, Meta(pattern="^ms$")] = "ms"


class _Metrics(Struct, frozen=True, gc=False):
    time_to_first_token: _Time[_Amount] | None = None
    time_to_first_output_token: _Time[_Amount] | None = None
    inter_chunk_latency: _Time[list[_Amount]] | None = None
    request_latency: _Time[_Amount] | None = None
    full_decode_duration: _Time[_Amount] | None = None
    http_req_connection_overhead: _Time[_Amount] | None = None
    http_req_connection_reused: _Value[_Amount] | None = None
    input_sequence_length: _Value[_Amount] | None = None
    output_sequence_length: _Value[_Amount] | None = None
    osl_mismatch_diff_pct: _Value[float] | None = None
    usage_prompt_tokens: _Value[_Amount] | None = None
    usage_completion_tokens: _Value[_Amount] | None = None
    usage_reasoning_tokens: _Value[_Amount] | None = None
    usage_prompt_cache_read_tokens: _Value[_Amount] | None = None
    usage_prompt_cache_write_tokens: _Value[_Amount] | None = None


class _Error(Struct, frozen=True):
    message: str = ""
    code: int | None = None
    type: str | None = None


class Row(Struct, frozen=True):
    """A line of `profile_export.jsonl`."""

    metadata: Metadata
    metrics: _Metrics
    error: _Error | None = None


class _Field(Struct, frozen=True, gc=False):
    name: str
    value: str | None = None


class _Arrival(Struct, frozen=True, gc=False):
    perf_ns: _Whole
    packets: list[_Field] = []  # one event of a stream
    text: str | None = None  # or a whole body

    def as_sent(self) -> bytes:
        lines = (f"{field.name}: {field.value or ''}\n" for field in self.packets)
        return (self.text or "".join([*lines, "\n"])).encode()


class _Payload(Struct, frozen=True):
    """Of a request's body only these are read, and so no prompt."""

    stream: bool | None = None
    max_tokens: _Whole | None = None
    max_completion_tokens: _Whole | None = None


class RawRow(Struct, frozen=True):
    """A line of `profile_export_raw.jsonl`."""

    metadata: Metadata
    start_perf_ns: _Whole
    responses: list[_Arrival]
    payload: _Payload | None = None
    status: int | None = None
    response_headers: dict[str, str] | None = None
    error: _Error | None = None


class Request(NamedTuple):
    """A record as our own client would have made it, still without its session and its times."""

    about: Metadata
    record: Record

    @property
    def due_ns(self) -> int:
        """When the harness meant to send it."""
        return self.about.credit_issued_ns or self.about.request_start_ns

    @property
    def end_ns(self) -> int:
        """When its response ended."""
        return self.about.request_start_ns + round(self.record.total_ms * 1e6)


def as_reported(row: Row, key: RoundKey, arm: str) -> Request:
    """Take the harness's word for what happened."""
    metrics, response = row.metrics, _response(row.metadata, row.error, row.metrics)
    if response.failure or response.status != 200:
        return _request(row.metadata, key, arm, response, read_reply(response), None)
    first, last = _seconds(metrics.time_to_first_token), _seconds(metrics.request_latency)
    answered = _seconds(metrics.time_to_first_output_token)
    gaps_ms = metrics.inter_chunk_latency.value if metrics.inter_chunk_latency else []
    times = [] if last is None else [last]
    if first is not None and last is not None and last > first:
        # The gaps add up to the last token's time, give or take their rounding.
        times[:0] = itertools.accumulate((gap / 1e3 for gap in gaps_ms[:-1]), initial=first)
    reply = Reply(
        token_times=times,
        first_answer=answered,
        saw_reasoning=answered != first,
        input_tokens=_count(metrics.usage_prompt_tokens),
        output_tokens=_count(metrics.usage_completion_tokens),
        reasoning_tokens=_count(metrics.usage_reasoning_tokens),
        cached_tokens=_count(metrics.usage_prompt_cache_read_tokens),
        cache_write_tokens=_count(metrics.usage_prompt_cache_write_tokens),
    )
    if first is not None and hidden_tokens(reply):
        reply.notes.add("hidden_reasoning")
    if first is None:
        reply.notes.add(NOT_STREAMED)
    _fill_counts(reply, metrics)
    return _request(row.metadata, key, arm, response, reply, _output_limit(metrics))


def replayed(raw: RawRow, row: Row | None, key: RoundKey, arm: str) -> Request:
    """Read the events themselves. The harness takes a cut stream or an error in one for success."""
    metrics, payload = row.metrics if row else _Metrics(), raw.payload or _Payload()
    error = raw.error or (row.error if row else None)
    response = _response(raw.metadata, error, metrics)
    response.status = raw.status or response.status
    response.headers = {name.lower(): text for name, text in (raw.response_headers or {}).items()}
    response.headers.pop("content-encoding", None)  # the harness has unpacked the body
    if response.status == 200:
        response.pieces = Arrivals(
            ((arrival.perf_ns - raw.start_perf_ns) / 1e9, arrival.as_sent())
            for arrival in raw.responses
        )
    reply = read_reply(response)
    if reply.failure is None:
        _fill_counts(reply, metrics)
        if error:
            reply.notes.add(REJECTED)
    if raw.payload and not payload.stream:
        reply.notes.add(NOT_STREAMED)
    limit = payload.max_completion_tokens or payload.max_tokens
    return _request(raw.metadata, key, arm, response, reply, limit)


def _request(
    about: Metadata, key: RoundKey, arm: str, response: Response, reply: Reply, limit: int | None
) -> Request:
    stream = about.conversation_id or "request"
    planned = Planned(
        key=key,
        phase="measure" if about.benchmark_phase == "profiling" else "warmup",
        session=about.source_trace_id or stream.partition("::")[0],
        stream=stream,
        turn=about.turn_index or 0,
        lane=0,
        origin=0.0,
        due=0.0,
        input_tokens=None,
        output_tokens=0,
    )
    record = record_of(planned, arm, response, reply)
    record.request_id, record.planned_output_tokens = about.x_request_id, limit
    if record.ok and reply.token_times:
        # Unrounded, so that percentiles are the harness's own to the last digit.
        record.ttft_ms, record.e2e_ms = reply.token_times[0] * 1e3, reply.token_times[-1] * 1e3
        record.tpot_ms = (seconds := tpot_s(reply)) and seconds * 1e3
    if NOT_STREAMED in reply.notes or not reply.token_times:
        record.chunks = record.bursts = None
    return Request(about, record)


def _response(about: Metadata, error: _Error | None, metrics: _Metrics) -> Response:
    start, acknowledged = about.request_start_ns, about.request_ack_ns
    reused = metrics.http_req_connection_reused
    # `request_end_ns` is the last event, and the body may end later.
    decode_s = _seconds(metrics.full_decode_duration) or 0
    body_s = (_seconds(metrics.time_to_first_token) or 0) + decode_s
    response = Response(
        ended=max((about.request_end_ns - start) / 1e9, body_s),
        first_byte=None if acknowledged is None else (acknowledged - start) / 1e9,
        reused=bool(reused.value) if reused else None,
    )
    if response.reused is False:
        response.connect_s = _seconds(metrics.http_req_connection_overhead)
    if error is None and about.was_cancelled:
        response.failure = "cut_off", "the harness cancelled it"
    elif error is None:
        response.status = 200
    elif error.code and error.code > 200 and error.type not in _ERROR_KINDS:
        response.status = error.code
        response.pieces.add(response.ended, error.message.encode())
    else:
        kind = _ERROR_KINDS.get(error.type or "", "harness_error")
        response.failure = kind, error.message or error.type or "(no words)"
    return response


def _fill_counts(reply: Reply, metrics: _Metrics) -> None:
    """Let the harness's tokenizer stand in for usage that the server did not report."""
    reported = reply.input_tokens, reply.output_tokens
    if reply.input_tokens is None:
        reply.input_tokens = _count(metrics.input_sequence_length)
    if reply.output_tokens is None:
        reply.output_tokens = _count(metrics.output_sequence_length)
    if reported != (reply.input_tokens, reply.output_tokens):
        reply.notes.add(RETOKENISED)


def _output_limit(metrics: _Metrics) -> int | None:
    """The file has no limit, but it has the length and how far that was from the limit."""
    length, off = metrics.output_sequence_length, metrics.osl_mismatch_diff_pct
    if length is None or off is None or off.value <= -100:
        return None
    return round(length.value / (1 + off.value / 100))


def _seconds(time: _Time[float] | None) -> float | None:
    return None if time is None else time.value / 1e3


def _count(tokens: _Value[float] | None) -> int | None:
    return None if tokens is None else round(tokens.value)
