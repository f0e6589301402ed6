"""How a run's report closes: its notes and its receipt."""

import shlex
from collections.abc import Iterator
from datetime import UTC

from abreast.analysis.summary import Point, Spend, Summary
from abreast.report.document import Document, Heading, Items, OnPage, Paragraph
from abreast.report.numbers import dollars, duration, number
from abreast.report.sections.grouping import place_of

_NOTABLE_STALL_MS, _NOTABLE_STALL_TOKENS = 100.0, 10
_FULL_LOAD = 0.8


def _remarks_on(point: Point) -> Iterator[str]:
    if point.throttled_s:
        yield f"throttled for {number(point.throttled_s)} s of {duration(point.measured_s)}"
    if point.failed_priming:
        yield f"{point.failed_priming:,} priming requests failed, which left the cache colder"
    if not point.coverage and (empty := point.requests - point.failed - point.ttft_ms.count):
        yield f"{empty:,} replies ended properly but held no token"
    stall_ms = point.longest_stall_ms.max or 0
    if stall_ms > max(_NOTABLE_STALL_MS, _NOTABLE_STALL_TOKENS * (point.tpot_ms.p50 or 0)):
        yield f"the longest stall inside a reply was {number(stall_ms)} ms"
    lanes = None if point.coverage or point.concurrency == 1 else point.playing_lanes
    if lanes and lanes < _FULL_LOAD * point.concurrency:
        yield (
            f"only {number(lanes)} lanes were playing on average, so throughput is understated "
            "(`duration_s` keeps them all busy)"
        )
    if point.abandoned_turns:
        yield f"{point.abandoned_turns:,} turns were not sent after a context overflow"
    if point.failed and point.requests_without_usage and point.cost_usd is not None:
        yield f"{point.requests_without_usage:,} failures may be billed on top of the cost"
    if point.claimed_cost_usd:
        yield f"the route itself claims a cost of {dollars(point.claimed_cost_usd)}"


def _spent_on(what: str, spend: Spend) -> Iterator[str]:
    if spend.requests:
        used = "tokens unknown"
        if spend.input_tokens is not None and spend.output_tokens is not None:
            used = f"{spend.input_tokens + spend.output_tokens:,} tokens"
        failed = f" ({spend.failed:,} failed)" if spend.failed else ""
        cost = "cost unknown" if spend.cost_usd is None else dollars(spend.cost_usd)
        sent = f"{spend.requests:,} requests{failed}"
        yield f"{what}, left out of all figures: {sent}, {used}, {cost}."


def notes_section(summary: Summary) -> Document:
    """Say what was left out, and what qualifies the figures."""
    notes = list(summary.notes)
    for point in summary.points:
        if remarks := "; ".join(_remarks_on(point)):
            notes.append(f"{place_of(point)}: {remarks}.")
    for c in summary.comparisons:
        if c.e2e_ms.pairs < c.pairs and not c.reward:
            notes.append(
                f"{place_of(c)}: the end-to-end overhead rests on the "
                f"{c.e2e_ms.pairs:,} of {c.pairs:,} pairs whose replies are equally long."
            )
    for check in summary.ledgers:
        if check.other_rows:
            notes.append(f"{check.other_rows:,} ledger rows of {check.arm} are not from this run.")
    notes += [*_spent_on("Warm-up", summary.warmup), *_spent_on("Broken rounds", summary.discarded)]
    passed = sum(gate.passed for gate in summary.gates)
    notes.append(f"{passed} of {len(summary.gates)} gates passed.")
    if not summary.publishable:
        notes.append(f"Not publishable: {'; '.join(summary.not_publishable_because)}.")
    notes.append(f"Run {summary.run_id}, recipe {summary.recipe_digest[:12]}.")
    return [Heading("Notes"), Items([("", note) for note in notes])]


def receipt_section(summary: Summary) -> Document:
    """Say where the figures come from, since a page travels without its folder."""
    if (facts := summary.receipt) is None:
        return []
    repeats = f", a repeat of {facts.reproduces}" if facts.reproduces else ""
    tokenizer, git, machine = facts.tokenizer, facts.git, facts.machine
    cores = f"{machine.cores} cores" if machine.cores else None
    memory, system = f"{machine.memory_gib:g} GiB", f"{machine.system} on {machine.architecture}"
    services = (f"{name} {v or '(version unknown)'}" for name, v in facts.services.items())
    items = {
        "Run": summary.run_id + repeats,
        "Started": f"{facts.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Command": shlex.join(facts.command),
        "Method": f"engine {summary.engine}, rounds {facts.rounds}, seed {facts.seed}",
        "Recipe digest": summary.recipe_digest,
        "Git revision": git and git.revision + ", with uncommitted changes" * git.dirty,
        summary.workload.capitalize(): f"{facts.dataset_size:,} from {facts.dataset}",
        "Their SHA-256": facts.dataset_sha256,
        "Tokenizer": tokenizer and f"{tokenizer.source}, SHA-256 {tokenizer.sha256[:12]}",
        "Prices from": ", ".join(facts.price_sources),
        "Software": ", ".join([f"abreast {facts.abreast}", f"Python {facts.python}", *facts.tools]),
        "Services": ", ".join(services),
        "Machine": ", ".join(filter(None, [machine.processor, cores, memory, system])),
    }
    words = (
        "The run's folder holds the whole receipt and every request. On it, abreast verify "
        "recomputes each figure here."
    )
    known = Items([(label, text) for label, text in items.items() if text])
    return [OnPage([Heading("Receipt"), known, Paragraph(words, "quiet")])]
