"""Write a document as GitHub-flavoured Markdown."""

import html
import re

from abreast.report.document import (
    Code,
    Details,
    Document,
    Heading,
    Items,
    Paragraph,
    Table,
    blocks_of,
    printable,
)

# An underscore inside a word is no markup, and stays readable in the raw text.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^\s*(\d*)([-+.)=])")


def to_markdown(document: Document) -> str:
    """Return the document. Nothing in its text can become a link, a tag or a table cell."""
    parts = []
    for block in blocks_of(document, on_page=False):
        match block:
            case Heading(text, level):
                parts.append(f"{'#' * level} {_escape(text)}")
            case Paragraph(text, tone):
                words = _line(text)
                parts.append(words if tone in ("plain", "quiet") else f"**{words}**")
            case Items(items):
                parts.append("\n".join(f"- {_item(label, text)}" for label, text in items))
            case Table():
                parts.append(_table(block))
            case Code():
                parts += [*filter(None, [_line(block.caption)]), _fenced(block)]
            case Details():
                parts += [_opening(block), to_markdown(block.blocks).strip(), "</details>"]
    return "\n\n".join(parts) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _line(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escape(text).strip())


def _item(label: str, text: str) -> str:
    return f"**{_escape(label)}:** {_escape(text)}" if label else _line(text)


def _table(table: Table) -> str:
    columns, rows, labels = table.flat()
    rule = ["---" if index < labels else "--:" for index in range(len(columns))]
    lines = [map(_escape, columns), rule, *(map(_escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _fenced(code: Code) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code.text))])
    return "\n".join([fence, *code.lines(), fence])


def _opening(details: Details) -> str:
    title = f"{details.mark}: {details.title}" if details.mark else details.title
    words = html.escape(printable(title))
    return f"<details{' open' * details.open}><summary>{words}</summary>"
