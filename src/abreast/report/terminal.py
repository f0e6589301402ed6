"""Print a document in at most 100 columns."""

from collections.abc import Iterator
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from abreast.report.document import Document, Heading, Items, Paragraph, Table, printable

WIDTH = 100

_GAP = "  "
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
                    console.print(*_lines(block, console.width), sep="\n")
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


def _lines(table: Table, width: int) -> Iterator[Text]:
    """Lay a table out. A name that does not fit gets a line of its own, so no number is split."""
    indent = "" if list(table.groups) == [""] else "  "
    groups = {
        group: [[printable(cell) for cell in (indent + first, *rest)] for first, *rest in rows]
        for group, rows in table.groups.items()
    }
    all_rows = [table.columns, *(row for rows in groups.values() for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*all_rows, strict=True)]
    widths[0] = max(0, min(widths[0], width - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)))

    def laid_out(row: list[str], style: str = "") -> Iterator[Text]:
        if cell_len(row[0]) > widths[0]:
            yield Text(row[0], style)
            row = ["", *row[1:]]
        cells = []
        for index, (cell, column_width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (column_width - cell_len(cell))
            cells.append(cell + padding if index < table.labels else padding + cell)
        yield Text(_GAP.join(cells), style)

    yield from laid_out(table.columns, "italic")
    for group, rows in groups.items():
        if group:
            yield _text(group, "bold")
        for row in rows:
            yield from laid_out(row)
