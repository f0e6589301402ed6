"""Read a result folder of the AgentX harness, or of AIPerf, into records."""

import codecs
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from abreast.engine.outcome import Planned, record_of
from abreast.errors import InputError
from abreast.files.compression import locate, open_bytes
from abreast.integrations.agentx.rows import (
    Exchange,
    Metadata,
    RawRow,
    Row,
    exchange_of,
    replayed,
)
from abreast.integrations.agentx.summary import (
    RESTORE,
    UNREADABLE,
    HarnessSummary,
    Submission,
    read_summary,
)
from abreast.records import HarnessReport, Record, RoundKey

T = TypeVar("T")

ROWS = "profile_export.jsonl"
RAW_ROWS = "profile_export_raw.jsonl"
SUMMARY = "profile_export_aiperf.json"


@dataclass(frozen=True, kw_only=True)
class Export:
    """One run of the harness. Servers' words in the records are not redacted yet."""

    records: list[Record]  # in the order of sending
    summary: HarnessSummary | None  # None if the harness did not get as far
    started_at: datetime | None
    replayed: int  # records that our own reader judged, from `RAW_ROWS`
    unrecorded_overflows: int  # context overflows that the summary counts and no file holds
    unfinished: str | None  # why the files are not those of a whole run, if they show it

    def report(self, *, official_corpus: bool, with_plugin: bool) -> HarnessReport | None:
        """Return what the harness says about its run, if it got as far."""
        if (summary := self.summary) is None:
            return None
        submission = summary.metadata or Submission()
        hit_percent = summary.theoretical_prefix_cache_hit.avg
        return HarnessReport(
            version=summary.aiperf_version,
            scenario=submission.scenario,
            submission_valid=submission.submission_valid,
            invalid_reasons=list(submission.submission_invalid_reasons),
            official_corpus=official_corpus,
            context_overflows=self.unrecorded_overflows,
            unrecorded_requests=0 if with_plugin else None,  # it writes a row for each
            output_tokens_per_s=summary.output_token_throughput.avg,
            theoretical_cache_hit_rate=None if hit_percent is None else hit_percent / 100,
        )


class _Request(NamedTuple):
    about: Metadata
    record: Record

    @property
    def due_ns(self) -> int:
        return self.about.credit_issued_ns or self.about.request_start_ns

    @property
    def end_ns(self) -> int:
        return self.about.request_start_ns + round(self.record.total_ms * 1e6)


class _Lines:
    """Reads typed lines, one at a time, and remembers whether a file's last one was torn."""

    def __init__(self) -> None:
        self.torn = False

    def read(self, path: Path, kind: type[T]) -> Iterator[T]:
        decoder, number, line = msgspec.json.Decoder(kind), 0, b"\n"
        try:
            with open_bytes(path) as file:
                for number, line in enumerate(file, 1):  # noqa: B007
                    if not line.isspace():
                        yield decoder.decode(line.removeprefix(codecs.BOM_UTF8))
        except UNREADABLE as error:
            if number > 1 and type(error) is msgspec.DecodeError and not line.endswith(b"\n"):
                self.torn = True
                return
            problem = f"is not a line of a harness export ({error})"
            raise InputError(problem, place=f"{path}:{max(number, 1)}", fix=RESTORE) from None


def read_export(folder: Path, key: RoundKey, arm: str) -> Export:
    """Return a result folder's requests as one arm's share of a round.

    A session is `TRACE#N`, the Nth play of that trace, so it has the same name on every arm. What
    follows from the traces (`planned_input_tokens`, `cacheable_tokens`, `session_requests`) is not
    in an export, and stays None.
    """
    rows_path, raw_path = locate(folder, ROWS), locate(folder, RAW_ROWS)
    if rows_path is None:
        fix = "Name the harness's artifact folder, of a run that exported its records."
        raise InputError(f"holds no {ROWS}", place=str(folder), fix=fix)
    summary = read_summary(path) if (path := locate(folder, SUMMARY)) else None
    lines, requests = _Lines(), list[_Request]()
    waiting: dict[str | None, Row] = {}  # for their twins in the raw file
    reads_raw = raw_path is not None and _speaks_chat(summary)
    measured_rows = replays = overflows = 0
    for row in lines.read(rows_path, Row):
        measured_rows += row.metadata.benchmark_phase == "profiling"
        if reads_raw and _id(row) is not None and _id(row) not in waiting:
            waiting[_id(row)] = row
        else:
            requests.append(_request(row.metadata, exchange_of(row), key, arm))
    for raw in lines.read(raw_path, RawRow) if raw_path and reads_raw else ():
        twin = waiting.pop(_id(raw), None)
        if _id(raw) is not None:
            requests.append(request := _request(raw.metadata, replayed(raw, twin), key, arm))
            replays += 1
            overflows += twin is None and _is_measured_overflow(request.record)
    requests += (_request(row.metadata, exchange_of(row), key, arm) for row in waiting.values())

    requests.sort(key=lambda request: request.about.request_start_ns)
    _name_sessions(requests)
    for phase in ("warmup", "measure"):
        _place_in_time([request for request in requests if request.record.phase == phase])
    first_ns = requests[0].about.request_start_ns if requests else None
    skipped = summary.skipped_context_overflow_count.count if summary else 0
    return Export(
        records=[request.record for request in requests],
        summary=summary,
        started_at=None if first_ns is None else datetime.fromtimestamp(first_ns / 1e9, UTC),
        replayed=replays,
        unrecorded_overflows=max(0, skipped - overflows),
        unfinished=_why_unfinished(summary, measured_rows, torn=lines.torn),
    )


