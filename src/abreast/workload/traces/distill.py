"""Rewrite a Weka corpus, a trace at a time, as a smaller one that the official harness accepts."""

import math
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from abreast.errors import InputError, some
from abreast.files.hub import Fetched
from abreast.workload.traces.distill_trace import Shrunk, shrink
from abreast.workload.traces.notes import Tally
from abreast.workload.traces.plan import plan_session
from abreast.workload.traces.reader import CorpusReader
from abreast.workload.traces.scaling import scale_recorded
from abreast.workload.traces.streams import find_streams
from abreast.workload.traces.trace import Trace
from abreast.workload.traces.weka import SubagentTime

_PAUSES = (
    "Pauses left at just over an hour, since a shorter one would join two conversations "
    "(replay with an idle cap)"
)
_REPLIES = "Opening replies left at 65 tokens, since a shorter one would pass for a preamble"
_PROMPTS = "Prompts rounded up, since their last message would vanish and the roles change"
_RENAMED = "Hidden chains whose label (aux, fa or wg) changes, which has no effect on the replay"
_UNFAITHFUL = "Traces whose streams, waits or whole blocks could not be kept exactly"


class Rules(Struct, frozen=True, kw_only=True):
    """How to shrink a corpus. The defaults leave lengths and times alone, and keep every trace."""

    scale: int = 1  # divides lengths and block size
    time_scale: float = 1  # divides all times
    idle_cap_s: float | None = None  # the longest gap with no call in flight, after that
    output_below: int | None = None  # keep traces with fewer output tokens, after scaling
    max_context: int | None = None  # keep traces whose requests all fit, as `open_corpus` does
    subagent_time: SubagentTime = "auto"


class Rewritten(Struct, frozen=True):
    """What became of a corpus."""

    source_sha256: str
    kept: list[str]  # trace ids, in file order
    over_output: list[str]
    over_context: list[str]
    notes: list[str]  # on departures from the plain rules
    ignored: list[str]  # a note on the entries of a folder that are not traces, if it has any


def rewrite(
    source: Path | Fetched | str, out: Path, rules: Rules, *, file_each: bool = False
) -> Rewritten:
    """Write a scaled corpus to the new file `out`, as JSONL.

    With `file_each`, `out` is a new folder with one JSON file for each trace, named in order.
    Mistakes in the source raise `InputError`, and failures to write `OSError`. Either may leave
    part of the output, so write into a folder that is discarded on failure.
    """
    rewriter = _Rewriter(source, rules)
    if file_each:
        out.mkdir()
        for number, line in enumerate(rewriter.lines()):
            (out / f"{number:07}.json").write_bytes(line)
    else:
        with out.open("xb") as file:
            file.writelines(rewriter.lines())
    return rewriter.outcome()


class _Rewriter:
    def __init__(self, source: Path | Fetched | str, rules: Rules) -> None:
        self._source, self._rules = source, rules
        self._reader = CorpusReader(source, rules.scale, rules.subagent_time)
        self._kept: list[str] = []
        self._over_output: dict[str, int] = {}  # with each trace's total, or its peak
        self._over_context: dict[str, int] = {}
        self._notes = Tally((_UNFAITHFUL, _PAUSES, _REPLIES, _PROMPTS, _RENAMED))
        self._dropped_keys: set[str] = set()

    def lines(self) -> Iterator[bytes]:
        rules = self._rules
        idle_cap_s = math.inf if rules.idle_cap_s is None else rules.idle_cap_s
        for document, trace in self._reader:
            if self._fits_output(trace) and self._fits_context(trace):
                shrunk = shrink(document, trace, rules.scale, rules.time_scale, idle_cap_s)
                if not shrunk.added_output or self._fits_output(trace, shrunk.added_output):
                    self._tally(trace.id, shrunk)
                    yield shrunk.line
        if not self._kept:
            raise self._nothing_kept()

    def outcome(self) -> Rewritten:
        notes = self._notes.sentences()
        if self._dropped_keys:
            keys = some(sorted(self._dropped_keys))
            notes.append(f"Keys dropped where the format does not allow them: {keys}.")
        return Rewritten(
            self._reader.sha256,
            self._kept,
            list(self._over_output),
            list(self._over_context),
            notes,
            self._reader.notes,
        )

    def _fits_output(self, trace: Trace, added: int = 0) -> bool:
        rules = self._rules
        if rules.output_below is not None:
            calls = trace.all_calls()
            total = sum(scale_recorded(call, trace.block_size, rules.scale)[1] for call in calls)
            if total + added >= rules.output_below:
                self._over_output[trace.id] = total + added
                return False
        return True

    def _fits_context(self, trace: Trace) -> bool:
        rules = self._rules
        if rules.max_context is not None:
            turns = plan_session(trace, find_streams(trace), rules.scale).turns
            peak = max(turn.input_tokens + turn.output_tokens for turn in turns)
            if peak > rules.max_context:
                self._over_context[trace.id] = peak
                return False
        return True

    def _tally(self, trace_id: str, shrunk: Shrunk) -> None:
        self._kept.append(trace_id)
        self._dropped_keys |= shrunk.dropped_keys
        for note, count in (
            (_UNFAITHFUL, int(not shrunk.is_faithful)),
            (_PAUSES, shrunk.long_pauses),
            (_REPLIES, shrunk.long_replies),
            (_PROMPTS, shrunk.longer_prompts),
            (_RENAMED, shrunk.renamed_streams if shrunk.is_faithful else 0),
        ):
            self._notes.add(note, trace_id, count)

    def _nothing_kept(self) -> InputError:
        rules = self._rules
        if self._over_context:
            problem = f"no trace that is left fits a context of {rules.max_context:,} tokens"
            fix = f"The smallest needs {min(self._over_context.values()):,}"
        else:
            problem = f"no trace asks for fewer than {rules.output_below:,} output tokens"
            fix = f"The smallest asks for {min(self._over_output.values()):,}"
        return InputError(
            f"{problem} at scale {rules.scale}",
            place=str(self._source),
            fix=f"{fix}: raise the limit or the scale.",
        )
