"""The account of an import of logs."""

from abreast.errors import first_few
from abreast.report.document import Document, Heading, Items, Paragraph, Table
from abreast.workload.traces.calls import DAY_S
from abreast.workload.traces.logs.importing import ImportedTraces


def import_report(made: ImportedTraces) -> Document:
    """Lay out what was imported, which names the traces show, and what was left out."""
    table = Table(["format", "traces", "calls", "input tokens", "output tokens", "days"])
    for name, each in made.formats.items():
        counts = each.traces, each.calls, each.input_tokens, each.output_tokens
        table.add("", name, *(f"{n:,}" for n in counts), f"{each.span_s / DAY_S:,.4g}")
    notes = [f"The only names in the traces: {', '.join(sorted({*made.models.values()}))}."]
    if hidden := [f"{name} as {made.models[name]}" for name in made.hidden_models]:
        notes.append(
            f"Hidden, as they may be private: {first_few(hidden, 10)}. "
            "To keep or price one, import with --model-name OLD=NEW."
        )
    for kind in made.skipped:
        place = f" (first: {kind.first})" if kind.first else ""
        notes.append(f"{kind.what}: {kind.count:,}{place}.")
    totals = f"{made.calls:,} calls in {made.traces:,} traces, with {made.subagents:,} subagents."
    items = Items([("", note) for note in notes])
    return [Heading(made.folder, level=1), Paragraph(totals, "strong"), table, items]