def _why_unfinished(summary: HarnessSummary | None, rows: int, *, torn: bool) -> str | None:
    if summary and summary.was_cancelled:
        return "the harness was cancelled"
    counted = summary.request_count.count + summary.error_request_count.count if summary else 0
    if rows < counted:
        return f"{ROWS} has {rows:,} of the {counted:,} requests in its summary"
    return "a file ends in the middle of a line" if torn else None


def _id(row: Row | RawRow) -> str | None:
    return row.metadata.x_request_id


def _is_measured_overflow(record: Record) -> bool:
    return record.phase == "measure" and "context_overflow" in record.notes


def _speaks_chat(summary: HarnessSummary | None) -> bool:
    endpoint = summary.input_config.get("endpoint") if summary else None
    return not isinstance(endpoint, dict) or endpoint.get("type", "chat") == "chat"


def _request(about: Metadata, exchange: Exchange, key: RoundKey, arm: str) -> _Request:
    response, reply, output_limit, streamed = exchange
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
    record.request_id, record.planned_output_tokens = about.x_request_id, output_limit
    if record.ok and reply.token_times:
        # Unrounded, so that percentiles are the harness's own to the last digit.
        record.ttft_ms, record.e2e_ms = reply.token_times[0] * 1e3, reply.token_times[-1] * 1e3
        record.tpot_ms = reply.tpot_s and reply.tpot_s * 1e3
    if not streamed:  # a reply that was asked for whole has not been held back
        record.notes = tuple(sorted({*record.notes, "not_streamed"}))
    if not (streamed and reply.token_times):
        record.chunks = record.bursts = None
    return _Request(about, record)


def _name_sessions(requests: list[_Request]) -> None:
    """Number the plays of each trace in the order in which the harness started them."""
    plays: dict[object, list[_Request]] = defaultdict(list)
    for request in sorted(
        requests, key=lambda request: (request.due_ns, request.about.session_num)
    ):
        about = request.about
        # Before there were subagents, a conversation was a whole session.
        plays[about.root_correlation_id or about.x_correlation_id or id(request)].append(request)
    numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
    for play in plays.values():
        # Plays of warm-up alone are counted apart, so that their number cannot shift the pairs.
        measured = any(request.record.phase == "measure" for request in play)
        prefix = f"{play[0].record.session}#{'' if measured else 'warmup'}"
        name = f"{prefix}{next(numbers[prefix])}"
        for request in play:
            request.record.session = name


def _place_in_time(requests: list[_Request]) -> None:
    """Give one phase's requests, which are in the order of sending, their times and lanes."""
    origin_ns = min((request.due_ns for request in requests), default=0)
    session_ends: dict[str, int] = defaultdict(int)
    for request in requests:
        session = request.record.session
        session_ends[session] = max(session_ends[session], request.end_ns)
    open_ends: list[int] = []
    lanes: dict[str, int] = {}
    lane_ends: list[tuple[int, int]] = []
    for request in requests:
        record, sent_ns = request.record, request.about.request_start_ns
        record.due_s = round((request.due_ns - origin_ns) / 1e9, 6)
        record.sent_s = round((sent_ns - origin_ns) / 1e9, 6)
        while open_ends and open_ends[0] <= sent_ns:
            heapq.heappop(open_ends)
        heapq.heappush(open_ends, request.end_ns)
        record.in_flight = len(open_ends)
        if record.session not in lanes:
            # An export names no lane, so a session takes the one that has been free for longest.
            is_free = lane_ends and lane_ends[0][0] <= sent_ns
            lanes[record.session] = heapq.heappop(lane_ends)[1] if is_free else len(lane_ends)
            heapq.heappush(lane_ends, (session_ends[record.session], lanes[record.session]))
        record.lane = lanes[record.session]
