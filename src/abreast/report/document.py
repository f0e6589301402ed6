"""A report's content, apart from its format. All of it is plain text, never markup."""

import itertools
import re
from collections.abc import Iterator
from typing import Literal, Self

from msgspec import Struct

from abreast.report.chart import AnyChart

Tone = Literal["plain", "strong", "quiet", "good", "wary", "bad"]
Outcome = Literal["pass", "fail", "not tested", "waived", "warning"]

_SIGNS = {"pass": "✓", "fail": "✗", "not tested": "?", "waived": "!", "warning": "!"}

# Control characters, those that reorder text, and those that XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Return text that stays on its line and cannot steer a terminal. Every format calls this."""

    def escape(match: re.Match[str]) -> str:
        return " " if match[0] in "\t\n\r" else match[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(escape, text)


def printable_json(encoded: bytes) -> str:
    """Return JSON of the same value, with the same characters as JSON's own escapes."""

    def escape(match: re.Match[str]) -> str:
        return match[0] if match[0] == "\n" else f"\\u{ord(match[0]):04x}"

    return _UNPRINTABLE.sub(escape, encoded.decode())


class Mark(str):
    """An outcome as a sign and words, such as `✗ fail`, for a cell, a label or a title.

    Renderers add colour, but the text says it all.
    """

    outcome: Outcome

    def __new__(cls, outcome: Outcome, words: str | None = None) -> Self:
        """Mark some words, which are the outcome's name unless given."""
        mark = super().__new__(cls, f"{_SIGNS[outcome]} {words or outcome}")
        mark.outcome = outcome
        return mark


class Heading(Struct, frozen=True):
    """The document's title, or a section's."""

    text: str
    level: int = 2


class Paragraph(Struct, frozen=True):
    """Running text."""

    text: str
    tone: Tone = "plain"


class Items(Struct, frozen=True):
    """A list. Each item has a label, which may be empty, and a text."""

    items: list[tuple[str, str]]


class Table(Struct, frozen=True):
    """Rows in groups, such as one for each model. The first `labels` columns are not numbers."""

    columns: list[str]
    groups: dict[str, list[list[str]]] = {}
    group_column: str = "model"
    labels: int = 1

    def add(self, group: str, *cells: str) -> None:
        """Append a row to a group."""
        self.groups.setdefault(group, []).append(list(cells))

    def flat(self) -> tuple[list[str], list[list[str]], int]:
        """Return the columns, the rows and the number of labels, with the group as a column."""
        if list(self.groups) == [""]:
            return self.columns, self.groups[""], self.labels
        rows = [[group, *row] for group, rows in self.groups.items() for row in rows]
        return [self.group_column, *self.columns], rows, self.labels + 1


class Code(Struct, frozen=True):
    """Text that keeps its lines and can be copied as it is, such as a command."""

    text: str
    caption: str = ""

    def lines(self) -> list[str]:
        """Return the lines, each of them printable."""
        return [printable(line) for line in self.text.replace("\r\n", "\n").split("\n")]


class Details(Struct, frozen=True):
    """Blocks that a reader can fold away. A terminal cannot fold, and prints only the open ones."""

    title: str
    blocks: "Document"
    mark: Mark | None = None
    open: bool = False


class OnPage(Struct, frozen=True):
    """Blocks for the HTML page, and what the terminal and Markdown show in their place."""

    blocks: "Document"
    otherwise: "Document" = []


class Charts(Struct, frozen=True):
    """Charts side by side. Only the HTML page draws them."""

    charts: list[AnyChart]


class Entry(Struct, frozen=True):
    """Some blocks, and the choices under which each filter shows them."""

    tags: dict[str, list[str]]
    blocks: "Document"


class Filtered(Struct, frozen=True):
    """A list with a menu for each kind of tag. Only the HTML page shows it."""

    entries: list[Entry]
    noun: str  # what the entries are

    def menus(self) -> dict[str, dict[str, int]]:
        """Return each filter's choices, and a number for each that no other in the list has."""
        choices: dict[str, set[str]] = {}
        for entry in self.entries:
            for name, tags in entry.tags.items():
                choices.setdefault(name, set()).update(tags)
        numbers = itertools.count()
        return {
            name: {tag: next(numbers) for tag in sorted(tags)} for name, tags in choices.items()
        }


Block = Heading | Paragraph | Items | Table | Code | Details | Charts | Filtered | OnPage
Document = list[Block]


def section(title: str, table: Table, legend: str = "") -> Document:
    """Return a table under a heading and above its legend, or nothing if it has no rows."""
    below = [Paragraph(legend, "quiet")] if legend else []
    return [Heading(title), table, *below] if table.groups else []


def blocks_of(document: Document, *, on_page: bool) -> Iterator[Block]:
    """Yield the blocks that the HTML page shows, or those that the other formats do."""
    for block in document:
        if isinstance(block, OnPage):
            yield from blocks_of(block.blocks if on_page else block.otherwise, on_page=on_page)
        elif not isinstance(block, Charts) or (on_page and block.charts):
            yield block
