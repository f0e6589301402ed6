"""Read a result folder of the AgentX harness, or of AIPerf, into records."""

import codecs
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from abreast.errors import InputError
from abreast.files.compression import locate, open_bytes
from abreast.integrations.agentx.rows import RawRow, Request, Row, as_reported, replayed
from abreast.integrations.agentx.summary import RESTORE, UNREADABLE, HarnessSummary, read_summary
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
        hit_percent = summary.theoretical_prefix_cache_hit.avg
        return HarnessReport(
            version=summary.aiperf_version,
            scenario=summary.metadata.scenario,
            submission_valid=summary.metadata.submission_valid,
            invalid_reasons=list(summary.metadata.submission_invalid_reasons),
            official_corpus=official_corpus,
            context_overflows=self.unrecorded_overflows,
            unrecorded_requests=0 if with_plugin else None,  # it writes a row for each
            output_tokens_per_s=summary.output_token_throughput.avg,
            theoretical_cache_hit_rate=None if hit_percent is None else hit_percent / 100,
        )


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
    endpoint = summary.input_config.get("endpoint") if summary else None
    speaks_chat = not isinstance(endpoint, dict) or endpoint.get("type", "chat") == "chat"
    torn: list[Path] = []
    rows, requests, overflows = list(_lines(rows_path, Row, torn)), list[Request](), 0
    measured_rows = sum(row.metadata.benchmark_phase == "profiling" for row in rows)
    without_twin = dict(enumerate(rows))
    numbers = {row.metadata.x_request_id: number for number, row in without_twin.items()}
    for raw in _lines(raw_path, RawRow, torn) if raw_path and speaks_chat else ():
        if (request_id := raw.metadata.x_request_id) is not None:
            twin = without_twin.pop(numbers.get(request_id, -1), None)
            requests.append(request := replayed(raw, twin, key, arm))
            if twin is None and request.record.phase == "measure":
                overflows += "context_overflow" in request.record.notes
    replays = len(requests)
    requests += (as_reported(row, key, arm) for row in without_twin.values())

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
        unfinished=_why_unfinished(summary, measured_rows, torn=bool(torn)),
    )


def _lines(path: Path, kind: type[T], torn: list[Path]) -> Iterator[T]:
    """Yield a file's typed lines, and add it to `torn` if it ends in the middle of one."""
    decoder, number, line = msgspec.json.Decoder(kind), 0, b"\n"
    try:
        with open_bytes(path) as file:
            for number, line in enumerate(file, 1):  # noqa: B007
                if not line.isspace():
                    yield decoder.decode(line.removeprefix(codecs.BOM_UTF8))
    except UNREADABLE as error:
        if number <= 1 or type(error) is not msgspec.DecodeError or line.endswith(b"\n"):
            problem = f"is not a line of a harness export ({error})"
            raise InputError(problem, place=f"{path}:{max(number, 1)}", fix=RESTORE) from None
        torn.append(path)


def _why_unfinished(summary: HarnessSummary | None, rows: int, *, torn: bool) -> str | None:
    if summary and summary.was_cancelled:
        return "the harness was cancelled"
    counted = summary.request_count.count + summary.error_request_count.count if summary else 0
    if rows < counted:
        return f"{ROWS} has {rows:,} of the {counted:,} requests in its summary"
    return "a file ends in the middle of a line" if torn else None


def _name_sessions(requests: list[Request]) -> None:
    """Number the plays of each trace in the order in which the harness started them."""
    plays: dict[object, list[Request]] = defaultdict(list)
    for request in sorted(requests, key=lambda each: (each.due_ns, each.about.session_num)):
        about = request.about
        # Before there were subagents, a conversation was a whole session.
        plays[about.root_correlation_id or about.x_correlation_id or id(request)].append(request)
    earlier = Counter[str]()
    for play in plays.values():
        # Plays of warm-up alone are counted apart, so that their number cannot shift the pairs.
        measured = any(request.record.phase == "measure" for request in play)
        prefix = f"{play[0].record.session}#{'' if measured else 'warmup'}"
        for request in play:
            request.record.session = f"{prefix}{earlier[prefix]}"
        earlier[prefix] += 1


def _place_in_time(requests: list[Request]) -> None:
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
