"""Rewrite a corpus as a smaller one that the official harness accepts, with a data card."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from msgspec import Struct

from abreast.errors import InputError, first_few
from abreast.files.hub import DATA_CARD, Fetched
from abreast.workload.traces.corpus import CorpusStats, sentences
from abreast.workload.traces.distill_trace import Departure, output_tokens, shrink
from abreast.workload.traces.plan import plan_session
from abreast.workload.traces.sources import CorpusReader
from abreast.workload.traces.streams import find_streams
from abreast.workload.traces.trace import SubagentTime

_TOTALS = (
    "traces",
    "main_turns",
    "subagent_groups",
    "subagent_inner_requests",
    "total_model_requests",
    "total_input_tokens",
    "total_output_tokens",
)
_FRONT_MATTER = re.compile(r"---\s*\n(.*?)\n---", re.DOTALL)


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
    ignored: list[str]  # notes on the files and records of the source that are not traces


def rewrite(
    source: Path | Fetched | str, out: Path, rules: Rules, *, file_each: bool = False
) -> Rewritten:
    """Write a scaled corpus to the new file `out`, as JSONL.

    With `file_each`, `out` is a new folder with one JSON file for each trace, named in order.
    Mistakes in the source raise `InputError`, and failures to write `OSError`. Either may leave
    part of the output, so write into a folder that is discarded on failure.
    """
    reader = CorpusReader(source, rules.scale, rules.subagent_time)
    kept: list[str] = []
    over_output: dict[str, int] = {}  # with each trace's total, or its peak
    over_context: dict[str, int] = {}
    tally: dict[str, list[str]] = {departure: [] for departure in Departure}
    dropped_keys: set[str] = set()
    output_below = rules.output_below or math.inf
    idle_cap_s = math.inf if rules.idle_cap_s is None else rules.idle_cap_s
    if file_each:
        out.mkdir()
    else:
        out.touch(exist_ok=False)
    for document, trace in reader:
        if (output := output_tokens(trace, rules.scale)) >= output_below:
            over_output[trace.id] = output
            continue
        if rules.max_context:
            peak = plan_session(trace, find_streams(trace), rules.scale).peak_context
            if peak > rules.max_context:
                over_context[trace.id] = peak
                continue
        shrunk = shrink(document, trace, rules.scale, rules.time_scale, idle_cap_s)
        if shrunk.output_tokens >= output_below:
            over_output[trace.id] = shrunk.output_tokens
            continue
        with (out / f"{len(kept):07}.json" if file_each else out).open("ab") as file:
            file.write(shrunk.line)
        kept.append(trace.id)
        dropped_keys |= shrunk.dropped_keys
        for departure in shrunk.departures:
            tally[departure].append(trace.id)
    if not kept:
        raise _nothing_kept(str(source), rules, over_output, over_context)
    notes = sentences(tally)
    if dropped_keys:
        keys = first_few(sorted(dropped_keys))
        notes.append(f"Keys dropped where the format does not allow them: {keys}.")
    return Rewritten(reader.sha256, kept, [*over_output], [*over_context], notes, reader.notes)


def _nothing_kept(
    place: str, rules: Rules, over_output: dict[str, int], over_context: dict[str, int]
) -> InputError:
    if over_context:
        problem = f"no trace that is left fits a context of {rules.max_context:,} tokens"
        fix = f"The smallest needs {min(over_context.values()):,}"
    else:
        problem = f"no trace asks for fewer than {rules.output_below:,} output tokens"
        fix = f"The smallest asks for {min(over_output.values()):,}"
    fix += ": raise the limit or the scale."
    return InputError(f"{problem} at scale {rules.scale}", place=place, fix=fix)


def stats_text(stats: CorpusStats) -> str:
    """Return `stats.txt`."""
    return "".join(f"{key}: {getattr(stats, key)}\n" for key in _TOTALS)


def licence_of(source: Path | Fetched) -> str | None:
    """Return the licence in the data card of a data set or a folder, or next to a file."""
    if isinstance(source, Fetched):
        card = source.card
    else:
        card = (source if source.is_dir() else source.parent) / DATA_CARD
    try:
        match = _FRONT_MATTER.match(card.read_text(encoding="utf-8-sig"))
        fields = yaml.safe_load(match[1]) if match else None
    except (OSError, ValueError, yaml.YAMLError):
        return None
    licence = fields.get("license") if isinstance(fields, dict) else None
    if isinstance(licence, list):
        licence = ", ".join(map(str, licence))
    return licence if isinstance(licence, str) and licence not in ("", "unknown") else None


def data_card(
    address: str | None, licence: str | None, rules: Rules, done: Rewritten, stats: CorpusStats
) -> str:
    """Return `README.md`, as the hub reads it. It has no date or local path, so it reproduces."""
    configs = [{"config_name": "default", "data_files": "traces.jsonl"}]
    header = {"license": licence or "unknown", "configs": configs}
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---",
        "# Distilled agent traces",
        "A smaller copy of a corpus of Weka traces, made with `abreast traces distill`. It is not "
        "the corpus that it came from, and figures measured on the two cannot be compared.",
        "## Source",
        _items(
            *([f"Address: `{address}`"] if address else []),
            f"Traces: {len(done.kept) + len(done.over_output) + len(done.over_context):,}",
            f"Content digest (SHA-256): `{done.source_sha256}`",
        ),
        "## Licence",
        f"{licence}, as for the source, whose terms and credits apply to this copy."
        if licence
        else "Unknown: the source does not state one. Find out before you share this copy.",
        "## Changes",
        _items(*_changes(rules, done, stats), *map(_as_text, done.notes)),
        "## Contents",
        f"```text\n{stats_text(stats)}```",
        f"SHA-256 of `traces.jsonl`: `{stats.sha256}`",
    ]
    return "\n\n".join(sections) + "\n"


def _changes(rules: Rules, done: Rewritten, stats: CorpusStats) -> Iterator[str]:
    yield f"Lengths are divided by {rules.scale}: inputs round down, and outputs up."
    yield (
        f"The block size is divided by {rules.scale}, to {', '.join(map(str, stats.block_sizes))}. "
        "Hash ids are unchanged, so a replay must take the block size from the traces."
    )
    yield f"Times are divided by {rules.time_scale:g}."
    if rules.idle_cap_s is not None:
        yield f"Gaps with no call in flight are then cut to {rules.idle_cap_s:g} s."
    if rules.output_below is not None:
        yield (
            f"Whole traces with {rules.output_below:,} output tokens or more after scaling, "
            f"subagents included, are left out: {len(done.over_output):,}."
        )
    if rules.max_context is not None:
        yield (
            f"Whole traces with a request of over {rules.max_context:,} tokens after scaling are "
            f"left out: {len(done.over_context):,}."
        )
    yield (
        f"Subagent times were read as `{rules.subagent_time}`, and now count from the start of "
        "the trace. Each trace's `totals` is removed."
    )


def _items(*lines: str) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _as_text(note: str) -> str:
    """A note may quote a trace's id or key, which must not become markup."""
    return re.sub(r"[\\`*<>\[\]&]", r"\\\g<0>", " ".join(note.split()))
