"""Where a run's figures come from, for a page that travels without its folder."""

import shlex
from datetime import UTC

from abreast.analysis.illustrations import ReceiptFacts
from abreast.analysis.summary import Summary
from abreast.report.document import Document, Heading, Items, OnPage, Paragraph


def receipt_section(summary: Summary) -> Document:
    """Return the section that closes the page."""
    if (facts := summary.receipt) is None:
        return []
    repeats = f", a repeat of {facts.reproduces}" if facts.reproduces else ""
    tokenizer, git = facts.tokenizer, facts.git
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
        "Machine": _machine(facts),
    }
    words = (
        "The run's folder holds the whole receipt and every request. On it, abreast verify "
        "recomputes each figure here."
    )
    known = Items([(label, text) for label, text in items.items() if text])
    return [OnPage([Heading("Receipt"), known, Paragraph(words, "quiet")])]


def _machine(facts: ReceiptFacts) -> str:
    machine = facts.machine
    cores = f"{machine.cores} cores" if machine.cores else None
    system = f"{machine.system} on {machine.architecture}"
    return ", ".join(
        filter(None, [machine.processor, cores, f"{machine.memory_gib:g} GiB", system])
    )
