"""What is written beside a distilled corpus, and what its source says about its licence."""

import re
from pathlib import Path

import yaml

from abreast.files.hub import DATA_CARD, Fetched
from abreast.workload.traces.distill import Rewritten, Rules
from abreast.workload.traces.stats import CorpusStats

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
    header = {
        "license": licence or "unknown",
        "configs": [{"config_name": "default", "data_files": "traces.jsonl"}],
    }
    total = len(done.kept) + len(done.over_output) + len(done.over_context)
    terms = (
        f"{licence}, as for the source, whose terms and credits apply to this copy."
        if licence
        else "Unknown: the source does not state one. Find out before you share this copy."
    )
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---",
        "# Distilled agent traces",
        "A smaller copy of a corpus of Weka traces, made with `abreast traces distill`. It is not "
        "the corpus that it came from, and figures measured on the two cannot be compared.",
        "## Source",
        _items(
            *([f"Address: `{address}`"] if address else []),
            f"Traces: {total:,}",
            f"Content digest (SHA-256): `{done.source_sha256}`",
        ),
        "## Licence",
        terms,
        "## Changes",
        _items(*_changes(rules, done, stats), *map(_as_text, done.notes)),
        "## Contents",
        f"```text\n{stats_text(stats)}```",
        f"SHA-256 of `traces.jsonl`: `{stats.sha256}`",
    ]
    return "\n\n".join(sections) + "\n"


def _changes(rules: Rules, done: Rewritten, stats: CorpusStats) -> list[str]:
    changes = [
        f"Lengths are divided by {rules.scale}: inputs round down, and outputs up.",
        f"The block size is divided by {rules.scale}, to {', '.join(map(str, stats.block_sizes))}. "
        "Hash ids are unchanged, so a replay must take the block size from the traces.",
        f"Times are divided by {rules.time_scale:g}.",
    ]
    if rules.idle_cap_s is not None:
        changes.append(f"Gaps with no call in flight are then cut to {rules.idle_cap_s:g} s.")
    if rules.output_below is not None:
        changes.append(
            f"Whole traces with {rules.output_below:,} output tokens or more after scaling, "
            f"subagents included, are left out: {len(done.over_output):,}."
        )
    if rules.max_context is not None:
        changes.append(
            f"Whole traces with a request of over {rules.max_context:,} tokens after scaling are "
            f"left out: {len(done.over_context):,}."
        )
    return [
        *changes,
        f"Subagent times were read as `{rules.subagent_time}`, and now count from the start of "
        "the trace. Each trace's `totals` is removed.",
    ]


def _items(*lines: str) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _as_text(note: str) -> str:
    """A note may quote a trace's id or key, which must not become markup."""
    return re.sub(r"[\\`*<>\[\]&]", r"\\\g<0>", " ".join(note.split()))
