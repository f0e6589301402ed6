"""Print a document in at most 100 columns."""

import io
from collections.abc import Iterator
from typing import TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from abreast.report import document as doc
from abreast.report.document import Document, blocks_of, printable

WIDTH = 100

_GAP = "  "
_STYLES = {
    "plain": "",
    "strong": "bold",
    "quiet": "dim",
    "good": "bold green",
    "wary": "bold yellow",
    "bad": "bold red",
}
_MARK_STYLES = {"pass": "green", "fail": "bold red", "not tested": "dim"}


def print_document(document: Document, file: TextIO) -> None:
    """Write a document, in colour if the file is a terminal."""
    file.writelines(f"{line}\n" for line in lines_of(document, width_of(file), file))


def width_of(file: TextIO) -> int:
    """Return how many columns a document gets in this file."""
    console = Console(file=file)
    return min(console.width, WIDTH) if console.is_terminal else WIDTH


def lines_of(document: Document, width: int, file: TextIO | None = None) -> list[str]:
    """Return a document's lines, with the colours that `file` can show."""
    console = Console(file=file or io.StringIO(), highlight=False)
    console.width = width
    with console.capture() as captured:
        _print(document, console)
    return [line.rstrip() for line in captured.get().splitlines()]


def _print(document: Document, console: Console) -> None:
    blocks = blocks_of(document, on_page=False)
    shown = [block for block in blocks if not isinstance(block, doc.Details) or block.open]
    for previous, block in zip([None, *shown], shown, strict=False):
        is_legend = isinstance(block, doc.Paragraph) and block.tone == "quiet"
        belongs_above = is_legend or isinstance(block, doc.Code)
        if previous and not (belongs_above or isinstance(previous, doc.Heading)):
            console.print()
        match block:
            case doc.Heading(text):
                console.print(_text(text, "bold underline"))
            case doc.Paragraph(text, tone):
                console.print(_text(text, _STYLES[tone]))
            case doc.Items(items):
                grid = Table.grid(Column(width=1), Column(overflow="fold"), padding=(0, 1))
                for label, text in items:
                    parts = _text(label, "bold"), ": " if label else "", _text(text)
                    grid.add_row("-", Text.assemble(*parts))
                console.print(grid)
            case doc.Table():
                console.print(*_lines(block, console.width), sep="\n")
            case doc.Code(_, caption):
                if caption:
                    console.print(_text(caption, "italic"))
                # Never wrapped, since a break would spoil a command for copying.
                console.print(Text("  " + "\n  ".join(block.lines())), soft_wrap=True)
            case doc.Details(title, inside, mark):
                console.print(*([_text(mark)] if mark else []), _text(title, "bold"))
                _print(inside, console)


def _text(text: str, style: str = "") -> Text:
    if isinstance(text, doc.Mark):
        style = _MARK_STYLES.get(text.outcome, "yellow")
    return Text(printable(text), style)


def _lines(table: doc.Table, width: int) -> Iterator[Text]:
    """Lay a table out. A name that does not fit gets a line of its own, so no number is split."""
    indent = "" if list(table.groups) == [""] else "  "
    header = [_text(name) for name in table.columns]
    groups = {
        group: [[Text(indent) + _text(first), *map(_text, rest)] for first, *rest in rows]
        for group, rows in table.groups.items()
    }
    all_rows = [header, *(row for rows in groups.values() for row in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*all_rows, strict=True)]
    widths[0] = max(0, min(widths[0], width - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)))

    def laid_out(row: list[Text], style: str = "") -> Iterator[Text]:
        if row[0].cell_len > widths[0]:
            yield Text.assemble(row[0], style=style)
            row = [Text(), *row[1:]]
        cells = []
        for index, (cell, column_width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (column_width - cell.cell_len)
            parts = (cell, padding) if index < table.labels else (padding, cell)
            cells.append(Text.assemble(*parts))
        yield Text(_GAP, style).join(cells)

    yield from laid_out(header, "italic")
    for group, rows in groups.items():
        if group:
            yield _text(group, "bold")
        for row in rows:
            yield from laid_out(row)
