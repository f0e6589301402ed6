"""Read a mix of logs, and write their calls as one file of traces."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Protocol

from msgspec import Struct

from abreast.errors import InputError
from abreast.workload.traces.calls import DAY_S, LoggedCall, whole_input
from abreast.workload.traces.logs import claude_code, codex, litellm, mooncake, opencode, otel, pi
from abreast.workload.traces.logs.files import LogFile, Skip, Tally, find_logs
from abreast.workload.traces.logs.periods import ALWAYS, Period, spans_of
from abreast.workload.traces.logs.spool import Found, Spool, temporary_database
from abreast.workload.traces.weka import MAX_INPUT_TOKENS, MAX_OUTPUT_TOKENS
from abreast.workload.traces.writer import TraceWriter


class LogFormat(Protocol):
    """What a format's module defines."""

    MARK: bytes  # a pattern that its files show early. The format whose mark comes first has a file

    def read(self, logs: Sequence[LogFile]) -> Iterator[Found]:
        """Yield the calls in all its files, with their times since 1970."""


LOG_FORMATS: dict[str, LogFormat] = {
    "claude-code": claude_code,
    "codex": codex,
    "opencode": opencode,
    "pi": pi,
    "otel": otel,
    "litellm": litellm,
    "mooncake": mooncake,
}
_AGENTS = "claude-code", "codex", "opencode", "pi"  # the others are exports
_UNDATED = "mooncake"

_MARKS = re.compile(b"|".join(b"(%b)" % each.MARK for each in LOG_FORMATS.values()))
# One call dated 1970 would turn the times of the others into calendar dates.
_POSSIBLE_S = (50 * 365 * DAY_S, 130 * 365 * DAY_S)
_READING_SHARE = 0.8  # of an import's time


class Imported(Struct, kw_only=True):
    """What was imported from one format."""

    traces: int = 0
    calls: int = 0
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    span_s: float = 0


class Skipped(Struct, frozen=True):
    """One kind of thing that is not in the traces."""

    kind: str
    what: str
    count: int
    first: str | None  # a file and line


class ImportedTraces(Struct, frozen=True, kw_only=True):
    """What an import wrote and left out. Unlike the traces, it names paths and private models."""

    folder: str
    traces: int
    subagents: int
    calls: int
    input_tokens: int
    output_tokens: int
    formats: dict[str, Imported]
    models: dict[str, str]  # each logged name, and what the traces call it
    hidden_models: list[str]
    skipped: list[Skipped]


class Importer:
    """One import. `on_progress` is told the share that is done, and the calls found so far."""

    def __init__(
        self, model_names: Mapping[str, str], on_progress: Callable[[float, int], None]
    ) -> None:
        self._writer, self._on_progress = TraceWriter(model_names), on_progress
        self._tally = Tally()
        self._formats: dict[str, Imported] = {}
        self._calls = self._bytes = self._bytes_read = 0

    def run(self, sources: Sequence[Path], out: IO[bytes], chosen: Period) -> None:
        """Write a trace to a line, of the calls that started in the `chosen` period."""
        with temporary_database() as database:
            spool = Spool(database)
            for name, logs in self._sorted_out(sources).items():
                spool.add(name, self._sound_calls(name, logs))
            self._tally.add(Skip.REPEATED, count=self._calls - len(spool))
            spans_s = spans_of(spool.periods(), _AGENTS, chosen)
            if chosen != ALWAYS:
                dropped = spool.keep_between(max(chosen.start_s, _POSSIBLE_S[0]), chosen.end_s)
                self._tally.add(Skip.OTHER_DATE, count=dropped)
            self._calls = len(spool)
            self._write(spool, spans_s, out)
        if not self._calls:
            why = "".join(f". {each.what}: {each.count:,}" for each in self._skipped())
            fix = f"Give logs of one of: {', '.join(LOG_FORMATS)}."
            if Skip.OTHER_DATE in self._tally.counts:
                fix = "Choose other dates."
            raise InputError(f"no calls found{why}", place=", ".join(map(str, sources)), fix=fix)

    def result(self, folder: Path) -> ImportedTraces:
        """Return the account of a finished import."""
        formats, models = self._formats, self._writer.models
        return ImportedTraces(
            folder=str(folder),
            traces=self._writer.traces,
            subagents=self._writer.subagents,
            calls=self._calls,
            input_tokens=sum(each.input_tokens for each in formats.values()),
            output_tokens=sum(each.output_tokens for each in formats.values()),
            formats=dict(sorted(formats.items())),
            models=models.shown,
            hidden_models=models.hidden,
            skipped=self._skipped(),
        )

    def _sorted_out(self, sources: Sequence[Path]) -> dict[str, list[LogFile]]:
        by_format: dict[str, list[LogFile]] = defaultdict(list)
        for log in list(find_logs(sources, self._tally)):
            self._on_progress(0, 0)
            try:
                match = _MARKS.search(log.head())
            except OSError:
                log.skip(Skip.UNREADABLE)
                continue
            if match and match.lastindex:
                by_format[list(LOG_FORMATS)[match.lastindex - 1]].append(log)
                log.advance = self._advance
                self._bytes += log.size
            else:
                log.skip(Skip.UNRELATED)
        return by_format

    def _sound_calls(self, name: str, logs: list[LogFile]) -> Iterator[Found]:
        for found in LOG_FORMATS[name].read(logs):
            if reason := _fault(found.call, is_dated=name != _UNDATED):
                self._tally.add(reason)
            else:
                self._calls += 1
                yield found

    def _advance(self, size: int) -> None:
        self._bytes_read += size
        self._on_progress(_READING_SHARE * self._bytes_read / max(1, self._bytes), self._calls)

    def _write(self, spool: Spool, spans_s: dict[str, float], out: IO[bytes]) -> None:
        written = 0
        for name, calls in spool.sessions():
            total = self._formats.setdefault(name, Imported(span_s=spans_s[name]))
            total.calls += len(calls)
            total.input_tokens += sum(call.input_tokens for call in calls)
            total.output_tokens += sum(call.output_tokens for call in calls)
            for trace in self._writer.session(calls, total.span_s):
                out.writelines((trace, b"\n"))
                total.traces += 1
            written += len(calls)
            self._on_progress(1 - (1 - _READING_SHARE) * (1 - written / self._calls), self._calls)

    def _skipped(self) -> list[Skipped]:
        counts, places = self._tally.counts, self._tally.places
        found = (reason for reason in Skip if reason in counts)
        return [Skipped(r.name.lower(), r.value, counts[r], places[r] or None) for r in found]


def _fault(call: LoggedCall, *, is_dated: bool) -> Skip | None:
    """Return why a call cannot be in a trace. Mend what is plainly meant otherwise."""
    call.input_tokens = whole_input(call.input_tokens, call.cache)
    if call.end_s is not None and not 0 <= call.end_s - call.start_s < DAY_S:
        call.end_s = None
    earliest_s, latest_s = _POSSIBLE_S if is_dated else (0, _POSSIBLE_S[1])
    if not call.input_tokens:
        return Skip.NO_USAGE
    if call.input_tokens > MAX_INPUT_TOKENS or call.output_tokens > MAX_OUTPUT_TOKENS:
        return Skip.TOO_LARGE
    return None if earliest_s <= call.start_s < latest_s else Skip.NO_TIME
