"""Print a document in at most 100 columns."""

from typing import TextIO

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from abreast.report.document import Document, Heading, Items, Paragraph, Table, printable

WIDTH = 100

_STYLES = {"plain": "", "strong": "bold", "quiet": "dim", "good": "bold green", "bad": "bold red"}


def print_document(document: Document, file: TextIO) -> None:
    """Write a document, in colour if the file is a terminal."""
    console = Console(file=file, highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    with console.capture() as captured:
        for previous, block in zip([None, *document], document, strict=False):
            is_legend = isinstance(block, Paragraph) and block.tone == "quiet"
            if previous and not is_legend and not isinstance(previous, Heading):
                console.print()
            match block:
                case Heading(text):
                    console.print(_text(text, "bold underline"))
                case Paragraph(text, tone):
                    console.print(_text(text, _STYLES[tone]))
                case Items():
                    console.print(_list(block))
                case Table():
                    console.print(_grid(block))
    file.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _list(items: Items) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    grid.add_column(width=1)
    grid.add_column(overflow="fold")
    for label, text in items.items:
        grid.add_row("-", Text.assemble(_text(f"{label}: " if label else "", "bold"), _text(text)))
    return grid


def _grid(table: Table) -> Grid:
    grid = Grid(box=None, pad_edge=False, padding=(0, 0, 0, 2), header_style="italic")
    for index, column in enumerate(table.columns):
        is_label = index < table.labels
        # When space runs out, names fold before numbers do.
        grid.add_column(
            _text(column),
            justify="left" if is_label else "right",
            overflow="fold",
            max_width=26 if is_label else None,
        )
    for group, rows in table.groups.items():
        if group:
            grid.add_row(_text(group, "bold"))
        for first, *rest in rows:
            grid.add_row(_text(f"  {first}" if group else first), *map(_text, rest))
    return grid
